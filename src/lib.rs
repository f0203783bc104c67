//! Runs untrusted code so that it reaches only the hosts you named.
//!
//! A [`Session`] confines one command. It takes [`Settings`], which say what is allowed, and a
//! [`Context`], which says where the command runs. It gives a [`Report`] of what happened.
//!
//! ```no_run
//! use outgate::{Context, Session, Settings, Sources};
//!
//! fn main() -> Result<(), outgate::Error> {
//!     outgate::enter_if_helper();
//!
//!     let context = Context::current();
//!     let mut sources = Sources::default();
//!     sources.allow.push("**.example.com".into());
//!     let settings = Settings::load(&sources, &context)?;
//!
//!     let report = Session::new(settings, context).run(["make", "test"])?;
//!     for group in &report.blocked.groups {
//!         println!("{}: {}", group.target(), group.reason);
//!     }
//!     Ok(())
//! }
//! ```
//!
//! Warnings are [`tracing`] events. Sessions need Linux. To embed the proxy without a sandbox, use
//! the `outgate-proxy` crate.

#![cfg_attr(
    not(target_os = "linux"),
    allow(
        dead_code,
        unused_imports,
        reason = "only sessions use much of the portable code, and they need Linux"
    )
)]

#[cfg(target_os = "linux")]
mod agents;
mod ask;
mod cli;
mod config;
#[cfg(target_os = "linux")]
mod confine;
mod context;
mod engine;
mod error;
#[cfg(target_os = "linux")]
mod explain;
mod files;
mod memory;
mod output;
mod packages;
mod registry;
mod reload;
#[cfg(target_os = "linux")]
mod session;
mod settings;
mod status;
mod threads;

pub use outgate_matcher::{Host, Unlisted};
#[cfg(target_os = "linux")]
pub use outgate_sandbox::{Eviction, EvictionReason, Stopper};
#[cfg(target_os = "linux")]
pub use outgate_snapshot::{Change, ChangeKind, Changes, FileType, Listing, NotSaved, Reason};

#[doc(hidden)]
pub use crate::cli::main;
#[doc(hidden)]
pub use crate::config::reprint;
pub use crate::context::Context;
pub use crate::error::Error;
#[cfg(target_os = "linux")]
pub use crate::explain::{Refusal, RefusalKind, Refusals};
#[cfg(target_os = "linux")]
pub use crate::session::{
    ConnectionGroup, Connections, HeldBack, Packages, Report, Session, Tampering, TamperingKind,
};
pub use crate::settings::{Isolation, IsolationChoice, Mode, PublishedPort, Settings, Sources};

/// If this process was started as a session's helper, becomes that and never returns.
///
/// Call it first in `main`, before any thread is started or file is opened.
#[cfg(target_os = "linux")]
pub fn enter_if_helper() {
    outgate_sandbox::enter_if_helper();
    outgate_snapshot::enter_if_witness();
}
