//! The keeper at the `landlock` level: saves the protected paths, builds the mirror, forks init, and
//! undoes all that afterwards.
//!
//! It outlives the launcher and init, so that a kill of either still leaves the project as it should be.

use std::os::fd::OwnedFd;

use rustix::process;

use super::family::Family;
use super::layers::Layers;
use super::mirror::BuiltMirror;
use super::saved::SavedPaths;
use super::{exit_after, keeper, setup};
use crate::channel::{Channel, Event};
use crate::error::During;
use crate::plan::Instructions;
use crate::{Error, Restoration, Stage, sys};

pub(super) fn run(launcher: &Channel) -> Result<(), Error> {
    keeper::hold_signals_back()?;
    let (mut instructions, terminal) = launcher
        .receive_with::<Instructions>()
        .during(Stage::Launch, "read the plan")?;
    let mirror = instructions.mirror.take().ok_or_else(keeper::wrong_level)?;
    // A time limit often ends a job by killing its whole process group.
    process::setpgid(None, None).during(Stage::Launch, "make a process group")?;
    let family = Family::adopt_orphans()?;
    let usual_limit = keeper::raise_descriptor_limit();
    instructions.descriptor_limit = instructions.descriptor_limit.or(usual_limit);

    let report = |restoration: Restoration| {
        let _ = launcher.send(&Event::Restored(restoration));
    };
    let saved = SavedPaths::save(&instructions, &report)?;
    let mut layers = None;
    if !mirror.trees.is_empty() {
        layers = Layers::claim(&instructions, launcher);
    }
    let built = BuiltMirror::build(&mirror, layers.as_ref(), &mut instructions);
    let outcome = match &built {
        Ok(_) => start_init_and_wait(&instructions, launcher, terminal),
        Err(error) => Err(error.clone()),
    };

    // If init was killed, the command's processes are this one's children now.
    family.end_all();
    saved.put_back(&report);
    drop(built);
    if let Some(layers) = layers {
        layers.release(&instructions, launcher, || ());
    }
    if let Some(status) = outcome? {
        let _ = launcher.send(&Event::Exited(status));
    }
    Ok(())
}

/// Gives the command's status, if init lived to tell it.
fn start_init_and_wait(
    instructions: &Instructions,
    launcher: &Channel,
    terminal: Option<OwnedFd>,
) -> Result<Option<u8>, Error> {
    let (to_init, to_keeper) = Channel::pair().during(Stage::Launch, "make a socket pair")?;
    let forked = sys::fork().during(Stage::Launch, "start the sandbox's init")?;
    if forked.is_none() {
        drop(to_init);
        let outcome = setup::run_without_namespaces(instructions, launcher, &to_keeper, terminal);
        exit_after(outcome, launcher);
    }
    drop(to_keeper);
    drop(terminal);
    Ok(to_init.receive().unwrap_or(None))
}
