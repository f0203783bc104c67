//! Starts threads that take no signal.
//!
//! The kernel hands a signal to any thread that does not hold it back. With all other threads out of
//! the way, the main one alone decides whether a signal ends the process or goes to the command.

use std::io;

use nix::sys::signal::{SigSet, SigmaskHow};

/// Starts a thread that runs `work`.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = std::thread::Builder::new().name(name.into());
    without_signals(|| builder.spawn(work))?;
    Ok(())
}

/// Runs `start` with every signal held back. Any thread that it starts stays that way.
pub(crate) fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // Changing the mask can only fail for an unknown kind of change.
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let started = start();
    if let Ok(before) = before {
        let _ = before.thread_set_mask();
    }
    started
}
