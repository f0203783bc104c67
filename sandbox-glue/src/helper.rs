//! The helper is this same program, started again under another name.
//!
//! This module starts one, and tells whether a process runs under one. `inside` is what it does.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Pid;

use crate::Level;

/// The name under which the helper is started, and by which it knows what it is.
pub(crate) const HELPER_NAME: &str = "outgate-init";

/// Whether this program calls [`enter_if_helper`](crate::enter_if_helper) when it starts.
static CAN_BECOME_HELPER: AtomicBool = AtomicBool::new(false);

pub(crate) fn note_that_it_can_become_helper() {
    CAN_BECOME_HELPER.store(true, Ordering::Relaxed);
}

/// This same program, set to start as a helper. Its `role` is a level's word, or asks for upkeep.
pub(crate) fn command(role: &str) -> io::Result<Command> {
    // Otherwise the new process would run the whole program again, and start another in turn.
    if !CAN_BECOME_HELPER.load(Ordering::Relaxed) {
        return Err(io::Error::other("`main` must call `enter_if_helper` first"));
    }
    let mut helper = Command::new("/proc/self/exe");
    helper.arg0(HELPER_NAME).arg(role).env_clear();
    Ok(helper)
}

/// Whether this process is in a sandbox of outgate's, at any level.
///
/// Every process of a sandbox descends from its init, which adopts the orphans.
pub fn is_inside_a_sandbox() -> bool {
    /// A process that is nested more deeply counts as outside, and so gets a sandbox of its own.
    const MAX_ANCESTORS: usize = 1000;
    let parent = |child: &Pid| parent_of(*child).ok()?;
    let ancestors = std::iter::successors(rustix::process::getppid(), parent);
    enclosing_level().is_some() || ancestors.take(MAX_ANCESTORS).any(is_helper)
}

fn is_helper(process: Pid) -> bool {
    let arguments = std::fs::read(format!("/proc/{}/cmdline", process.as_raw_pid()));
    arguments.is_ok_and(|all| all.split(|&byte| byte == 0).next() == Some(HELPER_NAME.as_bytes()))
}

/// The level of the sandbox whose PID namespace this process is in, if there is one.
///
/// Any program could set a variable, but only whoever makes a PID namespace chooses its first process.
pub(crate) fn enclosing_level() -> Option<Level> {
    let arguments = std::fs::read("/proc/1/cmdline").ok()?;
    let mut arguments = arguments.split(|&byte| byte == 0).map(OsStr::from_bytes);
    if arguments.next()? != HELPER_NAME {
        return None;
    }
    // An older outgate names no level, and has only this one.
    let level = arguments.next().and_then(Level::from_word);
    Some(level.unwrap_or(Level::Full))
}

pub(crate) fn parent_of(child: Pid) -> io::Result<Option<Pid>> {
    let status = std::fs::read(format!("/proc/{}/stat", child.as_raw_pid()))?;
    // The name comes in brackets and may hold anything. The state and the parent follow it.
    let after_name = status
        .rsplit(|&byte| byte == b')')
        .next()
        .unwrap_or_default();
    let fields = String::from_utf8_lossy(after_name);
    let parent = fields
        .split_whitespace()
        .nth(1)
        .and_then(|field| field.parse().ok());
    Ok(parent.and_then(Pid::from_raw))
}
