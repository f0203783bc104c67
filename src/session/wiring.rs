//! Connects a sandbox's sockets to the proxy, and published ports to the sandbox.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use outgate_matcher::Target;
use outgate_proxy::{Listener, Proxy, Role};
use outgate_sandbox::{Connections, Destination, Inner, Listeners};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;

use crate::settings::{PublishedPort, Settings};

/// How long the bytes that the command sent just before it ended may take to leave.
const LAST_BYTES: Duration = Duration::from_secs(1);
/// Further clients of a published port wait in its backlog.
const MAX_PUBLISHED_CLIENTS: usize = 1024;
/// The wait after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Listeners on the machine's loopback, each with the inner port that it stands for.
pub(super) struct PublishedListeners(Vec<(TcpListener, u16)>);

pub(super) struct Wiring {
    runtime: Runtime,
    proxy: Proxy,
    /// The task that takes connections from a sandbox which has no listeners.
    taking: Option<JoinHandle<io::Result<()>>>,
}

impl PublishedListeners {
    pub(super) fn bind(settings: &Settings) -> Result<Self> {
        let mut listeners = Vec::new();
        for &PublishedPort { outer, inner } in &settings.publish {
            // Such a sandbox's server is on the machine's loopback already.
            if settings.has_no_namespaces() && outer == inner {
                continue;
            }
            let failed = || format!("--publish: cannot listen on port {outer}");
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, outer)).with_context(failed)?;
            listeners.push((listener, inner));
            match TcpListener::bind((Ipv6Addr::LOCALHOST, outer)) {
                Ok(listener) => listeners.push((listener, inner)),
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    return Err(error).with_context(failed);
                }
                // Any other failure means that the machine has no IPv6.
                Err(_) => {}
            }
        }
        Ok(Self(listeners))
    }
}

impl Wiring {
    pub(super) fn start(
        runtime: Runtime,
        proxy: Proxy,
        inside: Listeners,
        forwards: &BTreeMap<u16, Target>,
        published: PublishedListeners,
    ) -> Result<Self> {
        let taking = inside.connections.map(|connections| {
            runtime.spawn(take_connections(
                connections,
                proxy.clone(),
                forwards.clone(),
            ))
        });
        let wiring = Self {
            runtime,
            proxy,
            taking,
        };
        for listener in inside.proxy {
            wiring.serve(Listener::tcp(listener));
        }
        for listener in inside.captured {
            wiring.serve(Listener::captured(listener));
        }
        for (port, listener) in inside.forwards {
            wiring.serve(Listener::forward(listener, forwards[&port].clone()));
        }
        for socket in inside.dns {
            let proxy = wiring.proxy.clone();
            wiring
                .runtime
                .spawn(async move { proxy.serve_dns(socket).await });
        }
        let inner = Arc::new(inside.inner.context("the sandbox gave no way in")?);
        for (listener, port) in published.0 {
            listener.set_nonblocking(true)?;
            wiring.runtime.spawn(publish(listener, port, inner.clone()));
        }
        Ok(wiring)
    }

    /// Ends every connection, so that all records are written when it returns.
    pub(super) fn finish(self) {
        self.runtime.block_on(async {
            if let Some(taking) = self.taking {
                let _ = tokio::time::timeout(LAST_BYTES, taking).await;
            }
            let _ = tokio::time::timeout(LAST_BYTES, self.proxy.drain()).await;
        });
        self.runtime.shutdown_timeout(LAST_BYTES);
        tracing::debug!("spliced {} bytes", self.proxy.stats().spliced);
    }

    fn serve(&self, listener: Listener) {
        let serving = self.proxy.serve(listener);
        self.runtime.spawn(async {
            if let Err(error) = serving.await {
                tracing::warn!("a listener failed: {error}");
            }
        });
    }
}

/// Ends with an error once the sandbox has.
async fn take_connections(
    connections: Connections,
    proxy: Proxy,
    forwards: BTreeMap<u16, Target>,
) -> io::Result<()> {
    connections.stop_blocking()?;
    // tokio only reports when this copy is ready.
    let copy = connections.as_fd().try_clone_to_owned()?;
    let watched = tokio::net::UnixStream::from_std(copy.into())?;
    loop {
        let next = watched.async_io(Interest::READABLE, || connections.receive());
        let (client, destination) = next.await?;
        let role = match destination {
            Destination::Proxy => Role::Proxy,
            Destination::Forward(port) => Role::Forward(forwards[&port].clone()),
            Destination::Captured(address) => Role::CapturedFor(address),
        };
        // This fails only for a client that has gone already.
        let _ = proxy.serve_client(client, &role);
    }
}

async fn publish(listener: TcpListener, port: u16, inner: Arc<Inner>) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let turns = Arc::new(Semaphore::new(MAX_PUBLISHED_CLIENTS));
    while let Ok(turn) = turns.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((client, _)) => {
                tokio::spawn(join_to_server(client, port, inner.clone(), turn));
            }
            Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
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
