//! What the keeper gives to an init that it forked before it had the plan.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use super::layers::{LayerPaths, Layers};
use crate::channel::Channel;
use crate::plan::Instructions;

pub(super) struct Handover {
    pub(super) instructions: Instructions,
    pub(super) layers: Option<LayerPaths>,
    /// Init shares the layers' locks, so that they hold even if the keeper is killed.
    pub(super) locks: Vec<OwnedFd>,
    /// The command's private terminal, if it has one.
    pub(super) terminal: Option<OwnedFd>,
}

impl Handover {
    /// A plan can fill the socket, so this gives up if init does not read and the `launcher` has gone.
    /// The descriptors go first, while there is certainly room for them.
    pub(super) fn send(
        to_init: &Channel,
        instructions: &Instructions,
        layers: Option<&Layers>,
        terminal: Option<OwnedFd>,
        launcher: &Channel,
    ) -> io::Result<()> {
        let locks = layers.map(Layers::locks).unwrap_or_default();
        to_init.send(&(terminal.is_some(), locks.len()))?;
        for descriptor in terminal.iter().map(AsFd::as_fd).chain(locks) {
            to_init.send_with(&(), Some(descriptor))?;
        }
        let paths = layers.map(Layers::paths);
        to_init.send_unless_abandoned(&(instructions, paths), launcher)
    }

    pub(super) fn receive(keeper: &Channel) -> io::Result<Self> {
        let (has_terminal, lock_count): (bool, usize) = keeper.receive()?;
        let descriptor = || {
            let ((), descriptor) = keeper.receive_with()?;
            // The kernel drops a descriptor that the receiver has no room for.
            descriptor.ok_or_else(|| io::Error::other("too many open files"))
        };
        let terminal = has_terminal.then(descriptor).transpose()?;
        let mut locks = Vec::new();
        for _ in 0..lock_count {
            locks.push(descriptor()?);
        }
        let (instructions, layers) = keeper.receive()?;
        Ok(Self {
            instructions,
            layers,
            locks,
            terminal,
        })
    }
}
