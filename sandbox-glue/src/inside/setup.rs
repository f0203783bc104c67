//! What init does before the command starts: it applies the plan, step by step.

use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;

use ::landlock::RulesetCreated;
use rustix::process::{self, DumpableBehavior};
use rustix::thread::CapabilitySet;

use super::command::PreparedCommand;
use super::family::Family;
use super::handover::Handover;
use super::layers::LayerPaths;
use super::supervisor::{self, Supervisor};
use super::{capabilities, init, landlock, mounts};
use crate::channel::{Channel, Event, SocketUse};
use crate::descriptors::{is_folder, standard_streams};
use crate::error::During;
use crate::kernel::SocketGuard;
use crate::plan::Instructions;
use crate::{Error, Stage, Streams};

/// Waits for the plan, builds the sandbox in its namespaces, and runs the command.
pub(super) fn run(launcher: &Channel, keeper: &Channel) -> Result<(), Error> {
    // `_locks` must stay open until the command has ended.
    let Handover {
        instructions,
        layers,
        locks: _locks,
        terminal,
    } = Handover::receive(keeper).during(Stage::Launch, "hear from the keeper")?;
    // Freeing the plan would only delay the end of this process.
    let instructions = &ManuallyDrop::new(instructions);
    reject_ways_out_as_streams()?;
    leave_launchers_group(terminal.as_ref()).during(Stage::Launch, "make a process group")?;

    // The keeper sets up the network meanwhile. That is the earlier stage, so its failure is the
    // one to report.
    let files_outcome = confine_files(instructions, layers, launcher);
    let network_outcome: Result<i32, Error> = keeper
        .receive()
        .during(Stage::Launch, "hear from the keeper")?;
    let group = network_outcome?;
    let files = files_outcome?;

    close_to_tracing()?;
    let mut supervisor = None;
    let mut kept = CapabilitySet::empty();
    if instructions.socket_guard() == SocketGuard::Supervisor || instructions.watch.is_some() {
        let made = Supervisor::in_own_network(instructions, launcher);
        supervisor = Some(made.during(Stage::Seccomp, "prepare the supervisor")?);
        kept = supervisor::CAPABILITIES;
    }
    capabilities::drop_all_but(kept).during(Stage::Seccomp, "drop capabilities")?;
    let socket_requests =
        report_ready(launcher, group).during(Stage::Launch, "reach the launcher")?;

    let command = PreparedCommand {
        instructions,
        ruleset: files.ruleset,
        terminal,
    };
    let status = init::run(
        Family::Namespace,
        launcher,
        socket_requests,
        supervisor,
        command,
    )?;
    if let Some(input) = files.input {
        input.pass_position_back();
    }
    let _ = keeper.send(&status);
    if let Some(status) = status {
        let _ = launcher.send(&Event::Exited(status));
    }
    Ok(())
}

/// The same at the `landlock` level. There the keeper passes the status on, once it has tidied up.
pub(super) fn run_without_namespaces(
    instructions: &Instructions,
    launcher: &Channel,
    keeper: &Channel,
    terminal: Option<OwnedFd>,
) -> Result<(), Error> {
    reject_ways_out_as_streams()?;
    leave_launchers_group(terminal.as_ref()).during(Stage::Launch, "make a process group")?;
    let family = Family::adopt_orphans()?;
    let files = confine_files(instructions, None, launcher)?;

    close_to_tracing()?;
    capabilities::drop_what_is_held().during(Stage::Seccomp, "drop capabilities")?;
    let supervisor = Supervisor::in_shared_network(instructions, launcher)
        .during(Stage::Network, "prepare the supervisor")?;
    let group = process::getpid().as_raw_pid();
    let socket_requests =
        report_ready(launcher, group).during(Stage::Launch, "reach the launcher")?;

    let command = PreparedCommand {
        instructions,
        ruleset: files.ruleset,
        terminal,
    };
    let status = init::run(family, launcher, socket_requests, Some(supervisor), command)?;
    let _ = keeper.send(&status);
    Ok(())
}

fn close_to_tracing() -> Result<(), Error> {
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .during(Stage::Seccomp, "close init to tracing")
}

/// Any path under an inherited folder would lead back into the machine's own mounts, and most
/// sockets into its network.
fn reject_ways_out_as_streams() -> Result<(), Error> {
    for stream in standard_streams() {
        let action = "pass the standard streams in";
        if Streams::could_reach_others(stream) {
            let cause = "one of them is a socket that could be connected to anything; use a pipe";
            return Err(Error::new(Stage::Launch, action, cause));
        }
        if is_folder(stream) == Ok(true) {
            return Err(Error::new(Stage::Launch, action, "one of them is a folder"));
        }
    }
    Ok(())
}

fn leave_launchers_group(terminal: Option<&OwnedFd>) -> rustix::io::Result<()> {
    let Some(terminal) = terminal else {
        return process::setpgid(None, None);
    };
    process::setsid()?;
    process::ioctl_tiocsctty(terminal)
}

struct ConfinedFiles {
    /// The Landlock rules for the command to take on.
    ruleset: Option<RulesetCreated>,
    input: Option<mounts::ReopenedInput>,
}

fn confine_files(
    instructions: &Instructions,
    layers: Option<LayerPaths>,
    launcher: &Channel,
) -> Result<ConfinedFiles, Error> {
    let mut input = None;
    if let Some(mounts) = &instructions.files.mounts {
        input = mounts::apply(mounts, layers, launcher)?;
    }
    process::chdir(&instructions.directory).during(
        Stage::Files,
        format_args!("enter {:?}", instructions.directory),
    )?;
    let mut ruleset = None;
    if let Some(grants) = &instructions.files.grants {
        ruleset = Some(landlock::ruleset(grants, instructions.kernel)?);
    }
    Ok(ConfinedFiles { ruleset, input })
}

/// Gives the channel on which the launcher will ask for sockets.
fn report_ready(launcher: &Channel, group: i32) -> std::io::Result<Channel> {
    let requests = launcher.open_another(SocketUse::SocketRequests)?;
    launcher.send(&Event::Ready { group })?;
    Ok(requests)
}
