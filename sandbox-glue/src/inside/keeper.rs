//! The keeper: makes the namespaces, forks their init, sets up their network, and tidies up after.

use std::mem::ManuallyDrop;
use std::{fs, io};

use netlink_socket2::NetlinkSocket;
use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Gid, Pid, Resource, Rlimit, Signal, Uid, WaitOptions};
use rustix::thread::UnshareFlags;

use super::layers::Layers;
use super::{cgroups, network, setup};
use crate::channel::Channel;
use crate::error::During;
use crate::plan::Instructions;
use crate::{Error, Level, Stage, sys};

const NAMESPACES: UnshareFlags = UnshareFlags::NEWUSER
    .union(UnshareFlags::NEWNET)
    .union(UnshareFlags::NEWPID)
    .union(UnshareFlags::NEWIPC)
    .union(UnshareFlags::NEWUTS);

/// Returns in the keeper and in init, each when its work is done.
pub(super) fn run(launcher: &Channel) -> Result<(), Error> {
    hold_signals_back()?;

    // The namespaces are made while the launcher is still planning. A failure is reported only
    // after the plan has been read, because the launcher does not listen before that.
    let user = process::geteuid();
    let group = process::getegid();
    let entered = sys::unshare(NAMESPACES).map(|()| map_ids(user, group));
    let (instructions, terminal) = launcher
        .receive_with::<Instructions>()
        .during(Stage::Launch, "read the plan")?;
    // Freeing the plan would delay the end of both processes, by copying the pages that they share.
    let mut instructions = ManuallyDrop::new(instructions);
    if instructions.level == Level::Landlock {
        return Err(wrong_level());
    }
    let mapped = entered.during(Stage::Namespaces, "make the namespaces")?;
    // Mapping root takes a capability that an enclosing sandbox has dropped. Unmapped, the command
    // sees itself as `nobody`, and has the same access to files.
    let may_stay_unmapped = instructions.kernel.is_nested() && user.is_root();
    if !may_stay_unmapped {
        mapped.during(Stage::Namespaces, "map the user into the namespace")?;
    }

    if instructions.level == Level::Namespaces {
        cgroups::keep_out_of_reach().during(Stage::Namespaces, "forbid cgroup namespaces")?;
    }

    raise_descriptor_limit(&mut instructions);
    let layers = Layers::claim(&instructions, launcher);
    let (to_init, to_keeper) = Channel::pair().during(Stage::Launch, "make a socket pair")?;
    let forked = sys::fork().during(Stage::Namespaces, "start the sandbox's init")?;
    let Some(init) = forked else {
        drop(to_init);
        // Init shares the layers' locks, so that they hold even if the keeper is killed.
        let layers = layers.as_ref();
        return setup::run(&instructions, launcher, &to_keeper, layers, terminal);
    };
    drop(to_keeper);

    // The two share a network namespace, so the keeper sets that up while init makes the mounts.
    let mut netlink = NetlinkSocket::new();
    let network_outcome = network::set_up(&mut netlink, &instructions.network, launcher);
    // Init cannot see the number that it has outside, and the launcher needs that for job control.
    let _ = to_init.send(&network_outcome.map(|()| init.as_raw_pid()));
    drop(netlink);

    end_init_if_abandoned(init, &to_init, launcher);
    clean_up_after(init, &to_init, layers, &instructions, launcher);
    Ok(())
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

/// Some mounts take a descriptor until they are all made, and a supervisor holds sockets. The
/// command gets the limit as it was.
pub(super) fn raise_descriptor_limit(instructions: &mut Instructions) {
    let limit = process::getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    let _ = process::setrlimit(Resource::Nofile, raised);
    instructions.descriptor_limit = instructions.descriptor_limit.or(limit.current);
}

/// Waits until init has finished, or the launcher has gone. Init notices that itself once the command
/// runs, but not while a mount that does not answer holds it up.
fn end_init_if_abandoned(init: Pid, to_init: &Channel, launcher: &Channel) {
    let mut watched = [
        PollFd::new(to_init, PollFlags::IN),
        PollFd::new(launcher, PollFlags::RDHUP),
    ];
    let _ = rustix::io::retry_on_intr(|| poll(&mut watched, None));
    if watched[0].revents().is_empty() {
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
    // Init is the keeper's only child, so waiting for it again returns at once.
    let wait_for_init = || {
        let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(init), WaitOptions::empty()));
    };
    // Init says when it is the last process inside. From then on the layers can be tidied, while
    // the kernel is still taking its mounts down.
    let init_is_alone = to_init.receive::<Option<u8>>().is_ok();
    if !init_is_alone {
        wait_for_init();
    }
    if let Some(layers) = layers {
        layers.release(instructions, launcher, wait_for_init);
    }
    wait_for_init();
}
