//! The life of one confined command: a sandbox, and the proxy that is its only way out.

mod background;
mod caches;
mod discovery;
mod failure;
mod isolation;
mod own_files;
mod package_tally;
mod prepared;
mod protected;
mod publishing;
mod questions;
mod report;
mod snapshot;
mod streams;
mod tally;
mod wiring;

use std::ffi::OsString;
use std::os::fd::OwnedFd;

use anyhow::{Context as _, Result, anyhow};
use outgate_sandbox::{Signals, Stopper, Streams};

pub(crate) use self::discovery::discover_registries;
pub(crate) use self::failure::{SandboxFailure, Timing};
pub(crate) use self::isolation::GIVEN_UP;
use self::prepared::{FailedWhileRunning, Prepared};
pub use self::report::{
    ConnectionGroup, Connections, HeldBack, Packages, Report, Tampering, TamperingKind,
};
pub(crate) use self::snapshot::snapshot_store;
use crate::config::{Compiler, Moment};
use crate::context::Context;
use crate::error::Error;
use crate::registry::Manager;
use crate::settings::Settings;
use crate::{confine, engine};

/// Confines one command.
///
/// The program's `main` must call [`enter_if_helper`](crate::enter_if_helper) first, because the
/// sandbox is built by a second copy of the program.
///
/// By default a session changes nothing about the calling process, so several can run at once on
/// different threads. The command then reads no input and has no terminal, so Ctrl-C does not
/// reach it. Its output goes where the process's goes. It ends when the process does.
///
/// Like `outgate run`, a session reloads its rules for hosts when a policy file changes.
#[derive(Debug)]
#[must_use]
pub struct Session {
    settings: Settings,
    context: Context,
    purpose: Purpose,
    job_control: JobControl,
    streams: Streams,
    stopper: Stopper,
    max_connections: Option<usize>,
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
            streams: Streams::default(),
            stopper: Stopper::default(),
            max_connections: None,
        }
    }

    /// Gives the command `input` as its standard input.
    pub fn input_from(mut self, input: impl Into<OwnedFd>) -> Self {
        self.streams.input = Some(input.into());
        self
    }

    /// Sends the command's standard output to `output`.
    pub fn output_to(mut self, output: impl Into<OwnedFd>) -> Self {
        self.streams.output = Some(output.into());
        self
    }

    /// Sends the command's standard error to `errors`.
    pub fn errors_to(mut self, errors: impl Into<OwnedFd>) -> Self {
        self.streams.errors = Some(errors.into());
        self
    }

    /// Limits the command's connections. Each takes two of this process's descriptors.
    ///
    /// By default they can take a quarter of its descriptors, or nearly all after
    /// [`Session::take_over_process`].
    pub fn max_connections(mut self, limit: usize) -> Self {
        self.max_connections = Some(limit);
        self
    }

    /// A handle with which another thread can end the command, for example after a time limit.
    ///
    /// [`Session::run`] then returns its report as usual.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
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
    /// use something like tokio's `spawn_blocking`.
    pub fn run(
        self,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Report, Error> {
        let command: Vec<_> = command.into_iter().map(Into::into).collect();
        if command.is_empty() {
            return Err(Error(anyhow!("there is no command to run")));
        }
        // The proxy has a runtime of its own, which tokio does not allow inside another.
        if tokio::runtime::Handle::try_current().is_ok() {
            let thread = std::thread::Builder::new().spawn(|| self.report_on(command));
            let outcome = thread.map_err(|error| Error(error.into()))?.join();
            return outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        self.report_on(command)
    }

    /// Builds the sandbox with no command in it, and takes it down again.
    pub(crate) fn rehearse(mut self) -> Result<Report, Error> {
        self.purpose = Purpose::Rehearsal;
        self.report_on(Vec::new())
    }

    fn report_on(self, command: Vec<OsString>) -> Result<Report, Error> {
        let ending = self.run_to_the_end(command).map_err(Error)?;
        match ending.failure {
            Some(failure) => Err(Error(failure)),
            None => Ok(ending.report),
        }
    }

    pub(crate) fn run_to_the_end(mut self, command: Vec<OsString>) -> Result<Ending> {
        let job_control = self.job_control;
        let mut descriptor_limit = None;
        if job_control == JobControl::UntilExit {
            descriptor_limit = engine::raise_descriptor_limit();
        }
        self.enter_project()?;
        isolation::settle(&mut self.settings, &self.context)?;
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
        let snapshot = snapshot::Wanted::by(&self, &command)?;
        let prepared = Prepared::build(self, command, policy, compiler, descriptor_limit)?;
        let snapshot = snapshot.map(|wanted| wanted.take(&prepared.hidden));
        let snapshot = snapshot.transpose()?;

        // Until here a signal ends this process, which matters if a silent mount holds the start up.
        let signals = match job_control {
            JobControl::Off => None,
            JobControl::WhileRunning | JobControl::UntilExit => Some(Signals::hold()?),
        };
        let mut ending = prepared.run(signals.as_ref());
        if let Some(snapshot) = snapshot {
            snapshot.finish(&mut ending.report);
        }
        if job_control == JobControl::UntilExit {
            std::mem::forget(signals);
        }
        Ok(ending)
    }

    fn enter_project(&mut self) -> Result<()> {
        if let Some(project) = &self.settings.project {
            let suspect = confine::likely_projects(&self.context)?;
            confine::reject_symlinks(project, &suspect).context("--project")?;
            self.context = self.context.with_project(project)?;
        }
        Ok(())
    }
}

impl Error {
    /// What happened before a sandbox failed, if its command had been told to start.
    pub fn report(&self) -> Option<&Report> {
        let failed = self.0.downcast_ref::<FailedWhileRunning>()?;
        Some(&failed.0)
    }
}
