//! Holds back the signals that are meant for the command, so that they can be passed on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::Signal::{
    self, SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1,
    SIGUSR2, SIGWINCH,
};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};

use crate::sys;

const HELD: [Signal; 12] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGTTIN,
    SIGTTOU, SIGCONT,
];

/// To `kill`, this is the caller's process group.
pub(crate) const OWN_GROUP: nix::unistd::Pid = nix::unistd::Pid::from_raw(0);

/// Holds back the signals that are the command's.
///
/// Make it before starting any thread, so that every thread inherits its mask.
pub struct Signals {
    queue: SignalFd,
    mask_before: SigSet,
}

impl Signals {
    /// Holds them back until the result is dropped. It also gives `SIGCHLD` its default action.
    pub fn hold() -> io::Result<Self> {
        sys::keep_childrens_statuses()?;
        let held = SigSet::from_iter(HELD);
        let queue = SignalFd::with_flags(&held, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let mask_before = held.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { queue, mask_before })
    }

    /// The next signal that is waiting, if there is one.
    pub(crate) fn next(&self) -> Option<siginfo> {
        self.queue.read_signal().ok().flatten()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let _ = self.mask_before.thread_set_mask();
    }
}
