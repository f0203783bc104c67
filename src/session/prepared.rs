//! Builds a session's sandbox and proxy, runs its command, and takes both down again.

use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use outgate_matcher::Policy;
use outgate_proxy::{Proxy, Record};
use outgate_sandbox::{CheckedPlan, Machine, PrivateTerminal, Sandbox, Signals};

use super::discovery::Watchdog;
use super::protected::{ProtectedPaths, is_in_writable_folder};
use super::questions::Questions;
use super::streams::Copiers;
use super::tally::Tally;
use super::wiring::{PublishedListeners, Wiring};
use super::{Ending, JobControl, Purpose, Report, Session};
use crate::config::Compiler;
use crate::confine::{self, Confinement};
use crate::context::Context;
use crate::output::Log;
use crate::reload::{Reloader, Trigger};
use crate::settings::Settings;
use crate::{engine, threads};

/// The status in the report of a session whose sandbox failed.
const FAILED: u8 = 125;

/// A sandbox that is built and served, and whose command has yet to start.
pub(super) struct Prepared {
    sandbox: Sandbox,
    /// Fields are dropped in order, and these threads end only after the sandbox.
    _copiers: Copiers,
    wiring: Wiring,
    reload: Trigger,
    terminal: Option<Arc<PrivateTerminal>>,
    log: Option<OpenLog>,
    tally: Arc<Tally>,
    protected: ProtectedPaths,
}

/// Finishes the log when it is dropped, however the session ends.
struct OpenLog(Arc<Log>);

/// The context of a failure after which the command may have run.
#[derive(Debug)]
pub(super) struct FailedWhileRunning(pub(super) Report);

/// A sandbox's failure, with the likely cause on this machine and the fix.
#[derive(Debug)]
pub(crate) struct SandboxFailure {
    pub(crate) error: outgate_sandbox::Error,
    pub(crate) advice: Option<String>,
    pub(crate) timing: Timing,
}

/// When a failure was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    /// Nothing had been tried yet.
    WhilePlanning,
    /// Every earlier stage had succeeded.
    WhileBuilding,
}

impl Prepared {
    /// `descriptor_limit` is the limit that this process had, if it has raised its own.
    pub(super) fn build(
        session: Session,
        command: Vec<OsString>,
        policy: Policy,
        compiler: Compiler,
        descriptor_limit: Option<u64>,
    ) -> Result<Self> {
        let Session {
            settings,
            context,
            purpose,
            job_control,
            streams,
            stopper,
            max_connections,
        } = session;
        let log = open_log(&settings, &context)?;
        let published = PublishedListeners::bind(&settings.publish)?;
        let mut questions = Questions::open(&settings, &context, job_control)?;
        let terminal = questions.commands_terminal();

        // The helper makes its namespaces while the plan is worked out.
        let mut copiers = Copiers::default();
        let mut sandbox =
            Sandbox::begin_with(&copiers.complete(streams, job_control)?, terminal.clone())?;
        let is_trial = matches!(purpose, Purpose::Trial(_));
        let watchdog = is_trial.then(|| Watchdog::new(stopper.clone()));
        sandbox.obey(stopper);
        let mut confinement = match purpose {
            Purpose::Trial(manager) => Confinement::for_trial(manager, &settings, &context)?,
            _ => Confinement::for_command(&command, &settings, &policy, &context)?,
        };
        confinement.rules.descriptor_limit = descriptor_limit;
        let log_file = log.as_ref().map(|log| log.0.path.as_path());
        for file in [log_file, questions.program()].into_iter().flatten() {
            confinement.protect(file);
        }
        let plan = CheckedPlan::new(command, confinement.rules, context.kernel())
            .map_err(|error| SandboxFailure::new(error, Timing::WhilePlanning))?;
        let protected = ProtectedPaths::note(plan.view(), &confinement.quarantined, log_file);

        let tally = Arc::new(Tally::default());
        let mut builder = engine::builder(policy, &settings, &context, &[])?
            .audit(audit_to(log.as_ref(), tally.clone(), watchdog))
            .credentials(confinement.credentials);
        if let Some(limit) = max_connections {
            builder = builder.max_connections(limit);
        } else if job_control == JobControl::Off {
            builder = builder.max_connections(engine::max_connections_as_a_guest());
        }
        if let Some(authority) = confinement.authority {
            builder = builder.authority(authority);
        }
        for roots in confinement.roots {
            builder = builder.roots_for(roots.hosts, &roots.pem);
        }
        questions.avoid_writable_folders(plan.view());
        let proxy = questions.attach_to(builder).build();

        // The threads start while the kernel builds the sandbox.
        let view = plan.view().clone();
        let reloader = Reloader::new(settings, compiler, context.clone())
            .distrusting(move |file| is_in_writable_folder(&view, file));
        let start_threads = || start_threads(&context, reloader, &proxy);
        let (listeners, started) = sandbox
            .apply(&plan, start_threads)
            .map_err(|error| SandboxFailure::new(error, Timing::WhileBuilding))?;
        let (runtime, reload) = started?;
        if matches!(purpose, Purpose::Command) {
            for notice in sandbox.notices() {
                tracing::warn!("{notice}");
            }
        }
        let wiring = Wiring::start(runtime, proxy, listeners, &confinement.forwards, published)?;
        Ok(Self {
            sandbox,
            _copiers: copiers,
            wiring,
            reload,
            terminal,
            log,
            tally,
            protected,
        })
    }

    /// Runs the command to its end. With `signals`, this process does job control for it.
    pub(super) fn run(mut self, signals: Option<&Signals>) -> Ending {
        let outcome = match signals {
            Some(signals) => self.sandbox.run(signals, || self.reload.pull()),
            None => self.sandbox.run_detached(),
        };
        self.wiring.finish();
        if let Some(terminal) = &self.terminal {
            terminal.restore();
        }
        drop(self.log);

        let mut report = self.tally.report();
        report.notices = self.sandbox.notices().to_vec();
        report.tampering = self.protected.check();
        report.status = *outcome.as_ref().unwrap_or(&FAILED);
        let failure = outcome.err().map(|error| {
            let failure = SandboxFailure::new(error, Timing::WhileBuilding);
            anyhow::Error::new(failure).context(FailedWhileRunning(report.clone()))
        });
        Ending { report, failure }
    }
}

fn open_log(settings: &Settings, context: &Context) -> Result<Option<OpenLog>> {
    let Some(path) = &settings.log else {
        return Ok(None);
    };
    reject_planted_log(path, settings, context).context("--log")?;
    Ok(Some(OpenLog(Log::open(path)?)))
}

fn reject_planted_log(path: &Path, settings: &Settings, context: &Context) -> Result<()> {
    let writable = confine::writable_roots(settings, context)?;
    confine::reject_symlinks(&std::path::absolute(path)?, &writable)?;
    Ok(())
}

fn audit_to(
    log: Option<&OpenLog>,
    tally: Arc<Tally>,
    watchdog: Option<Watchdog>,
) -> impl Fn(&Record) + use<> {
    let log = log.map(|log| log.0.clone());
    move |record| {
        if let Some(log) = &log {
            log.record(record);
        }
        tally.record(record);
        if let Some(watchdog) = &watchdog {
            watchdog.record(record);
        }
    }
}

fn start_threads(
    context: &Context,
    reloader: Reloader,
    proxy: &Proxy,
) -> Result<(tokio::runtime::Runtime, Trigger)> {
    let runtime = threads::without_signals(|| engine::runtime(context))?;
    let trigger = threads::without_signals(|| reloader.start(proxy.clone(), |_| ()))?;
    Ok((runtime, trigger))
}

impl Drop for OpenLog {
    fn drop(&mut self) {
        self.0.finish();
    }
}

impl fmt::Display for FailedWhileRunning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the sandbox failed")
    }
}

impl SandboxFailure {
    fn new(error: outgate_sandbox::Error, timing: Timing) -> Self {
        Self {
            advice: Machine::inspect().advice(&error),
            error,
            timing,
        }
    }
}

impl fmt::Display for SandboxFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.advice {
            Some(advice) => write!(f, "{}\n{advice}", self.error),
            None => self.error.fmt(f),
        }
    }
}

impl std::error::Error for SandboxFailure {}
