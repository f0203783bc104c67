//! `outgate serve`: the proxy alone.

mod sockets;
mod tls;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use outgate_matcher::{Policy, Unlisted};
use outgate_proxy::{Authority, Builder, Proxy, Record};
use rustix::process::Signal;
use tokio::task::JoinSet;

use self::sockets::{BoundListener, Sockets};
use self::tls::read_pem;
use super::Loaded;
use super::signals::Incoming;
use crate::ask::{AskProgram, Prompt};
use crate::cli::flags::{SandboxFlags, Serve};
use crate::cli::sources;
use crate::config::Policies;
use crate::context::Context;
use crate::engine::{Enrolment, PasswordVariables, Reception};
use crate::output::{Admin, Log, Metrics, printable, standard_error};
use crate::reload::{ReloadOutcome, Reloader, Trigger};
use crate::settings::Settings;
use crate::{engine, memory};

pub(in crate::cli) fn main(arguments: &Serve, context: &Context) -> Result<u8> {
    engine::raise_descriptor_limit();
    let mut sources = sources::from_flags(&arguments.policy, &SandboxFlags::default());
    sources.has_no_project = true;
    sources.may_have_clients = true;
    sources.smokescreen.clone_from(&arguments.smokescreen);
    let Loaded {
        settings,
        policy,
        compiler,
    } = super::load(&sources, context)?;
    let policies = Policies::compile(&settings, policy, &compiler)?;
    let sockets = Sockets::bind(arguments)?;
    let passwords = PasswordVariables::default();
    let mut enrolment = Enrolment::new(reception(arguments, &sockets), passwords.clone());
    let clients = enrolment.enrol(&settings, &policies, context)?;
    // Only the proxy may keep the policies, so that a reload frees them.
    drop(policies);
    let log = settings.log.as_deref().map(Log::open).transpose()?;
    let metrics = Arc::new(Metrics::default());

    // Nobody could read the metrics without an admin address, so then records are not counted.
    let counted = sockets.admin.is_some().then(|| metrics.clone());
    let nothing = Policy::from_rules([])?;
    let builder = engine::builder(nothing, &settings, context, &sockets.proxy_addresses)?;
    let builder = builder.audit(audit_to(log.clone(), counted));
    let proxy = configure(builder, arguments, &settings, passwords, context)?.build();
    proxy.set_clients(clients);
    for &address in &sockets.proxy_addresses {
        proxy.shield(address);
    }
    let reloader = Reloader::new(settings, compiler, context.clone()).for_daemon(enrolment);
    let reload = reloader.start(proxy.clone(), announce_reloads(metrics.clone()))?;

    let runtime = engine::runtime(context)?;
    let served = runtime.block_on(async {
        tokio::spawn(memory::keep_trimmed());
        if let Some(listener) = sockets.admin {
            let clients = sockets::admin_clients(arguments).to_vec();
            start_admin(
                Admin {
                    clients,
                    proxy: proxy.clone(),
                    metrics,
                    log: log.clone(),
                },
                listener,
            )?;
        }
        let drain = Duration::from_secs(arguments.drain.into());
        serve(&proxy, sockets.listeners, &reload, drain).await
    });
    // Whatever is still open is cut here, and writes its record.
    drop(runtime);
    if let Some(log) = log {
        log.finish();
    }
    sockets::remove_unix_sockets(arguments);
    served?;
    Ok(0)
}

async fn serve(
    proxy: &Proxy,
    listeners: Vec<BoundListener>,
    reload: &Trigger,
    drain: Duration,
) -> Result<()> {
    let mut signals = Incoming::listen()?;
    let mut serving = JoinSet::new();
    for BoundListener { shown, listener } in listeners {
        serving.spawn(proxy.serve(listener));
        standard_error::write(format!("listening on {}\n", printable(&shown)));
    }
    loop {
        let signal = tokio::select! {
            signal = signals.next() => signal,
            Some(ended) = serving.join_next() => return ended?.context("a listener failed"),
        };
        if signal != Signal::HUP {
            break;
        }
        reload.pull();
    }
    tokio::select! {
        () = proxy.drain() => {}
        () = signals.next_stop() => {}
        () = tokio::time::sleep(drain) => {
            let open = proxy.stats().open;
            if open > 0 {
                tracing::info!("closing {open} connections that are still open");
            }
        }
    }
    Ok(())
}

fn reception(arguments: &Serve, sockets: &Sockets) -> Reception {
    Reception {
        listeners: sockets.names.clone(),
        asks_for_certificates: arguments.client_ca.is_some(),
        client_ranges: sockets::client_ranges(arguments),
        max_connections: match arguments.max_connections {
            Some(limit) => limit.get(),
            None => engine::max_connections(),
        },
    }
}

fn configure(
    mut builder: Builder,
    arguments: &Serve,
    settings: &Settings,
    passwords: PasswordVariables,
    context: &Context,
) -> Result<Builder> {
    if let Some(limit) = arguments.max_connections {
        builder = builder.max_connections(limit.get());
    }
    if let Some(program) = &settings.ask_command {
        let program = AskProgram::find(program, context)?;
        builder = builder.approver(program.without(passwords));
    } else if settings
        .with_additions()
        .any(|own| own.unlisted == Some(Unlisted::Ask))
        && let Some(prompt) = Prompt::open(settings, context)
    {
        builder = builder.approver(prompt);
    }
    if let (Some(certificate), Some(key)) = (&arguments.ca_cert, &arguments.ca_key) {
        let certificate = read_pem(certificate)?;
        let key = read_pem(key)?;
        builder = builder
            .authority(Authority::from_pem(&certificate, &key).context("--ca-cert and --ca-key")?);
    } else if settings.with_additions().any(must_inspect) {
        tracing::warn!(
            "without --ca-cert and --ca-key, TLS to a host that must be inspected is refused"
        );
    }
    let mut credentials = Vec::new();
    for named in engine::credentials(settings, context)? {
        tracing::info!(
            "clients use {}={}",
            named.variable,
            named.credential.placeholder()
        );
        credentials.push(named.credential);
    }
    Ok(builder.credentials(credentials))
}

fn must_inspect(settings: &Settings) -> bool {
    settings.inspects() || !settings.credentials.is_empty()
}

fn start_admin(admin: Admin, listener: std::net::TcpListener) -> io::Result<()> {
    let address = listener.local_addr()?;
    admin.proxy.shield(address);
    listener.set_nonblocking(true)?;
    tokio::spawn(admin.serve(listener.try_into()?));
    tracing::info!("admin at http://{address}");
    Ok(())
}

fn audit_to(log: Option<Arc<Log>>, metrics: Option<Arc<Metrics>>) -> impl Fn(&Record) {
    move |record| {
        if let Some(log) = &log {
            log.record(record);
        }
        if let Some(metrics) = &metrics {
            metrics.record(record);
        }
    }
}

fn announce_reloads(metrics: Arc<Metrics>) -> impl Fn(ReloadOutcome) {
    move |outcome| match outcome {
        ReloadOutcome::Applied => {
            metrics.count_applied_reload();
            tracing::info!("reloaded the policy");
        }
        ReloadOutcome::Failed => metrics.count_failed_reload(),
    }
}
