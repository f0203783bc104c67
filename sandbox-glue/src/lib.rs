//! Confines a command and hands its listeners out. It knows no HTTP.
//!
//! A sandbox is made in three steps:
//!
//! 1. The caller says what the command may do, as [`Rules`]. They are plain data, and say nothing
//!    about how they will be enforced.
//! 2. [`CheckedPlan::new`] lowers the rules to what this [`Kernel`] offers at one [`Level`]: mounts,
//!    Landlock grants, or both. It fails if a rule cannot be enforced.
//! 3. A [`Sandbox`] applies the plan and runs the command.
//!
//! [`Sandbox::begin`] starts this same program again with an empty environment, so that nothing of
//! the launcher's memory is inside. `main` must therefore call [`enter_if_helper`] first. The new
//! process is the keeper. It makes the namespaces and forks their init, which applies the plan and
//! forks the command:
//!
//! ```text
//! launcher ── keeper ── init (PID 1) ── command
//!     └──── control socket ────┘
//! ```
//!
//! Init exits when the control socket closes, and the kernel then kills everything inside.
//!
//! At [`Level::Landlock`] there is no namespace. Init then makes the command's sockets for it and
//! ends its processes itself, and the keeper puts the protected paths back afterwards.
//!
//! The source follows the same steps. `view/` settles the rules, and `lower/` has a back end for each
//! of the kernel's mechanisms. `launch.rs` is the launcher's side, and `inside/` is the keeper's and
//! init's. `caches/` stores what commands write to their caches.
#![cfg(target_os = "linux")]

mod attempts;
mod caches;
mod channel;
mod deprecated;
mod descriptors;
mod diagnosis;
mod error;
mod helper;
mod inside;
mod job;
mod kernel;
mod launch;
mod level;
mod listeners;
mod lower;
mod paths;
mod plan;
mod pty;
mod restoration;
mod rules;
mod servers;
mod signals;
mod stopper;
mod streams;
mod supervision;
mod sys;
mod tcp_table;
mod view;
mod wire;

pub use attempts::{Attempt, Attempts, Purpose};
pub use caches::{
    CacheLimits, CacheUse, Caches, Cleaning, Eviction, EvictionReason, ProjectCaches,
};
#[expect(deprecated, reason = "released programs use them")]
pub use deprecated::{Layout, Plan};
pub use diagnosis::Machine;
pub use error::{Error, Stage};
pub use helper::is_inside_a_sandbox;
pub use inside::enter_if_helper;
pub use kernel::Kernel;
pub use launch::Sandbox;
pub use level::Level;
pub use listeners::{Connections, Destination, Inner, Listeners};
pub use paths::{Resolved, Survey, resolve};
pub use plan::CheckedPlan;
pub use pty::PrivateTerminal;
pub use restoration::{Restoration, RestorationOutcome};
pub use rules::{Access, Effect, LayerStore, Network, PathRules, Rank, Rules, Sharing};
pub use servers::Servers;
pub use signals::Signals;
pub use stopper::Stopper;
pub use streams::Streams;
pub use tcp_table::{TcpServer, tcp_servers};
pub use view::{Standing, View};
