//! Connects a sandbox's sockets to the proxy.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context as _, Result};
use outgate_matcher::Target;
use outgate_proxy::{Listener, Proxy, Role};
use outgate_sandbox::{Connections, Destination, Listeners, Servers};
use tokio::io::Interest;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::background::Background;
use super::publishing::Publishing;

/// How long the bytes that the command sent just before it ended may take to leave.
const LAST_BYTES: Duration = Duration::from_secs(1);

pub(super) struct Wiring {
    background: Background,
    proxy: Proxy,
    /// The task that takes connections from a sandbox which has no listeners.
    taking: Option<JoinHandle<io::Result<()>>>,
}

impl Wiring {
    pub(super) fn start(
        background: Background,
        proxy: Proxy,
        inside: Listeners,
        forwards: &BTreeMap<u16, Target>,
        publishing: Publishing,
        servers: Option<Servers>,
    ) -> Result<Self> {
        let taking = inside.connections.map(|connections| {
            background.handle().spawn(take_connections(
                connections,
                proxy.clone(),
                forwards.clone(),
            ))
        });
        let wiring = Self {
            background,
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
                .runtime()
                .spawn(async move { proxy.serve_dns(socket).await });
        }
        let inner = inside.inner.context("the sandbox gave no way in")?;
        publishing.start(wiring.runtime(), inner, servers);
        Ok(wiring)
    }

    pub(super) fn runtime(&self) -> &Handle {
        self.background.handle()
    }

    /// Ends every connection, so that all records are written when it returns.
    pub(super) fn finish(self) {
        self.background.handle().block_on(async {
            if let Some(taking) = self.taking {
                let _ = tokio::time::timeout(LAST_BYTES, taking).await;
            }
            let _ = tokio::time::timeout(LAST_BYTES, self.proxy.drain()).await;
        });
        drop(self.background);
        tracing::debug!("spliced {} bytes", self.proxy.stats().spliced);
    }

    fn serve(&self, listener: Listener) {
        let serving = self.proxy.serve(listener);
        self.runtime().spawn(async {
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
