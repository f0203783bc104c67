//! What init does before the command starts: it applies the plan, step by step.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use ::landlock::RulesetCreated;
use rustix::fs::FileType;
use rustix::process::{self, DumpableBehavior};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use super::{command, init, landlock, mounts};
use crate::channel::{Channel, Event, SocketUse};
use crate::error::During;
use crate::plan::Instructions;
use crate::{Error, Stage};

/// `layers` is the folder for the caches' layers, and `terminal` the command's private terminal.
pub(super) fn run(
    instructions: &Instructions,
    launcher: &Channel,
    keeper: &Channel,
    layers: Option<&Path>,
    terminal: Option<OwnedFd>,
) -> Result<(), Error> {
    reject_folders_as_streams()?;
    leave_launchers_group(terminal.as_ref()).during(Stage::Launch, "make a process group")?;

    // The keeper sets up the network meanwhile. That is the earlier stage, so its failure is the
    // one to report.
    let files_outcome = confine_files(instructions, layers, launcher);
    let network_outcome: Result<i32, Error> = keeper
        .receive()
        .during(Stage::Launch, "hear from the keeper")?;
    let group = network_outcome?;
    let ruleset = files_outcome?;

    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .during(Stage::Seccomp, "close init to tracing")?;
    drop_capabilities().during(Stage::Seccomp, "drop capabilities")?;
    let socket_requests =
        report_ready(launcher, group).during(Stage::Launch, "reach the launcher")?;

    init::run(launcher, keeper, socket_requests, |attachment| {
        command::exec(instructions, ruleset, terminal, attachment)
    })
}

/// Any path under an inherited folder would lead back into the machine's own mounts.
fn reject_folders_as_streams() -> Result<(), Error> {
    for stream in [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ] {
        if let Ok(stat) = rustix::fs::fstat(stream)
            && FileType::from_raw_mode(stat.st_mode).is_dir()
        {
            let action = "pass the standard streams in";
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

/// Makes the mounts, and gives the Landlock rules for the command to take on.
fn confine_files(
    instructions: &Instructions,
    layers: Option<&Path>,
    launcher: &Channel,
) -> Result<RulesetCreated, Error> {
    if let Some(mounts) = &instructions.files.mounts {
        mounts::apply(mounts, layers, launcher)?;
    }
    process::chdir(&instructions.directory).during(
        Stage::Files,
        format_args!("enter {:?}", instructions.directory),
    )?;
    landlock::ruleset(&instructions.files.grants, instructions.kernel)
}

fn drop_capabilities() -> rustix::io::Result<()> {
    // Without these bits, root would get them all back on exec.
    let bits = CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED;
    thread::set_capabilities_secure_bits(bits)?;
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match thread::remove_capability_from_bounding_set(capability) {
            // The kernel knows no higher capability.
            Err(rustix::io::Errno::INVAL) => break,
            outcome => outcome?,
        }
    }
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, none)?;
    thread::set_no_new_privs(true)
}

/// Gives the channel on which the launcher will ask for sockets.
fn report_ready(launcher: &Channel, group: i32) -> std::io::Result<Channel> {
    let (ours, theirs) = Channel::pair()?;
    launcher.send_with(
        &Event::Socket(SocketUse::SocketRequests),
        Some(theirs.as_fd()),
    )?;
    launcher.send(&Event::Ready { group })?;
    Ok(ours)
}
