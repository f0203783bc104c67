//! The keeper: makes the namespaces, forks their init, sets up their network, and tidies up after.

use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::{fs, io};

use nix::sys::signal::SigSet;
use rustix::event::PollFlags;
use rustix::process::{self, Gid, Pid, Resource, Rlimit, Signal, Uid, WaitOptions};
use rustix::thread::UnshareFlags;

use super::handover::Handover;
use super::layers::Layers;
use super::network::Loopback;
use super::{cgroups, exit_after, setup};
use crate::channel::Channel;
use crate::error::During;
use crate::plan::Instructions;
use crate::{Error, Level, Stage, sys};

const NAMESPACES: UnshareFlags = UnshareFlags::NEWUSER
    .union(UnshareFlags::NEWNET)
    .union(UnshareFlags::NEWPID)
    .union(UnshareFlags::NEWIPC)
    .union(UnshareFlags::NEWUTS);

/// What the keeper has made before it knows the plan.
struct Groundwork {
    init: Pid,
    to_init: Channel,
    /// This is an error if the user did not get their own ids inside.
    mapped: Result<(), Error>,
    network: Result<Loopback, Error>,
}

pub(super) fn run(launcher: &Channel) -> Result<(), Error> {
    hold_signals_back()?;
    let usual_limit = raise_descriptor_limit();
    // In a namespace where the user is not mapped, even root reads as `nobody`.
    let is_root = process::geteuid().is_root();

    // This is done while the launcher is still planning. A failure is reported only after the plan
    // has been read, because the launcher does not listen before that.
    let groundwork = Groundwork::lay(launcher);
    let plan = launcher.receive_with::<Instructions>();
    let plan = plan.during(Stage::Launch, "read the plan");
    let groundwork = groundwork?;
    let accepted = plan.and_then(|(instructions, terminal)| {
        groundwork.accept(&instructions, is_root)?;
        Ok((instructions, terminal))
    });
    if accepted.is_err() {
        end(groundwork.init);
    }
    let (instructions, terminal) = accepted?;
    // Freeing the plan would only delay the end of this process.
    let mut instructions = ManuallyDrop::new(instructions);
    instructions.descriptor_limit = instructions.descriptor_limit.or(usual_limit);
    groundwork.carry_out(&instructions, terminal, launcher)
}

impl Groundwork {
    /// Makes the namespaces, forks their init, and brings up their loopback.
    ///
    /// This returns only in the keeper. Init does all of its work in here, and then exits.
    fn lay(launcher: &Channel) -> Result<Self, Error> {
        let user = process::geteuid();
        let group = process::getegid();
        sys::unshare(NAMESPACES).during(Stage::Namespaces, "make the namespaces")?;
        let mapped = map_ids(user, group);

        let (to_init, to_keeper) = Channel::pair().during(Stage::Launch, "make a socket pair")?;
        let forked = sys::fork().during(Stage::Namespaces, "start the sandbox's init")?;
        let Some(init) = forked else {
            drop(to_init);
            exit_after(setup::run(launcher, &to_keeper), launcher);
        };
        Ok(Self {
            init,
            to_init,
            mapped: mapped.during(Stage::Namespaces, "map the user into the namespace"),
            network: Loopback::bring_up(),
        })
    }

    /// Fails unless the namespaces are fit for this plan.
    fn accept(&self, instructions: &Instructions, is_root: bool) -> Result<(), Error> {
        if instructions.level == Level::Landlock {
            return Err(wrong_level());
        }
        // Mapping root takes a capability that an enclosing sandbox has dropped. Unmapped, the command
        // sees itself as `nobody`, and has the same access to files.
        let may_stay_unmapped = instructions.kernel.is_nested() && is_root;
        if !may_stay_unmapped {
            self.mapped.clone()?;
        }
        if instructions.level == Level::Namespaces {
            cgroups::keep_out_of_reach().during(Stage::Namespaces, "forbid cgroup namespaces")?;
        }
        Ok(())
    }

    /// Gives init the plan, finishes the network, and tidies up when init has ended.
    fn carry_out(
        self,
        instructions: &Instructions,
        terminal: Option<OwnedFd>,
        launcher: &Channel,
    ) -> Result<(), Error> {
        let Self {
            init,
            to_init,
            network,
            ..
        } = self;
        let layers = Layers::claim(instructions, launcher);
        let sent = Handover::send(&to_init, instructions, layers.as_ref(), terminal, launcher);
        if sent.is_ok() {
            // The two share a network namespace, so the keeper sets that up while init makes the mounts.
            let report = |outcome: Result<(), Error>| {
                // Init cannot see the number that it has outside, and the launcher needs that for
                // job control.
                let message = outcome.map(|()| init.as_raw_pid());
                let _ = to_init.send_unless_abandoned(&message, launcher);
            };
            match network {
                // Closing a netlink socket can wait for the kernel, so `loopback` outlives the report.
                Ok(mut loopback) => report(loopback.set_up(&instructions.network, launcher)),
                Err(error) => report(Err(error)),
            }
            end_init_if_abandoned(init, &to_init, launcher);
        } else {
            let _ = process::kill_process(init, Signal::KILL);
        }
        clean_up_after(init, &to_init, layers, instructions, launcher);
        sent.during(Stage::Launch, "give init the plan")
    }
}

pub(super) fn hold_signals_back() -> Result<(), Error> {
    SigSet::all()
        .thread_block()
        .during(Stage::Launch, "hold signals back")?;
    sys::keep_childrens_statuses().during(Stage::Launch, "watch for children")
}

/// A sandbox with namespaces cannot take a plan for one without, nor the other way round.
pub(super) fn wrong_level() -> Error {
    let cause = "the sandbox was begun at another level";
    Error::new(Stage::Launch, "apply the plan", cause)
}

/// The user keeps their own ids inside.
fn map_ids(user: Uid, group: Gid) -> io::Result<()> {
    let user = user.as_raw();
    let group = group.as_raw();
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Some mounts take a descriptor until they are all made, and a supervisor holds sockets.
///
/// Gives the limit as it was, which is the one for the command.
pub(super) fn raise_descriptor_limit() -> Option<u64> {
    let limit = process::getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    let _ = process::setrlimit(Resource::Nofile, raised);
    limit.current
}

/// Ends an init that will get no plan.
fn end(init: Pid) {
    let _ = process::kill_process(init, Signal::KILL);
    wait_for(init);
}

/// Init is the keeper's only child, so waiting for it again returns at once.
fn wait_for(init: Pid) {
    let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(init), WaitOptions::empty()));
}

/// Waits until init has finished, or the launcher has gone. Init notices that itself once the command
/// runs, but not while a mount that does not answer holds it up.
fn end_init_if_abandoned(init: Pid, to_init: &Channel, launcher: &Channel) {
    let finished = to_init.wait_unless_abandoned(PollFlags::IN, launcher);
    if finished.is_err() {
        let _ = process::kill_process(init, Signal::KILL);
    }
}

fn clean_up_after(
    init: Pid,
    to_init: &Channel,
    layers: Option<Layers>,
    instructions: &Instructions,
    launcher: &Channel,
) {
    // Init says when it is the last process inside. From then on the layers can be tidied, while
    // the kernel is still taking its mounts down.
    let init_is_alone = to_init.receive::<Option<u8>>().is_ok();
    if !init_is_alone {
        wait_for(init);
    }
    if let Some(layers) = layers {
        layers.release(instructions, launcher, || wait_for(init));
    }
    wait_for(init);
}
