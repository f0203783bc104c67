//! A terminal of the command's own, relayed to the user's.
//!
//! A command that shares the user's terminal can read what is typed there, overwrite a question and
//! make the terminal type. So when the launcher has questions to ask, the command gets this instead.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

/// How soon the relay notices that it may read the keyboard again.
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};

/// The command's terminal, and the relay between it and the user's.
pub struct PrivateTerminal {
    user: File,
    master: File,
    inner: OwnedFd,
    settings: Termios,
    /// Whether keys go to the command. Whoever holds the lock has the user's terminal to itself.
    relaying_keys: Mutex<bool>,
}

impl PrivateTerminal {
    /// Fails if the launcher has no terminal.
    pub fn open() -> io::Result<Arc<Self>> {
        let user = File::options().read(true).write(true).open("/dev/tty")?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags)?);
        unlockpt(&master)?;
        let (inner, settings) = (ioctl_tiocgptpeer(&master, flags)?, tcgetattr(&user)?);
        tcsetattr(&inner, OptionalActions::Now, &settings)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let terminal = Arc::new(Self {
            user,
            master,
            inner,
            settings,
            relaying_keys: Mutex::new(false),
        });
        terminal.resize();
        let relayed = Arc::downgrade(&terminal);
        std::thread::Builder::new()
            .name("terminal".into())
            .spawn(move || {
                let mut keys = Vec::new();
                while relayed
                    .upgrade()
                    .is_some_and(|terminal| terminal.relay(&mut keys).is_ok())
                {}
            })?;
        Ok(terminal)
    }

    /// Runs `talk` with the user's terminal in its usual mode, and the command cut off from it.
    pub fn paused<T>(&self, talk: impl FnOnce() -> T) -> T {
        let relaying_keys = self.lock();
        self.show_output();
        self.set_raw(false, *relaying_keys);
        let outcome = talk();
        self.set_raw(true, *relaying_keys);
        outcome
    }

    pub(crate) fn inner(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }

    /// What the command gets for one of the launcher's standard streams.
    pub(crate) fn stand_in(&self, stream: impl IsTerminal) -> io::Result<Stdio> {
        Ok(if stream.is_terminal() {
            self.inner.try_clone()?.into()
        } else {
            Stdio::inherit()
        })
    }

    pub(crate) fn resize(&self) {
        let _ = tcgetwinsize(&self.user).and_then(|size| tcsetwinsize(&self.master, size));
    }

    pub(crate) fn resume(&self) {
        // A question that is open holds the lock, and puts the mode back itself.
        if let Some(mut relaying_keys) = self.lock_soon() {
            *relaying_keys = io::stdin().is_terminal() && crate::job::is_foreground(&self.user);
            self.set_raw(true, *relaying_keys);
        }
        self.resize();
    }

    pub(crate) fn suspend(&self) {
        if let Some(mut relaying_keys) = self.lock_soon() {
            self.show_output();
            self.set_raw(false, std::mem::take(&mut *relaying_keys));
        }
    }

    /// Puts the user's terminal back as it was. Call it last, when no question is open.
    pub fn restore(&self) {
        let mut relaying_keys = self.lock();
        self.show_output();
        self.set_raw(false, std::mem::take(&mut *relaying_keys));
    }

    fn relay(&self, keys: &mut Vec<u8>) -> io::Result<()> {
        let wanted = if *self.lock() && keys.is_empty() {
            PollFlags::IN
        } else {
            PollFlags::empty()
        };
        let mut watched = [
            PollFd::new(&self.user, wanted),
            PollFd::new(&self.master, PollFlags::IN),
        ];
        let _ = poll(&mut watched, Some(&TICK));
        let relaying_keys = self.lock();
        // A question may have taken the keys in the meantime, so look again.
        let mut watched = [PollFd::new(&self.user, PollFlags::IN)];
        let typed = poll(&mut watched, Some(&Timespec::default()))
            .map_or(PollFlags::empty(), |_| watched[0].revents());
        if typed.intersects(PollFlags::HUP | PollFlags::ERR) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if *relaying_keys && keys.is_empty() && typed.contains(PollFlags::IN) {
            let mut buffer = [0; 4096];
            let count = (&self.user).read(&mut buffer)?;
            keys.extend(&buffer[..count]);
        }
        keys.drain(..(&self.master).write(keys).unwrap_or(0));
        self.show_output();
        drop(relaying_keys);
        std::thread::yield_now();
        Ok(())
    }

    /// Bounded, so that a command that never stops printing cannot keep the lock.
    fn show_output(&self) {
        let _ = io::copy(&mut (&self.master).take(128 * 1024), &mut &self.user);
    }

    fn set_raw(&self, raw: bool, applies: bool) {
        let mut settings = self.settings.clone();
        if raw {
            settings.make_raw();
            // The launcher and others in its pipeline still write plain newlines.
            settings.output_modes = self.settings.output_modes;
        }
        if applies {
            let _ = tcsetattr(&self.user, OptionalActions::Now, &settings);
        }
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.relaying_keys
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits out the relay's short turns, but not a question.
    fn lock_soon(&self) -> Option<MutexGuard<'_, bool>> {
        (0..200).find_map(|_| {
            self.relaying_keys
                .try_lock()
                .inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(1)))
                .ok()
        })
    }
}
