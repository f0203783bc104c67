//! The helper's processes. The keeper makes the namespaces, and their init builds the sandbox.
//!
//! To follow a run, read these modules in order:
//!
//! 1. `keeper`, or `keeper_without_namespaces` at the `landlock` level, forks init and gives it the plan.
//! 2. `setup` applies the plan in init.
//! 3. `init` forks the command and waits for it. Its threads are the `supervisor`, if there is one.
//! 4. `command` takes on Landlock and seccomp, and runs the program.

mod capabilities;
mod capture;
mod cgroups;
mod command;
mod family;
mod handover;
mod init;
mod keeper;
mod keeper_without_namespaces;
mod landlock;
mod layers;
mod mirror;
mod mounts;
mod network;
mod saved;
mod seccomp;
mod setup;
mod supervisor;

use std::io;
use std::os::fd::AsFd;

use crate::caches::upkeep;
use crate::channel::{Channel, Event};
use crate::helper::{self, HELPER_NAME};
use crate::{Error, Level, sys};

/// The status of a helper that has failed.
const FAILED: i32 = 125;

/// If this process was started as a sandbox's helper, becomes that and never returns.
///
/// Call it first in `main`, before any thread is started or file is opened.
pub fn enter_if_helper() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_none_or(|name| name != HELPER_NAME) {
        helper::note_that_it_can_become_helper();
        return;
    }
    let role = arguments.next().unwrap_or_default();
    if role == upkeep::ROLE {
        let outcome = upkeep::run_in_background(&arguments.collect::<Vec<_>>());
        std::process::exit(outcome.map_or(FAILED, |()| 0));
    }
    let channel = match take_channel() {
        Ok(channel) => channel,
        Err(error) => {
            eprintln!("outgate: cannot close inherited descriptors: {error}");
            std::process::exit(FAILED)
        }
    };
    let outcome = match Level::from_word(&role) {
        Some(Level::Landlock) => keeper_without_namespaces::run(&channel),
        _ => keeper::run(&channel),
    };
    exit_after(outcome, &channel)
}

fn exit_after(outcome: Result<(), Error>, launcher: &Channel) -> ! {
    if let Err(error) = outcome {
        let _ = launcher.send(&Event::Failed(error));
        std::process::exit(FAILED);
    }
    std::process::exit(0)
}

/// The channel arrives as standard input, and its first message carries the real standard input.
fn take_channel() -> io::Result<Channel> {
    sys::close_inherited_descriptors()?;
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let ((), input) = channel.receive_with()?;
    rustix::stdio::dup2_stdin(input.ok_or(io::ErrorKind::InvalidInput)?)?;
    Ok(channel)
}
