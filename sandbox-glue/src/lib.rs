//! Confines a command and hands its listeners out. Knows no HTTP.
//!
//! A [`Plan`] is plain data. [`Sandbox::begin`] starts this same program again with an empty
//! environment, so that nothing of the launcher's memory is inside; `main` must therefore call
//! [`enter_if_helper`] first. That process, the keeper, makes the namespaces and forks their init,
//! which applies the plan and forks the command:
//!
//! ```text
//! launcher ── keeper ── init (PID 1) ── command
//!     └──── control socket ────┘
//! ```
//!
//! Init exits when the control socket closes, and the kernel then kills everything inside.
#![cfg(target_os = "linux")]

mod channel;
mod diagnosis;
mod inside;
mod job;
mod launch;
mod layout;
mod paths;
mod plan;
mod pty;
mod sys;

pub use diagnosis::{Error, Machine, Stage};
pub use inside::enter_if_helper;
pub use job::Signals;
pub use launch::{Inner, Listeners, Sandbox};
pub use layout::{Access, Layout, Rank};
pub use paths::{Resolved, resolve};
pub use plan::{Network, Plan, View};
pub use pty::PrivateTerminal;
