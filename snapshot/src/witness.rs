//! A process that notes when a run ends, even if the run is killed.
//!
//! A killed run has no second picture. The time of its end is then all that tells its changes from
//! the work that was done afterwards.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Timestamps, UTIME_NOW, futimens};

const NAME: &str = "outgate-witness";
/// If the witness is killed too, or the power fails, the end is known to within this time.
const HEARTBEAT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 250_000_000,
};

/// A program that never calls [`enter_if_witness`] would do its own work twice.
static CAN_BECOME_WITNESS: AtomicBool = AtomicBool::new(false);

/// This program, started again. It ends when this is dropped, or when this process dies.
#[derive(Debug)]
pub(crate) struct Witness(Child);

impl Witness {
    pub(crate) fn start(sign_of_life: &File) -> io::Result<Self> {
        if !CAN_BECOME_WITNESS.load(Ordering::Relaxed) {
            return Err(io::Error::other("`main` did not call `enter_if_witness`"));
        }
        let child = Command::new("/proc/self/exe")
            .arg0(NAME)
            .env_clear()
            .current_dir("/")
            // A signal for the run's whole group must not reach it.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(sign_of_life.try_clone()?)
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self(child))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // Closing its input would not end a witness that has been stopped.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// If this process was started by [`Recording::watch_for_a_kill`](crate::Recording), does that
/// work and never returns. Call it first in `main`.
pub fn enter_if_witness() {
    if std::env::args_os().next().is_none_or(|name| name != NAME) {
        CAN_BECOME_WITNESS.store(true, Ordering::Relaxed);
        return;
    }
    let input = io::stdin();
    let output = io::stdout();
    loop {
        // Nothing is ever written to the input, so it becomes ready only when it is closed.
        let mut watched = [PollFd::new(&input, PollFlags::IN)];
        let has_ended = matches!(poll(&mut watched, Some(&HEARTBEAT)), Ok(1..));
        touch(&output);
        if has_ended {
            std::process::exit(0);
        }
    }
}

/// If this fails, the run seems to have ended earlier, and an undo leaves more alone.
pub(crate) fn touch(sign_of_life: impl AsFd) {
    let now = Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_NOW,
    };
    let times = Timestamps {
        last_access: now,
        last_modification: now,
    };
    let _ = futimens(sign_of_life, &times);
}
