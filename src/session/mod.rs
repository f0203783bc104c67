//! The life of one confined command: a sandbox, and the proxy that is its only way out.

mod discovery;
mod protected;
mod questions;
mod report;
mod running;
mod tally;
mod wiring;

use std::ffi::OsString;
use std::os::fd::OwnedFd;

use anyhow::Result;
use outgate_sandbox::Signals;

pub(crate) use self::discovery::discover_registries;
pub use self::report::{ConnectionGroup, Connections, Report, Tampering, TamperingKind};
use self::running::Running;
pub(crate) use self::running::{SandboxFailure, Timing};
use crate::config::{Compiler, Moment};
use crate::context::Context;
use crate::engine;
use crate::error::Error;
use crate::registry::Manager;
use crate::settings::Settings;

/// Confines one command.
///
/// The program's `main` must call [`enter_if_helper`](crate::enter_if_helper) first, because the
/// sandbox is built by a second copy of the program.
///
/// By default a session changes nothing about the calling process, so several can run at once on
/// different threads. The command shares the process's standard streams, and has no controlling
/// terminal. It ends when the process does.
#[derive(Debug)]
#[must_use]
pub struct Session {
    settings: Settings,
    context: Context,
    purpose: Purpose,
    job_control: JobControl,
    output: Option<OwnedFd>,
}

/// What a session is for.
#[derive(Clone, Copy, Debug)]
enum Purpose {
    /// An untrusted command in the project.
    Command,
    /// The same sandbox with no command in it, to see whether it can be built.
    Rehearsal,
    /// The user's own package manager, while discovery asks it for its hosts.
    Trial(&'static Manager),
}

/// Whether a session passes the process's signals and terminal on to its command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JobControl {
    Off,
    /// The process gets its signals back when the command ends.
    WhileRunning,
    /// The signals stay held back afterwards. One that is still waiting was meant for the command,
    /// and must not replace its status.
    UntilExit,
}

/// How a session ended, once its command had been told to start.
pub(crate) struct Ending {
    pub(crate) report: Report,
    /// Set if the sandbox failed. The command may have run before that, so the report still counts.
    pub(crate) failure: Option<anyhow::Error>,
}

impl Session {
    /// Prepares a session. Nothing starts until [`Session::run`].
    pub fn new(settings: Settings, context: Context) -> Self {
        Self {
            settings,
            context,
            purpose: Purpose::Command,
            job_control: JobControl::Off,
            output: None,
        }
    }

    /// Gives the command no input, and sends both of its output streams to `output`.
    pub fn output_to(mut self, output: impl Into<OwnedFd>) -> Self {
        self.output = Some(output.into());
        self
    }

    /// Makes the calling process stand in for the command, as `outgate run` does.
    ///
    /// The process passes its signals on, lends its terminal, stops when the command stops, and can
    /// ask about unlisted hosts. Its limit on descriptors is raised. Both that and its signal mask
    /// stay changed, so exit soon after the session. Run it before starting any thread.
    pub fn take_over_process(mut self) -> Self {
        self.job_control = JobControl::UntilExit;
        self
    }

    /// Runs `command`, which is a program and its arguments, and waits for it to end.
    ///
    /// A command that fails is no error: its status is in the report. This blocks, so in async code
    /// give it a thread of its own.
    pub fn run(
        self,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Report, Error> {
        let command = command.into_iter().map(Into::into).collect();
        let ending = self.run_to_the_end(command).map_err(Error)?;
        match ending.failure {
            Some(failure) => Err(Error(failure)),
            None => Ok(ending.report),
        }
    }

    /// Builds the sandbox with no command in it, and takes it down again.
    pub(crate) fn rehearse(mut self) -> Result<Report, Error> {
        self.purpose = Purpose::Rehearsal;
        self.run(Vec::<OsString>::new())
    }

    pub(crate) fn run_to_the_end(mut self, command: Vec<OsString>) -> Result<Ending> {
        let job_control = self.job_control;
        let mut descriptor_limit = None;
        if job_control == JobControl::UntilExit {
            descriptor_limit = engine::raise_descriptor_limit();
        }
        if matches!(self.purpose, Purpose::Command) {
            discover_registries(&mut self.settings, &self.context, job_control)?;
        }
        let mut compiler = Compiler::default();
        let policy = match self.purpose {
            Purpose::Command => {
                compiler.compile_and_warn(&self.settings, &self.context, Moment::Start)?
            }
            _ => compiler.compile(&self.settings, &self.context, Moment::Start)?,
        };
        let running = Running::start(self, command, policy, compiler, descriptor_limit)?;

        // Until here a signal ends this process, which matters if a silent mount holds the start up.
        let signals = match job_control {
            JobControl::Off => None,
            JobControl::WhileRunning | JobControl::UntilExit => Some(Signals::hold()?),
        };
        let ending = running.wait(signals.as_ref());
        if job_control == JobControl::UntilExit {
            std::mem::forget(signals);
        }
        Ok(ending)
    }
}
