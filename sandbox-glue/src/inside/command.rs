//! The last steps, in the command's own process: Landlock, seccomp, exec.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use landlock::{RulesetCreated, RulesetStatus};
use nix::sys::signal::{SigSet, Signal};
use rustix::process::{self, Resource, Rlimit};
use rustix::thread::CapabilitySet;

use super::supervisor::Supervisor;
use super::{capabilities, seccomp};
use crate::channel::Attachment;
use crate::error::During;
use crate::plan::Instructions;
use crate::{Error, Stage, sys};

/// The statuses that a shell gives for a command that never started.
const NOT_FOUND: i32 = 127;
const CANNOT_RUN: i32 = 126;

/// The command, with what it takes on once init has forked it.
pub(super) struct PreparedCommand<'a> {
    pub(super) instructions: &'a Instructions,
    pub(super) ruleset: Option<RulesetCreated>,
    /// Its private terminal, if it has one.
    pub(super) terminal: Option<OwnedFd>,
}

impl PreparedCommand<'_> {
    /// Confines this process and runs the command in it. It returns only if a step fails.
    pub(super) fn exec(
        self,
        attachment: Attachment,
        supervisor: Option<&Supervisor>,
    ) -> Result<Infallible, Error> {
        let instructions = self.instructions;
        if let Some(terminal) = self.terminal {
            take_terminal(&terminal).during(Stage::Launch, "take the terminal")?;
        } else if attachment == Attachment::Detached {
            process::setsid().during(Stage::Launch, "leave the terminal")?;
        }
        // In `$(...)` a shell leaves this signal ignored. Reading the terminal would then fail, where it
        // should stop the command until the launcher has lent it the foreground.
        if attachment == Attachment::ForegroundJob {
            sys::restore_default_action(Signal::SIGTTIN)
                .during(Stage::Launch, "prepare job control")?;
        }
        let limit = Rlimit {
            current: instructions.descriptor_limit,
            ..process::getrlimit(Resource::Nofile)
        };
        process::setrlimit(Resource::Nofile, limit)
            .during(Stage::Launch, "restore the descriptor limit")?;
        if let Some(ruleset) = self.ruleset {
            apply_landlock(ruleset).during(Stage::Landlock, "apply Landlock")?;
        }
        let none = CapabilitySet::empty();
        capabilities::set(none, none).during(Stage::Seccomp, "drop capabilities")?;
        seccomp::apply(instructions, supervisor)?;
        SigSet::empty()
            .thread_set_mask()
            .during(Stage::Launch, "let signals through")?;

        let Some((program, arguments)) = instructions.command.split_first() else {
            std::process::exit(0)
        };
        let error = Command::new(program)
            .args(arguments)
            .env_clear()
            .envs(instructions.environment.iter().cloned())
            .exec();
        eprintln!("outgate: cannot run {program:?}: {error}");
        std::process::exit(match error.kind() {
            io::ErrorKind::NotFound => NOT_FOUND,
            _ => CANNOT_RUN,
        })
    }
}

/// The command needs a process group of its own. The kernel will not stop init's group on Ctrl-Z,
/// because that group's parent is in another session.
fn take_terminal(terminal: &OwnedFd) -> rustix::io::Result<()> {
    process::setpgid(None, None)?;
    rustix::termios::tcsetpgrp(terminal, process::getpid())
}

fn apply_landlock(ruleset: RulesetCreated) -> io::Result<()> {
    let status = ruleset.restrict_self().map_err(io::Error::other)?;
    if status.ruleset != RulesetStatus::FullyEnforced {
        return Err(io::Error::other(
            "the kernel enforces only part of the rules",
        ));
    }
    Ok(())
}
