//! The sandbox's processes: how to tell them from others, signal them, and end them all.

use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, WaitOptions};

use crate::channel::Recipient;
use crate::error::During;
use crate::helper::parent_of;
use crate::signals::OWN_GROUP;
use crate::sys::send_signal;
use crate::{Error, Stage};

/// To `kill`, this is every other process in the PID namespace.
const EVERYONE: nix::unistd::Pid = nix::unistd::Pid::from_raw(-1);
/// A process's parents can end while they are followed, and the search then starts again.
const MAX_STEPS_UP: usize = 100_000;
/// The wait for killed processes to end.
const PAUSE: Duration = Duration::from_micros(200);
/// After this long, the search for processes goes below the children.
const CHILDREN_ONLY_TIME: Duration = Duration::from_millis(20);
/// Reaping stops after this long, so that the next kill comes.
const MAX_REAPING_TIME: Duration = Duration::from_millis(20);
/// Processes that trace each other can stay half dead for ever. They run no more code by then.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub(super) enum Family {
    /// Every other process in init's PID namespace.
    Namespace,
    /// Every process that descends from this one.
    Descendants,
}

impl Family {
    /// Makes orphans this process's children, so that no process can leave the family.
    pub(super) fn adopt_orphans() -> Result<Self, Error> {
        let action = "keep track of the command's processes in /proc";
        let own = process::getpid();
        process::set_child_subreaper(Some(own)).during(Stage::Proc, action)?;
        // This also shows that /proc numbers processes as this PID namespace does.
        let children = format!("/proc/self/task/{}/children", own.as_raw_pid());
        std::fs::metadata(children).during(Stage::Proc, action)?;
        Ok(Self::Descendants)
    }

    pub(super) fn pass_on(self, command: Pid, signal: i32, recipient: Recipient) {
        let group = match recipient {
            Recipient::Group => process::getpgid(Some(command)).ok(),
            Recipient::Command => None,
        };
        let Some(group) = group else {
            let _ = send_signal(command, signal);
            return;
        };
        // A kill goes to every process, because the command could change its group to dodge it.
        let group = (signal != libc::SIGKILL).then_some(group);
        match self {
            Self::Namespace => {
                let target = match group {
                    None => EVERYONE,
                    // A group is named by its negated number, but -1 means every process.
                    Some(group) if group.is_init() => OWN_GROUP,
                    Some(group) => nix::unistd::Pid::from_raw(-group.as_raw_pid()),
                };
                let _ = kill(target, Signal::try_from(signal).ok());
            }
            Self::Descendants => {
                let _ = signal_descendants(group, signal);
            }
        }
    }

    /// Returns once none is left. The kill is repeated, because a process may have forked just before.
    pub(super) fn end_all(self) {
        match self {
            Self::Namespace => {
                while kill(EVERYONE, Signal::SIGKILL).is_ok() {
                    if process::wait(WaitOptions::empty()).is_err() {
                        return;
                    }
                }
            }
            Self::Descendants => end_descendants(),
        }
    }
}

/// At first only children are killed, because their numbers cannot pass to other processes
/// meanwhile. Their own children then become this process's.
fn end_descendants() {
    let start = Instant::now();
    let mut last_change = start;
    let mut last_killed = Vec::new();
    while last_change.elapsed() < GIVE_UP_AFTER {
        for child in children_of(process::getpid()) {
            let _ = send_signal(child, libc::SIGKILL);
        }
        // A process that traces its parent can keep that from ending, and so never becomes a child.
        if start.elapsed() > CHILDREN_ONLY_TIME {
            let killed = kill_descendants();
            if killed != last_killed || killed.is_empty() {
                last_change = Instant::now();
            }
            last_killed = killed;
        }
        let mut has_reaped = false;
        // Such a process can also make orphans without end.
        let deadline = Instant::now() + MAX_REAPING_TIME;
        while Instant::now() < deadline {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => has_reaped = true,
                Err(Errno::CHILD) => return,
                _ => break,
            }
        }
        if has_reaped {
            last_change = Instant::now();
        } else {
            std::thread::sleep(PAUSE);
        }
    }
}

/// Gives those that it has killed. Each is held open first, so that no other process is hit.
fn kill_descendants() -> Vec<Pid> {
    let mut killed = Vec::new();
    for member in descendants() {
        if let Ok(held) = process::pidfd_open(member, PidfdFlags::empty())
            && is_descendant(member).unwrap_or(false)
            && process::pidfd_send_signal(held, process::Signal::KILL).is_ok()
        {
            killed.push(member);
        }
    }
    killed
}

/// Whether `group` is this process's, or one that a descendant has made or is about to make.
pub(super) fn is_own_group(group: Pid) -> bool {
    let is_in_it = |&member: &Pid| process::getpgid(Some(member)) == Ok(group);
    group == process::getpid()
        || is_descendant(group).unwrap_or(false)
        || descendants().iter().any(is_in_it)
}

/// Signals the descendants in `group`, or all of them. Fails if there is none.
pub(super) fn signal_descendants(group: Option<Pid>, signal: i32) -> io::Result<()> {
    let mut outcome = Err(Errno::SRCH.into());
    for member in descendants() {
        if group.is_none() || process::getpgid(Some(member)).ok() == group {
            outcome = outcome.or(send_signal(member, signal));
        }
    }
    outcome
}

/// A process that starts or changes its parent meanwhile may be missed.
pub(super) fn descendants() -> Vec<Pid> {
    let mut found = children_of(process::getpid());
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children_of(parent));
        next += 1;
    }
    found
}

/// `member` may also be a thread. Fails if there is no such process.
pub(super) fn is_descendant(member: Pid) -> io::Result<bool> {
    let own = process::getpid();
    let mut step = member;
    for _ in 0..MAX_STEPS_UP {
        match parent_of(step) {
            Ok(Some(parent)) if parent == own => return Ok(true),
            Ok(Some(parent)) => step = parent,
            Ok(None) => break,
            Err(_) if step == member => return Err(Errno::SRCH.into()),
            Err(_) => step = member,
        }
    }
    Ok(false)
}

/// A process that has ended has none.
fn children_of(parent: Pid) -> Vec<Pid> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid()));
    let mut children = Vec::new();
    for thread in threads.into_iter().flatten().flatten() {
        let listed = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        let numbers = listed.split_whitespace().flat_map(str::parse);
        children.extend(numbers.filter_map(Pid::from_raw));
    }
    children
}
