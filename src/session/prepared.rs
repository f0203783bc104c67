//! Builds a session's sandbox and proxy, runs its command, and takes both down again.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use outgate_matcher::Policy;
use outgate_proxy::{Proxy, Record};
use outgate_sandbox::{CheckedPlan, PrivateTerminal, Sandbox, Servers, Signals};

use super::background::Background;
use super::caches::CacheUpkeep;
use super::discovery::Watchdog;
use super::failure::{Platform, Timing};
use super::own_files::OwnFiles;
use super::protected::{ProtectedPaths, is_in_writable_folder, tampering_from};
use super::publishing::{Publishing, Unpublished};
use super::questions::Questions;
use super::streams::Copiers;
use super::tally::Tally;
use super::wiring::Wiring;
use super::{Ending, JobControl, Purpose, Report, Session};
use crate::agents::{self, LoginKeeper};
use crate::config::Compiler;
use crate::confine::{self, Confinement};
use crate::context::Context;
use crate::explain::{Explainer, HookCheck, Scene};
use crate::output::Log;
use crate::reload::{Reloader, Trigger};
use crate::settings::{Isolation, Settings};
use crate::status::OWN_FAILURE;
use crate::{engine, threads};

/// A sandbox that is built and served, and whose command has yet to start.
pub(super) struct Prepared {
    sandbox: Sandbox,
    /// Fields are dropped in order, and these threads end only after the sandbox.
    _copiers: Copiers,
    wiring: Wiring,
    unpublished: Unpublished,
    reload: Trigger,
    terminal: Option<Arc<PrivateTerminal>>,
    log: Option<OpenLog>,
    logins: Option<LoginKeeper>,
    tally: Arc<Tally>,
    protected: ProtectedPaths,
    caches: CacheUpkeep,
    explainer: Option<Explainer>,
    hooks: Option<HookCheck>,
    platform: Platform,
    /// The paths that the command cannot read, if a snapshot needs to know them.
    pub(super) hidden: Vec<PathBuf>,
}

/// Finishes the log when it is dropped, however the session ends.
struct OpenLog(Arc<Log>);

/// The context of a failure after which the command may have run.
#[derive(Debug)]
pub(super) struct FailedWhileRunning(pub(super) Report);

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
        let platform = Platform {
            level: settings.level(),
            kernel: context.kernel(),
        };
        let log = open_log(&settings, &context)?;
        let publishing = Publishing::prepare(&settings)?;
        let mut questions = Questions::open(&settings, &context, job_control)?;
        let terminal = questions.commands_terminal();

        // The helper makes its namespaces while the plan is worked out.
        let mut copiers = Copiers::default();
        let streams = copiers.complete(streams, job_control)?;
        let mut sandbox = Sandbox::begin_at(platform.level.into(), &streams, terminal.clone())?;
        drop(streams);
        let is_trial = matches!(purpose, Purpose::Trial(_));
        let watchdog = is_trial.then(|| Watchdog::new(stopper.clone()));
        sandbox.obey(stopper);
        let mut confinement = match purpose {
            Purpose::Trial(manager) => Confinement::for_trial(manager, &settings, &context)?,
            _ => Confinement::for_command(&command, &settings, &policy, &context)?,
        };
        confinement.rules.descriptor_limit = descriptor_limit;
        add_package_rules(&compiler, &settings, &context, &mut confinement);
        let logins = agents::prepare(&settings, &context, &mut confinement.rules)?;
        let expected_ports = expected_ports(&confinement, &settings);
        let log_file = log.as_ref().map(|log| log.0.path.as_path());
        let own_files = OwnFiles {
            log: log_file,
            ask_program: questions.program(),
        };
        own_files.protect(&settings, &mut confinement);
        let hooks = HookCheck::prepare(&command, &settings, &context);
        let (plan, scene) = make_plan(command, &mut confinement, platform, &settings, &context)?;
        let mut protected = ProtectedPaths::note(plan.view(), &confinement.quarantined, log_file)
            .with_agents_settings(&agents::projects_settings(&settings, &context)?);
        if settings.has_no_namespaces() {
            own_files.check_without_mounts(&plan)?;
            protected = protected.only_absent();
        }

        let tally = Arc::new(Tally::new(&settings));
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

        let caches = CacheUpkeep::new(&settings, &context);
        let hidden = super::snapshot::hidden_paths(&settings, plan.view());

        // The reloader must open its files before they are mounted over, or it could take a
        // replacement for the file that a mount protects.
        let reloader = reloader(settings, compiler, &context, &plan);
        // The threads start while the kernel builds the sandbox.
        let start_threads = || start_threads(&context, reloader, &proxy);
        let (mut listeners, started) = sandbox
            .apply(&plan, start_threads)
            .map_err(|error| platform.failure(error, Timing::WhileBuilding))?;
        let (background, reload) = started?;
        if matches!(purpose, Purpose::Command) {
            for notice in sandbox.notices() {
                tracing::warn!("{notice}");
            }
        }
        let explainer = scene.map(|scene| Explainer::start(scene, listeners.attempts.take()));
        let servers = sandbox.servers();
        let forwards = &confinement.forwards;
        let wiring = Wiring::start(background, proxy, listeners, forwards, publishing, servers)?;
        let unpublished = watch_servers(&wiring, servers, platform.level, expected_ports);
        Ok(Self {
            sandbox,
            _copiers: copiers,
            wiring,
            unpublished,
            reload,
            terminal,
            log,
            logins,
            tally,
            protected,
            caches,
            explainer: explainer.transpose()?,
            hooks,
            platform,
            hidden,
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
        drop(self.logins);

        let mut report = self.tally.report(*outcome.as_ref().unwrap_or(&OWN_FAILURE));
        report.notices = self.sandbox.notices().to_vec();
        report.isolation = self.platform.level;
        let restorations = self.sandbox.restorations().iter();
        report.tampering = restorations.map(tampering_from).collect();
        report.tampering.extend(self.protected.check());
        self.caches.finish(&mut self.sandbox, &mut report);
        if let Some(explainer) = self.explainer {
            report.refused = explainer.finish();
        }
        if let Some(hooks) = &self.hooks {
            let hint = hooks.hint(report.status, report.reached.count);
            report.hints.extend(hint);
        }
        report.hints.extend(self.unpublished.hint(report.status));
        let failure = outcome.err().map(|error| {
            let failure = self.platform.failure(error, Timing::WhileBuilding);
            anyhow::Error::new(failure).context(FailedWhileRunning(report.clone()))
        });
        Ending { report, failure }
    }
}

fn add_package_rules(
    compiler: &Compiler,
    settings: &Settings,
    context: &Context,
    confinement: &mut Confinement,
) {
    if settings.judges_packages() {
        let fingerprint = compiler.lists().packages.fingerprint();
        confine::packages::add(&fingerprint, settings, context, confinement);
    }
}

/// Takes the confinement's rules. There is a scene if the run is to be explained.
fn make_plan(
    command: Vec<OsString>,
    confinement: &mut Confinement,
    platform: Platform,
    settings: &Settings,
    context: &Context,
) -> Result<(CheckedPlan, Option<Scene>)> {
    let mut rules = std::mem::take(&mut confinement.rules);
    rules.is_watched = settings.output.explain == Some(true);
    let explained = rules.is_watched.then(|| rules.clone());
    let plan = CheckedPlan::at(platform.level.into(), command, rules, platform.kernel)
        .map_err(|error| platform.failure(error, Timing::WhilePlanning))?;
    let moved_caches = &confinement.moved_caches;
    confine::packages::warn_of_open_caches(plan.view(), moved_caches, settings, context);
    let scene =
        explained.map(|rules| Scene::new(rules, &confinement.denials, &plan, settings, context));
    Ok((plan, scene.transpose()?))
}

fn watch_servers(
    wiring: &Wiring,
    servers: Option<Servers>,
    level: Isolation,
    expected_ports: BTreeSet<u16>,
) -> Unpublished {
    match servers {
        // Without namespaces, every server is on the machine's loopback.
        Some(servers) if level != Isolation::Landlock => {
            Unpublished::watch(wiring.runtime(), servers, expected_ports)
        }
        _ => Unpublished::default(),
    }
}

/// The ports inside that are the sandbox's own, or published.
fn expected_ports(confinement: &Confinement, settings: &Settings) -> BTreeSet<u16> {
    let network = &confinement.rules.network;
    let mut ports = BTreeSet::from([network.proxy_port]);
    ports.extend(network.capture_port);
    ports.extend(&network.forwards);
    ports.extend(settings.publish.iter().map(|port| port.inner));
    ports
}

fn reloader(
    settings: Settings,
    compiler: Compiler,
    context: &Context,
    plan: &CheckedPlan,
) -> Reloader {
    let has_mounts = !settings.has_no_namespaces();
    let view = plan.shared_view();
    let reloader = Reloader::new(settings, compiler, context.clone())
        .distrusting(move |file| is_in_writable_folder(&view, file));
    if has_mounts {
        return reloader;
    }
    reloader.without_mounts()
}

fn open_log(settings: &Settings, context: &Context) -> Result<Option<OpenLog>> {
    let Some(path) = &settings.log else {
        return Ok(None);
    };
    reject_planted_log(path, settings, context).context("--log")?;
    Ok(Some(OpenLog(Log::open(path)?)))
}

fn reject_planted_log(path: &Path, settings: &Settings, context: &Context) -> Result<()> {
    let suspect = confine::suspect_folders(settings, context)?;
    confine::reject_symlinks(&std::path::absolute(path)?, &suspect)?;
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
) -> Result<(Background, Trigger)> {
    let background = Background::start(context)?;
    let trigger = threads::without_signals(|| reloader.start(proxy.clone(), |_| ()))?;
    Ok((background, trigger))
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
