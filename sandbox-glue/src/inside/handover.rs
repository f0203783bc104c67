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
    pub(super) fn send(
        to_init: &Channel,
        instructions: &Instructions,
        layers: Option<&Layers>,
        terminal: Option<OwnedFd>,
    ) -> io::Result<()> {
        let locks = layers.map(Layers::locks).unwrap_or_default();
        let paths = layers.map(Layers::paths);
        let message = (instructions, paths, terminal.is_some(), locks.len());
        to_init.send(&message)?;
        for descriptor in terminal.iter().map(AsFd::as_fd).chain(locks) {
            to_init.send_with(&(), Some(descriptor))?;
        }
        Ok(())
    }

    pub(super) fn receive(keeper: &Channel) -> io::Result<Self> {
        let (instructions, layers, has_terminal, lock_count): (_, _, bool, usize) =
            keeper.receive()?;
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
        Ok(Self {
            instructions,
            layers,
            locks,
            terminal,
        })
    }
}
