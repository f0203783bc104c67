//! Lets another thread end a sandbox's command.

use std::sync::{Arc, Weak};

use nix::sys::signal::Signal;
use parking_lot::Mutex;

use crate::channel::{Channel, Order, Recipient};

/// Signals a confined command, from any thread.
///
/// A request that comes before the command has started waits for it. One that comes after its end
/// does nothing. So a stopper does not end the building of a sandbox, or a registry's discovery.
#[derive(Clone, Debug, Default)]
pub struct Stopper(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// This must not hold the channel open, because closing that ends the sandbox.
    running: Weak<Channel>,
    waiting: Vec<Signal>,
}

impl Stopper {
    /// Sends SIGINT to the command's process group, as Ctrl-C does.
    pub fn interrupt(&self) {
        self.request(Signal::SIGINT);
    }

    /// Sends SIGTERM to the command's process group.
    pub fn terminate(&self) {
        self.request(Signal::SIGTERM);
    }

    /// Kills the command, and with it everything else in the sandbox.
    pub fn kill(&self) {
        self.request(Signal::SIGKILL);
    }

    /// Call this once the command has been told to start.
    pub(crate) fn attach(&self, channel: &Arc<Channel>) {
        let mut state = self.0.lock();
        state.running = Arc::downgrade(channel);
        for signal in state.waiting.drain(..) {
            send(channel, signal);
        }
    }

    fn request(&self, signal: Signal) {
        let mut state = self.0.lock();
        if let Some(channel) = state.running.upgrade() {
            send(&channel, signal);
        } else if !state.waiting.contains(&signal) {
            state.waiting.push(signal);
        }
    }
}

fn send(channel: &Channel, signal: Signal) {
    // This fails only if the sandbox has ended.
    let _ = channel.send(&Order::Signal(signal as i32, Recipient::Group));
}
