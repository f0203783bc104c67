//! Makes servers inside appear on the machine's loopback.
//!
//! A flag's port is taken at the start. A policy's is taken only once the command serves it, because
//! that policy also applies to every install and build that runs beside the server.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use outgate_sandbox::{Inner, Servers};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

use crate::settings::{PublishedPort, Settings};
use crate::status::INTERRUPTED;

/// Further clients of a published port wait in its backlog.
const MAX_CLIENTS: usize = 1024;
/// The wait after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// A browser that a server opens by itself must not come much too early.
const WAIT_FOR_SERVER: Duration = Duration::from_millis(200);
const WAIT_FOR_UNPUBLISHED: Duration = Duration::from_secs(2);

pub(super) struct Publishing {
    /// Listeners on the machine's loopback, each with the inner port that it stands for.
    taken: Vec<(TcpListener, u16)>,
    waiting: Vec<PublishedPort>,
}

/// The ports of servers that could not be reached from outside, as they were last seen.
#[derive(Clone, Default)]
pub(super) struct Unpublished(Arc<Mutex<BTreeSet<u16>>>);

impl Publishing {
    pub(super) fn prepare(settings: &Settings) -> Result<Self> {
        let mut publishing = Self {
            taken: Vec::new(),
            waiting: Vec::new(),
        };
        for &port in &settings.publish {
            // Such a sandbox's server is on the machine's loopback already.
            if settings.has_no_namespaces() && port.outer == port.inner {
                continue;
            }
            if !settings.is_published_by_flag(port) {
                publishing.waiting.push(port);
                continue;
            }
            let failed = || format!("--publish: cannot listen on port {}", port.outer);
            publishing.taken.extend(take(port).with_context(failed)?);
        }
        Ok(publishing)
    }

    pub(super) fn start(self, runtime: &Handle, inner: Inner, servers: Option<Servers>) {
        let inner = Arc::new(inner);
        for (listener, port) in self.taken {
            runtime.spawn(publish(listener, port, inner.clone()));
        }
        if !self.waiting.is_empty() {
            runtime.spawn(publish_once_served(self.waiting, servers, inner));
        }
    }
}

fn take(port: PublishedPort) -> io::Result<Vec<(TcpListener, u16)>> {
    let mut listeners = vec![(
        TcpListener::bind((Ipv4Addr::LOCALHOST, port.outer))?,
        port.inner,
    )];
    match TcpListener::bind((Ipv6Addr::LOCALHOST, port.outer)) {
        Ok(listener) => listeners.push((listener, port.inner)),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
        // Any other failure means that the machine has no IPv6.
        Err(_) => {}
    }
    Ok(listeners)
}

async fn publish_once_served(
    mut waiting: Vec<PublishedPort>,
    servers: Option<Servers>,
    inner: Arc<Inner>,
) {
    let mut warned_of = BTreeSet::new();
    while !waiting.is_empty() {
        sleep(WAIT_FOR_SERVER).await;
        // Where the servers cannot be seen, each port counts as served.
        let served = servers.and_then(|servers| servers.ports().ok());
        for port in std::mem::take(&mut waiting) {
            if served
                .as_ref()
                .is_some_and(|served| !served.contains(&port.inner))
            {
                waiting.push(port);
                continue;
            }
            match take(port) {
                Ok(listeners) => {
                    for (listener, port) in listeners {
                        tokio::spawn(publish(listener, port, inner.clone()));
                    }
                }
                Err(error) => {
                    if warned_of.insert(port.outer) {
                        tracing::warn!("port {} is not published for now: {error}", port.outer);
                    }
                    waiting.push(port);
                }
            }
        }
    }
}

async fn publish(listener: TcpListener, port: u16, inner: Arc<Inner>) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let turns = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(turn) = turns.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((client, _)) => {
                tokio::spawn(join_to_server(client, port, inner.clone(), turn));
            }
            Err(_) => sleep(ACCEPT_BACKOFF).await,
        }
    }
    Ok(())
}

async fn join_to_server(
    client: TcpStream,
    port: u16,
    inner: Arc<Inner>,
    _turn: OwnedSemaphorePermit,
) -> io::Result<()> {
    let server = tokio::task::spawn_blocking(move || inner.connect(port)).await??;
    server.set_nonblocking(true)?;
    outgate_proxy::relay(client, server.try_into()?).await;
    Ok(())
}

impl Unpublished {
    /// `expected` are the sandbox's own ports and the published ones. A short run never looks.
    pub(super) fn watch(runtime: &Handle, servers: Servers, expected: BTreeSet<u16>) -> Self {
        let unpublished = Self::default();
        let seen = unpublished.0.clone();
        runtime.spawn(async move {
            loop {
                sleep(WAIT_FOR_UNPUBLISHED).await;
                let Ok(ports) = servers.ports() else { return };
                *seen.lock() = &ports - &expected;
            }
        });
        unpublished
    }

    /// A server that the user stops with Ctrl-C was probably meant to be reached.
    pub(super) fn hint(&self, status: u8) -> Option<String> {
        let port = *self.0.lock().first()?;
        (status == INTERRUPTED).then(|| {
            format!(
                "the server on port {port} could be reached only inside the sandbox; add \
                 `--publish {port}`, or `publish = [{port}]` under [network] in a policy"
            )
        })
    }
}
