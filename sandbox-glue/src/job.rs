//! Job control: makes the launcher and the command look like one job to the user's shell.
//!
//! The sandbox has a process group of its own, so that each signal reaches it once and it cannot
//! signal the launcher's group. The launcher lends it the terminal's foreground, and stops when
//! the command stops.

use std::fs::File;
use std::io::{self, IsTerminal};

use nix::sys::signal::Signal::{
    self, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH,
};
use nix::sys::signal::{SigSet, kill, raise};
use nix::sys::signalfd::siginfo;
use rustix::process::{Pid, getpid, test_kill_process_group};
use rustix::termios::{tcgetattr, tcgetpgrp, tcsetpgrp};

use crate::channel::{Attachment, Channel, Order, Recipient};
use crate::pty::{PrivateTerminal, is_foreground, own_group};
use crate::signals::OWN_GROUP;

pub(crate) struct Job<'a> {
    channel: &'a Channel,
    /// The user's terminal, if the launcher has one.
    terminal: Option<File>,
    private: Option<&'a PrivateTerminal>,
    /// The sandbox's process group that last had the foreground, or is to get it.
    group: Option<Pid>,
    /// The sandbox has the terminal's foreground.
    lent: bool,
    /// The launcher was told to stop, and has passed that on.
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
        // In a pipeline or a script, other programs may need the terminal. There it is lent only
        // when the command first uses it.
        let leads_its_job = own_group() == Some(getpid());
        if leads_its_job && io::stdin().is_terminal() && io::stdout().is_terminal() {
            job.lend();
        }
        if let Some(private) = private {
            private.resume();
        }
        job
    }

    pub(crate) fn attachment(&self) -> Attachment {
        if self.lent || self.in_foreground() {
            Attachment::ForegroundJob
        } else {
            Attachment::BackgroundJob
        }
    }

    /// Handles a signal that was sent to the launcher.
    pub(crate) fn signalled(&mut self, info: &siginfo, on_sighup: &mut impl FnMut()) {
        let Ok(signal) = Signal::try_from(info.ssi_signo.cast_signed()) else {
            return;
        };
        // The launcher signals its own group on the command's behalf, and so hears itself.
        if info.ssi_pid == std::process::id() {
            return;
        }
        match signal {
            SIGHUP if info.ssi_code != libc::SI_KERNEL && !self.has_hung_up() => on_sighup(),
            SIGWINCH => match self.private {
                Some(private) => private.resize(),
                None => self.pass_on(SIGWINCH, Recipient::Group),
            },
            SIGTTIN | SIGTTOU => self.neighbour_wants_terminal(),
            SIGTSTP => self.stop_command(),
            SIGCONT => self.resume(),
            SIGINT | SIGQUIT if info.ssi_code == libc::SI_KERNEL => self.pass_key_on(signal),
            SIGHUP | SIGINT | SIGQUIT => self.pass_on(signal, Recipient::Group),
            _ => self.pass_on(signal, Recipient::Command),
        }
    }

    /// Handles a signal that the terminal sent to the sandbox.
    pub(crate) fn terminal_signalled(&mut self, signal: i32) {
        match Signal::try_from(signal) {
            // The rest of the launcher's job would have got this too, had the terminal not been lent.
            Ok(signal @ (SIGINT | SIGQUIT | SIGWINCH)) if self.lent => {
                let _ = kill(OWN_GROUP, signal);
            }
            Ok(SIGTTIN | SIGTTOU) => self.give_terminal_and_continue(),
            _ => {}
        }
    }

    /// Stops the launcher too, so that the user's shell sees the job stop.
    pub(crate) fn command_stopped(&mut self, signal: i32) {
        let signal = Signal::try_from(signal).unwrap_or(SIGSTOP);
        let wants_terminal = matches!(signal, SIGTTIN | SIGTTOU);
        if wants_terminal {
            self.lend();
            if self.lent {
                return self.pass_on(SIGCONT, Recipient::Group);
            }
        }
        let was_told = std::mem::take(&mut self.stopping);
        let had_terminal = self.take_back();
        let involves_terminal =
            had_terminal || self.private.is_some() || (wants_terminal && self.terminal.is_some());
        // A command that stops itself, with no terminal involved, must not stop the proxy.
        if !was_told && !involves_terminal {
            return;
        }
        if let Some(private) = self.private {
            private.suspend();
        }
        let signal = if wants_terminal { signal } else { SIGTSTP };
        if was_told {
            let _ = raise(signal);
        } else {
            let _ = kill(OWN_GROUP, signal);
        }
        // The launcher stops as soon as the signal is let through, until the shell continues it.
        let only = SigSet::from(signal);
        let _ = only.thread_unblock();
        let _ = only.thread_block();
        if had_terminal {
            self.lend();
        }
        self.resume();
    }

    /// Another program of the launcher's job was stopped for using the terminal.
    fn neighbour_wants_terminal(&mut self) {
        if self.take_back() {
            let _ = kill(OWN_GROUP, SIGCONT);
        } else if !self.in_foreground() {
            self.stop_command();
        }
    }

    fn give_terminal_and_continue(&mut self) {
        if self.lend() {
            self.pass_on(SIGCONT, Recipient::Group);
        }
    }

    fn stop_command(&mut self) {
        self.stopping = true;
        self.pass_on(SIGTSTP, Recipient::Group);
    }

    fn resume(&mut self) {
        if let Some(private) = self.private {
            private.resume();
        }
        self.pass_on(SIGCONT, Recipient::Group);
    }

    /// Passes on a signal that the user has typed.
    fn pass_key_on(&self, signal: Signal) {
        if let Some(private) = self.private
            && private.pass_on_if_paused(signal)
        {
            return;
        }
        self.pass_on(signal, Recipient::Group);
    }

    fn pass_on(&self, signal: Signal, recipient: Recipient) {
        // If init is gone, its last event says why.
        let _ = self.channel.send(&Order::Signal(signal as i32, recipient));
    }

    /// Gives the terminal's foreground to the sandbox. Returns whether that happened just now.
    fn lend(&mut self) -> bool {
        if self.private.is_some() || !self.in_foreground() {
            return false;
        }
        let has_lent = self.set_foreground(self.group);
        self.lent |= has_lent;
        has_lent
    }

    /// Takes the terminal's foreground back. Returns whether that happened just now.
    fn take_back(&mut self) -> bool {
        if !self.lent {
            return false;
        }
        self.lent = false;
        // A shell inside may have handed the foreground on to one of its own jobs.
        if let Some(group) = self.foreground()
            && Some(group) != own_group()
        {
            self.group = Some(group);
        }
        self.set_foreground(own_group())
    }

    fn set_foreground(&self, group: Option<Pid>) -> bool {
        match (&self.terminal, group) {
            (Some(terminal), Some(group)) => tcsetpgrp(terminal, group).is_ok(),
            _ => false,
        }
    }

    fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(self.terminal.as_ref()?).ok()
    }

    fn in_foreground(&self) -> bool {
        self.terminal.as_ref().is_some_and(is_foreground)
    }

    fn has_hung_up(&self) -> bool {
        let terminal = self.terminal.as_ref();
        terminal.is_some_and(|terminal| tcgetattr(terminal).is_err())
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        // The command may have taken the foreground without asking. Its group is dead by now.
        if let Some(group) = self.foreground() {
            self.lent |= Some(group) == self.group || test_kill_process_group(group).is_err();
        }
        self.take_back();
    }
}
