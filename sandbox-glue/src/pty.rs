//! A terminal of the command's own, relayed to the user's.
//!
//! A command that shares the user's terminal can read what is typed there, overwrite a question and
//! make the terminal type. So when the launcher has questions to ask, the command gets this instead.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::RefUnwindSafe;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::sys::signal::Signal;
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{
    OptionalActions, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr, tcsetwinsize,
};

use crate::sys;

/// How soon the relay notices that it may read the keyboard again.
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
/// Long enough to wait out one of the relay's turns, and much shorter than a question.
const RELAY_TURN: Duration = Duration::from_millis(200);
/// How much output one turn shows. A command that never stops printing must not keep the lock.
const OUTPUT_PER_TURN: u64 = 128 * 1024;

/// The command's terminal, and the relay between it and the user's.
pub struct PrivateTerminal {
    user: File,
    master: File,
    inner: OwnedFd,
    usual_mode: Termios,
    /// Whoever holds this lock has the user's terminal to itself.
    keys: Mutex<Keys>,
    is_paused: AtomicBool,
    interruptions: AtomicU64,
}

// The lock guards one plain value, which a panic cannot leave half-changed.
impl RefUnwindSafe for PrivateTerminal {}

/// What happens to the keys that the user types.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keys {
    /// They go to the command, and the user's terminal is in raw mode.
    Relayed,
    /// They are left for other programs.
    Left,
}

impl PrivateTerminal {
    /// Fails if the launcher has no terminal.
    pub fn open() -> io::Result<Arc<Self>> {
        let user = File::options().read(true).write(true).open("/dev/tty")?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags)?);
        unlockpt(&master)?;
        let inner = ioctl_tiocgptpeer(&master, flags)?;
        let usual_mode = tcgetattr(&user)?;
        tcsetattr(&inner, OptionalActions::Now, &usual_mode)?;
        rustix::io::ioctl_fionbio(&master, true)?;

        let terminal = Arc::new(Self {
            user,
            master,
            inner,
            usual_mode,
            keys: Mutex::new(Keys::Left),
            is_paused: AtomicBool::new(false),
            interruptions: AtomicU64::new(0),
        });
        terminal.resize();
        let relayed = Arc::downgrade(&terminal);
        std::thread::Builder::new()
            .name("terminal".into())
            .spawn(move || relay_while_open(&relayed))?;
        Ok(terminal)
    }

    /// Runs `talk` with the user's terminal in its usual mode, and the command cut off from it.
    pub fn paused<T>(&self, talk: impl FnOnce() -> T) -> T {
        let keys = self.keys.lock();
        self.show_output();
        if *keys == Keys::Relayed {
            self.set_mode(&self.usual_mode);
        }
        self.is_paused.store(true, Ordering::SeqCst);
        let outcome = talk();
        self.is_paused.store(false, Ordering::SeqCst);
        if *keys == Keys::Relayed {
            self.set_mode(&self.raw_mode());
        }
        outcome
    }

    /// How often the user has typed Ctrl-C or Ctrl-\ during a [pause](Self::paused).
    pub fn interruptions(&self) -> u64 {
        self.interruptions.load(Ordering::SeqCst)
    }

    /// Puts the user's terminal back as it was. Call it last, when no question is open.
    pub fn restore(&self) {
        self.stop_relaying(&mut self.keys.lock());
    }

    pub(crate) fn inner(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }

    /// What the command gets for one of the launcher's standard streams.
    pub(crate) fn stand_in_for<'a>(&'a self, stream: BorrowedFd<'a>) -> BorrowedFd<'a> {
        if stream.is_terminal() {
            self.inner()
        } else {
            stream
        }
    }

    /// During a pause, a key such as Ctrl-C signals the launcher. This passes that on to the
    /// foreground job, which need not be the command's own. Returns whether it did.
    pub(crate) fn pass_on_if_paused(&self, signal: Signal) -> bool {
        if !self.is_paused.load(Ordering::SeqCst) {
            return false;
        }
        self.interruptions.fetch_add(1, Ordering::SeqCst);
        sys::signal_foreground_job(self.master.as_fd(), signal).is_ok()
    }

    pub(crate) fn resize(&self) {
        if let Ok(size) = tcgetwinsize(&self.user) {
            let _ = tcsetwinsize(&self.master, size);
        }
    }

    pub(crate) fn resume(&self) {
        // A question that is open holds the lock, and puts the mode back itself.
        if let Some(mut keys) = self.keys.try_lock_for(RELAY_TURN) {
            if io::stdin().is_terminal() && is_foreground(&self.user) {
                *keys = Keys::Relayed;
                self.set_mode(&self.raw_mode());
            } else {
                *keys = Keys::Left;
            }
        }
        self.resize();
    }

    pub(crate) fn suspend(&self) {
        if let Some(mut keys) = self.keys.try_lock_for(RELAY_TURN) {
            self.stop_relaying(&mut keys);
        }
    }

    fn stop_relaying(&self, keys: &mut Keys) {
        self.show_output();
        if *keys == Keys::Relayed {
            self.set_mode(&self.usual_mode);
        }
        *keys = Keys::Left;
    }

    /// Waits for keys or output, and passes them on. `typed` holds the keys that the command has
    /// not taken yet.
    fn relay_one_turn(&self, typed: &mut Vec<u8>) -> io::Result<()> {
        let wants_keys = |keys: Keys, typed: &[u8]| keys == Keys::Relayed && typed.is_empty();
        let mut from_user = PollFlags::empty();
        if wants_keys(*self.keys.lock(), typed) {
            from_user = PollFlags::IN;
        }
        let mut watched = [
            PollFd::new(&self.user, from_user),
            PollFd::new(&self.master, PollFlags::IN),
        ];
        let _ = poll(&mut watched, Some(&TICK));

        let keys = self.keys.lock();
        // A question may have taken the keys in the meantime, so look again.
        let mut watched = [PollFd::new(&self.user, PollFlags::IN)];
        let _ = poll(&mut watched, Some(&Timespec::default()));
        let state = watched[0].revents();
        if state.intersects(PollFlags::HUP | PollFlags::ERR) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if wants_keys(*keys, typed) && state.contains(PollFlags::IN) {
            let mut buffer = [0; 4096];
            let count = (&self.user).read(&mut buffer)?;
            typed.extend(&buffer[..count]);
        }
        let taken = (&self.master).write(typed).unwrap_or(0);
        typed.drain(..taken);
        self.show_output();
        MutexGuard::unlock_fair(keys);
        Ok(())
    }

    fn show_output(&self) {
        let mut output = (&self.master).take(OUTPUT_PER_TURN);
        // The copy ends with an error as soon as nothing more is waiting.
        let _ = io::copy(&mut output, &mut &self.user);
    }

    fn raw_mode(&self) -> Termios {
        let mut mode = self.usual_mode.clone();
        mode.make_raw();
        // The launcher and others in its pipeline still write plain newlines.
        mode.output_modes = self.usual_mode.output_modes;
        mode
    }

    fn set_mode(&self, mode: &Termios) {
        let _ = tcsetattr(&self.user, OptionalActions::Now, mode);
    }
}

fn relay_while_open(terminal: &Weak<PrivateTerminal>) {
    let mut typed = Vec::new();
    while let Some(terminal) = terminal.upgrade() {
        if terminal.relay_one_turn(&mut typed).is_err() {
            return;
        }
    }
}

/// The launcher's process group. If its leader is outside the launcher's PID namespace, it has no
/// number here.
pub(crate) fn own_group() -> Option<Pid> {
    Pid::from_raw(nix::unistd::getpgrp().as_raw())
}

pub(crate) fn is_foreground(terminal: &File) -> bool {
    tcgetpgrp(terminal).ok() == own_group()
}
