//! Saves a folder that hostile code will change, lists the changes, and undoes them.
//!
//! A [`Store`] keeps contents by their hash. [`Project::begin`] takes a picture of a folder, and
//! [`Recording::finish`] takes a second. The two make a [`Run`], which can be compared and undone.
//!
//! The folder is never trusted. Every step into it starts from a descriptor and follows no link,
//! no file in it is written in place, and no program is run. It may change while it is being read.
//!
//! Some words recur in the source:
//!
//! - A *picture* is a tree of names, modes and hashes (`tree.rs`). A walk takes one (`walk/`).
//! - An *object* is a file in the store, which holds a file's contents or a part of a picture.
//! - A walk's *index* is an earlier picture, which spares it reading the files that have not changed.
//! - Its *baseline* is the picture from the start of the run, which decides what is left out.
//! - A run's *sign of life* is a file whose lock says that it goes on, and whose time says when it
//!   was killed (`witness.rs`).
//!
//! The crate is empty on systems other than Linux.
#![cfg(target_os = "linux")]

mod clean;
mod clock;
mod compare;
mod content;
mod diff;
mod dir;
mod encoding;
mod error;
mod gitignore;
mod listing;
mod objects;
mod project;
mod record;
mod recording;
mod run;
mod store;
mod tools;
mod tree;
mod undo;
mod walk;
mod witness;
mod workers;

pub use self::clean::Cleaned;
pub use self::compare::{Change, ChangeKind, Changes, NotSaved};
pub use self::error::Error;
pub use self::listing::Listing;
pub use self::project::Project;
pub use self::record::{RunKind, RunState, RunSummary};
pub use self::recording::{Finished, Recording, Start};
pub use self::run::Run;
pub use self::store::{Limits, Store};
pub use self::tree::{FileType, Reason};
pub use self::undo::{Conflicts, Left, Note, Outcome, Undo, Undone};
pub use self::witness::enter_if_witness;
pub use self::workers::Progress;
