//! The helper: the keeper makes the namespaces, and their init builds the sandbox step by step.

mod capture;
mod confine;
mod init;
mod landlock;
mod layers;
mod mounts;
mod nested;
mod network;

use std::fs;
use std::os::fd::{AsFd, OwnedFd};

use netlink_socket2::NetlinkSocket;
use nix::sys::signal::SigSet;
use rustix::fs::FileType;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit, WaitOptions};
use rustix::thread::UnshareFlags;

use self::layers::Slot;
use crate::channel::{Channel, Purpose, Report};
use crate::diagnosis::During;
use crate::{Error, Plan, Stage, sys};

pub(crate) const HELPER_NAME: &str = "outgate-init";
const FAILED: i32 = 125;

/// If this process was started as a sandbox's helper, becomes that and never returns. Call it first
/// in `main`, before any thread is started or file is opened.
pub fn enter_if_helper() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_none_or(|name| name != HELPER_NAME) {
        return;
    }
    let descriptor = arguments
        .next()
        .and_then(|number| number.to_str()?.parse().ok())
        .unwrap_or(-1);
    let channel = Channel::from(sys::keep_only(descriptor).unwrap_or_else(|error| {
        eprintln!("outgate: cannot close inherited descriptors: {error}");
        std::process::exit(FAILED)
    }));
    if let Err(error) = keep(&channel) {
        let _ = channel.send(&Report::Failed(error));
        std::process::exit(FAILED);
    }
    std::process::exit(0)
}

/// Returns in the keeper and in init, each when its work is done.
fn keep(channel: &Channel) -> Result<(), Error> {
    SigSet::all()
        .thread_block()
        .during(Stage::Launch, "hold signals back")?;
    let entered = enter_namespaces();
    let (plan, terminal): (Plan, _) = channel.receive().during(Stage::Launch, "read the plan")?;
    // Each mount takes a descriptor for a moment.
    let limit = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    );
    let plan = Plan {
        descriptor_limit: plan.descriptor_limit.or(limit.current),
        ..plan
    };
    let (was_root, mapped) = entered?;
    // Mapping root takes a capability that an enclosing sandbox has dropped. Unmapped, the command
    // sees itself as `nobody` and has the same access to files.
    if !(plan.nested && was_root) {
        mapped.during(Stage::Namespaces, "map the user into the namespace")?;
    }
    let slot = plan
        .layer_store
        .as_deref()
        .map(Slot::claim)
        .transpose()
        .unwrap_or_else(|error| {
            let _ = channel.send(&Report::Notice(format!(
                "cache writes will not be kept: {error}"
            )));
            None
        });
    let (for_init, from_keeper) = Channel::pair().during(Stage::Launch, "make a socket pair")?;
    let Some(init) = sys::fork().during(Stage::Namespaces, "start the sandbox's init")? else {
        drop(for_init);
        // The lock and the clean-up are the keeper's.
        return build(
            &plan,
            channel,
            slot.map(Slot::into_path).as_deref(),
            from_keeper,
            terminal,
        );
    };
    // The two share a network namespace, so the keeper sets that up while init makes the mounts.
    drop(from_keeper);
    let mut netlink = NetlinkSocket::new();
    let _ = for_init
        .send(&network::set_up(&mut netlink, &plan.network, channel).map(|()| init.as_raw_pid()));
    drop(netlink);
    // Once init says that it is alone, the layers can be tidied while the kernel takes its mounts down.
    if for_init.receive::<()>().is_err() {
        let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(init), WaitOptions::empty()));
    }
    slot.inspect(Slot::tidy);
    Ok(())
}

/// The user keeps their own ids inside. Returns whether that is root, and how the mapping went.
fn enter_namespaces() -> Result<(bool, std::io::Result<()>), Error> {
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    let others =
        UnshareFlags::NEWNET | UnshareFlags::NEWPID | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
    sys::unshare(UnshareFlags::NEWUSER | others)
        .during(Stage::Namespaces, "make the namespaces")?;
    let mapped = fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")));
    Ok((user == 0, mapped))
}

fn build(
    plan: &Plan,
    channel: &Channel,
    layers: Option<&std::path::Path>,
    keeper: Channel,
    terminal: Option<OwnedFd>,
) -> Result<(), Error> {
    // Any path under an inherited folder would lead back into the machine's own mounts.
    for stream in [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ] {
        if rustix::fs::fstat(stream)
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
        {
            return Err(Error::new(
                Stage::Launch,
                "pass the standard streams in",
                "one of them is a folder",
            ));
        }
    }
    match &terminal {
        Some(terminal) => process::setsid().and_then(|_| process::ioctl_tiocsctty(terminal)),
        None => process::setpgid(None, None),
    }
    .during(Stage::Launch, "make a process group")?;
    let files = || {
        if plan.nested {
            nested::check(&plan.view)
        } else {
            mounts::apply(&plan.view, layers, channel)
        }?;
        process::chdir(&plan.directory)
            .during(Stage::Files, format_args!("enter {:?}", plan.directory))?;
        landlock::ruleset(plan)
    };
    let ruleset = files();
    let (group, _): (Result<i32, Error>, _) = keeper
        .receive()
        .during(Stage::Launch, "hear from the keeper")?;
    let (group, ruleset) = (group?, ruleset?);
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .during(Stage::Seccomp, "close init to tracing")?;
    confine::drop_capabilities()?;

    let (sockets, theirs) = Channel::pair().during(Stage::Launch, "make a socket pair")?;
    let ready = channel.send_with(&Report::Socket(Purpose::Sockets), Some(theirs.as_fd()));
    drop(theirs);
    ready
        .and_then(|()| channel.send(&Report::Ready { group }))
        .during(Stage::Launch, "reach the launcher")?;
    init::run(channel, &keeper, sockets, || {
        confine::exec(plan, ruleset, terminal)
    })
}
