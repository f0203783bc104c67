//! Job control: makes the launcher and the command look like one job to the user's shell.
//!
//! The sandbox has a process group of its own, so each signal reaches it once and it cannot signal
//! the launcher's. The launcher lends it the terminal's foreground, and mirrors its stops.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, SigmaskHow, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use rustix::process::{Pid, getpid, test_kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use crate::PrivateTerminal;
use crate::channel::{Channel, Order};

const HANDLED: [Signal; 12] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGTTIN,
    SIGTTOU, SIGCONT,
];
/// To `kill`, this is the caller's process group.
pub(crate) const OWN_GROUP: nix::unistd::Pid = nix::unistd::Pid::from_raw(0);

/// Holds back the signals that are the command's. Make it before any thread, so that all inherit it.
pub struct Signals {
    queue: SignalFd,
    before: SigSet,
}

impl Signals {
    /// Holds them back until dropped.
    pub fn hold() -> io::Result<Self> {
        let set = SigSet::from_iter(HANDLED);
        let queue = SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self {
            queue,
            before: set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?,
        })
    }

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
        let _ = self.before.thread_set_mask();
    }
}

/// A group whose leader is outside the launcher's PID namespace has no number here.
fn own_group() -> Option<Pid> {
    Pid::from_raw(nix::unistd::getpgrp().as_raw())
}

pub(crate) fn is_foreground(terminal: &File) -> bool {
    tcgetpgrp(terminal).ok() == own_group()
}

pub(crate) struct Job<'a> {
    channel: &'a Channel,
    /// The user's terminal, if the launcher has one.
    terminal: Option<File>,
    private: Option<&'a PrivateTerminal>,
    /// The sandbox's process group that last had the foreground, or is to get it.
    group: Option<Pid>,
    lent: bool,
    /// The launcher was told to stop, and passed that on.
    stopping: bool,
}

impl<'a> Job<'a> {
    pub(crate) fn new(
        channel: &'a Channel,
        group: Option<Pid>,
        private: Option<&'a PrivateTerminal>,
    ) -> Self {
        let mut job = Self {
            channel,
            terminal: File::open("/dev/tty").ok(),
            private,
            group,
            lent: false,
            stopping: false,
        };
        // In a pipeline or a script, others may need the terminal; there it is lent when first used.
        if own_group() == Some(getpid()) && io::stdin().is_terminal() && io::stdout().is_terminal()
        {
            job.lend();
        }
        private.inspect(|private| private.resume());
        job
    }

    pub(crate) fn signalled(&mut self, info: &siginfo, on_sighup: &mut impl FnMut()) {
        let Ok(signal) = Signal::try_from(info.ssi_signo as i32) else {
            return;
        };
        let hung_up = || {
            self.terminal
                .as_ref()
                .is_some_and(|terminal| rustix::termios::tcgetattr(terminal).is_err())
        };
        match signal {
            _ if info.ssi_pid == std::process::id() => {}
            SIGHUP if info.ssi_code != libc::SI_KERNEL && !hung_up() => on_sighup(),
            SIGWINCH if self.private.inspect(|private| private.resize()).is_some() => {}
            // Another program of the launcher's job wants the terminal.
            SIGTTIN | SIGTTOU if self.take_back() => drop(kill(OWN_GROUP, SIGCONT)),
            SIGTTIN | SIGTTOU if self.in_foreground() => {}
            SIGTSTP | SIGTTIN | SIGTTOU => {
                self.stopping = true;
                self.pass_on(SIGTSTP, true);
            }
            SIGCONT => self.resume(false),
            SIGHUP | SIGINT | SIGQUIT | SIGWINCH => self.pass_on(signal, true),
            _ => self.pass_on(signal, false),
        }
    }

    /// The rest of the launcher's job would have got this too, had the terminal not been lent.
    pub(crate) fn terminal_signalled(&mut self, signal: i32) {
        match Signal::try_from(signal) {
            Ok(signal @ (SIGINT | SIGQUIT | SIGWINCH)) if self.lent => {
                drop(kill(OWN_GROUP, signal))
            }
            Ok(SIGTTIN | SIGTTOU) if self.lend() => self.pass_on(SIGCONT, true),
            _ => {}
        }
    }

    pub(crate) fn command_stopped(&mut self, signal: i32) {
        let signal = Signal::try_from(signal).unwrap_or(SIGSTOP);
        let wants_terminal = matches!(signal, SIGTTIN | SIGTTOU);
        if wants_terminal && (self.lend() || self.lent) {
            return self.pass_on(SIGCONT, true);
        }
        let (told, had_terminal) = (std::mem::take(&mut self.stopping), self.take_back());
        // A command that stops itself with no terminal in play must not stop the proxy.
        if !(told
            || had_terminal
            || self.private.is_some()
            || (wants_terminal && self.terminal.is_some()))
        {
            return;
        }
        self.private.inspect(|private| private.suspend());
        let signal = if wants_terminal { signal } else { SIGTSTP };
        let _ = if told {
            raise(signal)
        } else {
            kill(OWN_GROUP, signal)
        };
        // The launcher stops here, until the shell continues it.
        let only = SigSet::from(signal);
        let _ = only.thread_unblock().and(only.thread_block());
        self.resume(had_terminal);
    }

    fn resume(&mut self, with_terminal: bool) {
        if with_terminal {
            self.lend();
        }
        self.private.inspect(|private| private.resume());
        self.pass_on(SIGCONT, true);
    }

    fn pass_on(&self, signal: Signal, whole_group: bool) {
        // If init is gone, its last report says why.
        let _ = self.channel.send(&Order::Signal {
            signal: signal as i32,
            whole_group,
        });
    }

    fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(self.terminal.as_ref()?).ok()
    }

    fn in_foreground(&self) -> bool {
        self.terminal.as_ref().is_some_and(is_foreground)
    }

    fn lend(&mut self) -> bool {
        let may_lend = self.private.is_none() && self.in_foreground();
        let lending = self.terminal.as_ref().zip(self.group).filter(|_| may_lend);
        let lent = lending.is_some_and(|(terminal, group)| tcsetpgrp(terminal, group).is_ok());
        self.lent |= lent;
        lent
    }

    fn take_back(&mut self) -> bool {
        if !std::mem::take(&mut self.lent) {
            return false;
        }
        self.group = self
            .foreground()
            .filter(|&group| Some(group) != own_group())
            .or(self.group);
        self.terminal
            .as_ref()
            .zip(own_group())
            .is_some_and(|(terminal, own)| tcsetpgrp(terminal, own).is_ok())
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        // The command may have taken the foreground without asking.
        self.lent |= self.foreground().is_some_and(|group| {
            Some(group) == self.group || test_kill_process_group(group).is_err()
        });
        self.take_back();
    }
}
