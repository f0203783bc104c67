//! `outgate run`: a sandbox, and the proxy that is its only way out.

use std::sync::Arc;

use anyhow::{Context, Result};
use outgate_proxy::{Builder, Record};
use outgate_sandbox::{PrivateTerminal, Sandbox, Signals};

use crate::ask::{self, Asker};
use crate::cli::{Run, Unlisted};
use crate::config::Loader;
use crate::confine::{self, Confinement, Published, Seals, Wiring};
use crate::engine;
use crate::reload::Reloader;
use crate::report::{Log, Summary};

pub(crate) fn main(arguments: Run) -> Result<u8> {
    let descriptor_limit = engine::raise_descriptor_limit();
    let mut loader = Loader::new(arguments.policy.clone(), arguments.sandbox.clone());
    let (settings, policy) = loader.load()?;
    let signals = Signals::hold()?;
    if let Some(log) = &arguments.policy.log {
        let project = std::env::current_dir()?;
        confine::unplanted(
            &project.join(log),
            &confine::writable_roots(&settings, &project),
        )
        .context("--log")?;
    }
    let log = arguments.policy.log.as_deref().map(Log::open).transpose()?;
    let published = Published::bind(&arguments.publish)?;
    let (mut asker, terminal) = match &arguments.policy.ask_command {
        Some(program) => (Some(Asker::program(program)?), None),
        None if settings.unlisted == Some(Unlisted::Ask) => ask_on_terminal(&arguments),
        None => (None, None),
    };

    let mut sandbox = Sandbox::begin(terminal.clone())?;
    let mut confinement = Confinement::new(&settings, &policy)?;
    log.iter().for_each(|log| confinement.protect(&log.path));
    if let Some(Asker::Program { program, .. }) = &asker {
        confinement.protect(program);
    }
    let (mut plan, secrets) = confinement.plan(arguments.command, !arguments.no_capture)?;
    plan.descriptor_limit = descriptor_limit;
    let seals = Seals::new(&plan.view);
    if let Some(asker) = &mut asker {
        asker.distrust(|folder| confine::is_exposed(&plan.view, &folder.join("file")));
    }

    let summary = Arc::new(Summary::default());
    let sinks = (log.clone(), summary.clone());
    let builder = engine::builder(policy, &arguments.policy, &[])?.audit(move |record: &Record| {
        sinks.0.iter().for_each(|log| log.record(record));
        sinks.1.record(record);
    });
    let builder = asker.into_iter().fold(builder, Builder::approver);
    let builder = secrets
        .authority
        .into_iter()
        .fold(builder, Builder::authority);
    let proxy = builder.credentials(secrets.credentials).build();

    let view = plan.view.clone();
    let reloader =
        Reloader::new(loader, settings).distrusting(move |file| confine::is_exposed(&view, file));
    let start_threads = || anyhow::Ok((engine::runtime()?, reloader.start(proxy.clone(), |_| ())?));
    let (listeners, threads) = sandbox
        .build(&plan, start_threads)
        .map_err(confine::diagnosed)?;
    let (runtime, reload) = threads?;
    sandbox
        .notices()
        .iter()
        .for_each(|notice| tracing::warn!("{notice}"));
    let wiring = Wiring::start(runtime, &proxy, listeners, &secrets.forwards, published)?;
    let status = sandbox
        .run(&signals, || reload.pull())
        .map_err(confine::diagnosed);

    wiring.finish();
    terminal.inspect(|terminal| terminal.restore());
    log.iter().for_each(|log| log.finish());
    tracing::debug!("spliced {} bytes", proxy.stats().spliced);
    if !arguments.quiet {
        summary.print();
    }
    seals.report(log.as_ref().map(|log| &*log.path));
    // A signal that is still waiting was meant for the command, and must not replace its status.
    std::mem::forget(signals);
    status.context("the sandbox failed")
}

/// The command gets a terminal of its own, so that it can neither answer nor hide a question.
fn ask_on_terminal(arguments: &Run) -> (Option<Asker>, Option<Arc<PrivateTerminal>>) {
    let Ok(terminal) = PrivateTerminal::open().inspect_err(|_| ask::no_terminal()) else {
        return (None, None);
    };
    let floor = terminal.clone();
    (
        Asker::terminal(&arguments.policy, Box::new(move |talk| floor.paused(talk))),
        Some(terminal),
    )
}
