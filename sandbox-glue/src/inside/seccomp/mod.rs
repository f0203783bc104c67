//! The command's seccomp filters: one refuses calls, and one holds calls for the supervisor.

mod cases;
mod refusals;
mod supervised;
mod watched;

use std::io;
use std::os::fd::AsFd;

use seccompiler::BpfProgram;

use super::supervisor::Supervisor;
use crate::error::During;
use crate::kernel::SocketGuard;
use crate::plan::Instructions;
use crate::sys::notify;
use crate::{Error, Stage};

pub(super) fn apply(
    instructions: &Instructions,
    supervisor: Option<&Supervisor>,
) -> Result<(), Error> {
    if let Some(supervisor) = supervisor {
        notify::load_with_listener(&holding_filter(instructions))
            .and_then(|listener| supervisor.hand_over(listener.as_fd()))
            .during(Stage::Seccomp, "put the command under its supervisor")?;
    }
    let filter = refusals::filter(instructions)
        .map_err(io::Error::other)
        .during(Stage::Seccomp, "build the seccomp filter")?;
    seccompiler::apply_filter(&filter)
        .map_err(io::Error::other)
        .during(Stage::Seccomp, "load the seccomp filter")
}

/// A process can have only one filter that holds calls, so watching shares the supervisor's.
fn holding_filter(instructions: &Instructions) -> BpfProgram {
    if instructions.watch.is_none() {
        return supervised::filter(instructions);
    }
    match instructions.socket_guard() {
        SocketGuard::Landlock => watched::cases().or_else_allow(),
        _ => watched::cases().followed_by(supervised::filter(instructions)),
    }
}
