//! `outgate serve`: the proxy alone.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use outgate_proxy::{Authority, Builder, Listener, Proxy, Record};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::ask::Asker;
use crate::cli::{Listen, SandboxFlags, Serve, Unlisted};
use crate::config::{Loader, Settings, read_text};
use crate::engine;
use crate::reload::{Reloader, Trigger};
use crate::report::{self, Log, Metrics};

const MAX_PEM_BYTES: u64 = 1 << 20;

pub(crate) fn main(arguments: Serve) -> Result<u8> {
    engine::raise_descriptor_limit();
    let mut loader = Loader::new(arguments.policy.clone(), SandboxFlags::default());
    let (settings, policy) = loader.load()?;
    let admin_clients = if arguments.allow_admin.is_empty() {
        &arguments.allow_client
    } else {
        &arguments.allow_admin
    };
    let admin = arguments
        .admin
        .map(|address| bind_tcp(address, admin_clients))
        .transpose()?;
    let (mut listeners, mut own_addresses) = (Vec::new(), Vec::new());
    for address in &arguments.listen {
        listeners.push(match address {
            Listen::Unix(path) => (
                format!("unix:{}", path.display()),
                Listener::unix(bind_unix(path)?),
            ),
            Listen::Tcp(address) => {
                let (listener, bound) = bind_tcp(*address, &arguments.allow_client)?;
                own_addresses.push(bound);
                (
                    bound.to_string(),
                    Listener::tcp(listener).only_from(arguments.allow_client.clone()),
                )
            }
        });
    }

    let log = arguments.policy.log.as_deref().map(Log::open).transpose()?;
    let metrics = Arc::new(Metrics::default());
    let sinks = (log.clone(), admin.as_ref().map(|_| metrics.clone()));
    let builder = engine::builder(policy, &arguments.policy, &own_addresses)?.audit(
        move |record: &Record| {
            sinks.0.iter().for_each(|log| log.record(record));
            sinks.1.iter().for_each(|metrics| metrics.record(record));
        },
    );
    let proxy = configure(builder, &arguments, &settings)?.build();
    own_addresses
        .into_iter()
        .chain(admin.as_ref().map(|admin| admin.1))
        .for_each(|address| proxy.shield(address));
    let counted = metrics.clone();
    let reload = Reloader::new(loader, settings).start(proxy.clone(), move |applied| {
        counted.reloaded(applied);
        if applied {
            tracing::info!("reloaded the policy");
        }
    })?;

    let runtime = engine::runtime()?;
    let served = runtime.block_on(async {
        tokio::spawn(crate::memory::keep_trimmed());
        if let Some((listener, address)) = admin {
            listener.set_nonblocking(true)?;
            tokio::spawn(report::serve_admin(
                listener.try_into()?,
                admin_clients.clone(),
                proxy.clone(),
                metrics,
                log.clone(),
            ));
            tracing::info!("admin at http://{address}");
        }
        serve(
            &proxy,
            listeners,
            &reload,
            Duration::from_secs(arguments.drain.into()),
        )
        .await
    });
    // Whatever is still open is cut here, and writes its record.
    drop(runtime);
    log.inspect(|log| log.finish());
    for address in &arguments.listen {
        if let Listen::Unix(path) = address {
            remove_if_stale(path);
        }
    }
    served.map(|()| 0)
}

async fn serve(
    proxy: &Proxy,
    listeners: Vec<(String, Listener)>,
    reload: &Trigger,
    drain: Duration,
) -> Result<()> {
    let [hangup, terminate, interrupt] = [
        SignalKind::hangup(),
        SignalKind::terminate(),
        SignalKind::interrupt(),
    ]
    .map(signal);
    let (mut hangup, mut terminate, mut interrupt) = (hangup?, terminate?, interrupt?);
    let mut serving = JoinSet::new();
    for (name, listener) in listeners {
        serving.spawn(proxy.serve(listener));
        let _ = io::stderr()
            .write_all(format!("listening on {}\n", report::printable(&name)).as_bytes());
    }
    loop {
        tokio::select! {
            _ = hangup.recv() => reload.pull(),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            Some(ended) = serving.join_next() => return ended?.context("a listener failed"),
        }
    }
    tokio::select! {
        () = proxy.drain() => {}
        () = tokio::time::sleep(drain) => tracing::info!("closing {} connections that are still open", proxy.stats().open),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

fn configure(mut builder: Builder, arguments: &Serve, settings: &Settings) -> Result<Builder> {
    if let Some(limit) = arguments.max_connections {
        builder = builder.max_connections(limit.get());
    }
    let asker = match &arguments.policy.ask_command {
        Some(program) => Some(Asker::program(program)?),
        None if settings.unlisted == Some(Unlisted::Ask) => {
            Asker::terminal(&arguments.policy, Box::new(|talk| talk()))
        }
        None => None,
    };
    builder = asker.into_iter().fold(builder, Builder::approver);
    if let Some((certificate, key)) = arguments.ca_cert.as_ref().zip(arguments.ca_key.as_ref()) {
        let authority = Authority::from_pem(
            &read_text(certificate, MAX_PEM_BYTES)?,
            &read_text(key, MAX_PEM_BYTES)?,
        );
        builder = builder.authority(authority.context("--ca-cert and --ca-key")?);
    } else if settings.limits_requests() || !settings.credentials.is_empty() {
        tracing::warn!(
            "without --ca-cert and --ca-key, TLS to a host that must be inspected is refused"
        );
    }
    let credentials = engine::credentials(settings)?;
    for named in &credentials {
        tracing::info!(
            "clients use {}={}",
            named.variable,
            named.credential.placeholder()
        );
    }
    Ok(builder.credentials(
        credentials
            .into_iter()
            .map(|named| named.credential)
            .collect(),
    ))
}

fn bind_tcp(address: SocketAddr, clients: &[IpNet]) -> Result<(TcpListener, SocketAddr)> {
    ensure!(
        address.ip().is_loopback() || !clients.is_empty(),
        "{address} is not on loopback, so others could use it: say who may with --allow-client CIDR"
    );
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let bound = listener.local_addr()?;
    Ok((listener, bound))
}

fn bind_unix(path: &Path) -> Result<UnixListener> {
    remove_if_stale(path);
    UnixListener::bind(path).with_context(|| format!("cannot listen on unix:{}", path.display()))
}

/// Removes a socket that nobody listens on, and nothing else.
fn remove_if_stale(path: &Path) {
    let is_socket = path
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        let _ = std::fs::remove_file(path);
    }
}
