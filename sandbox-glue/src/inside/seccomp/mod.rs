//! The command's seccomp filters: one refuses calls, and one holds calls for the supervisor.

mod cases;
mod refusals;
mod supervised;

use std::io;
use std::os::fd::AsFd;

use super::supervisor::Supervisor;
use crate::error::During;
use crate::plan::Instructions;
use crate::sys::notify;
use crate::{Error, Stage};

pub(super) fn apply(
    instructions: &Instructions,
    supervisor: Option<&Supervisor>,
) -> Result<(), Error> {
    if let Some(supervisor) = supervisor {
        notify::load_with_listener(&supervised::filter(instructions))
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
