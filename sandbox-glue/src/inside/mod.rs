//! The helper process. The keeper makes the namespaces, and their init builds the sandbox.

mod capabilities;
mod capture;
mod command;
mod init;
mod keeper;
mod landlock;
mod layers;
mod mounts;
mod network;
mod seccomp;
mod setup;
mod supervisor;

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::channel::{Channel, Event};
use crate::kernel::HELPER_NAME;
use crate::sys;

const FAILED: i32 = 125;

static CAN_BECOME_HELPER: AtomicBool = AtomicBool::new(false);

/// If this process was started as a sandbox's helper, becomes that and never returns.
///
/// Call it first in `main`, before any thread is started or file is opened.
pub fn enter_if_helper() {
    if std::env::args_os()
        .next()
        .is_none_or(|name| name != HELPER_NAME)
    {
        CAN_BECOME_HELPER.store(true, Ordering::Relaxed);
        return;
    }
    let channel = match take_channel() {
        Ok(channel) => channel,
        Err(error) => {
            eprintln!("outgate: cannot close inherited descriptors: {error}");
            std::process::exit(FAILED)
        }
    };
    if let Err(error) = keeper::run(&channel) {
        let _ = channel.send(&Event::Failed(error));
        std::process::exit(FAILED);
    }
    std::process::exit(0)
}

/// Whether this program calls [`enter_if_helper`] when it starts.
pub(crate) fn can_become_helper() -> bool {
    CAN_BECOME_HELPER.load(Ordering::Relaxed)
}

/// The channel arrives as standard input, and its first message carries the real standard input.
fn take_channel() -> io::Result<Channel> {
    sys::close_inherited_descriptors()?;
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let ((), input) = channel.receive_with()?;
    rustix::stdio::dup2_stdin(input.ok_or(io::ErrorKind::InvalidInput)?)?;
    Ok(channel)
}
