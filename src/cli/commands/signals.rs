//! The signals that `serve` and `bridge` act on.

use std::io;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

pub(super) struct Incoming {
    hangup: unix::Signal,
    terminate: unix::Signal,
    interrupt: unix::Signal,
}

impl Incoming {
    pub(super) fn listen() -> io::Result<Self> {
        Ok(Self {
            hangup: unix::signal(SignalKind::hangup())?,
            terminate: unix::signal(SignalKind::terminate())?,
            interrupt: unix::signal(SignalKind::interrupt())?,
        })
    }

    pub(super) async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.hangup.recv() => Signal::HUP,
            _ = self.terminate.recv() => Signal::TERM,
            _ = self.interrupt.recv() => Signal::INT,
        }
    }

    /// Waits for a signal that means "stop".
    pub(super) async fn next_stop(&mut self) {
        while self.next().await == Signal::HUP {}
    }
}
