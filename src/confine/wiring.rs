//! Connects a sandbox's sockets to the proxy, and published ports to the sandbox.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use outgate_matcher::Target;
use outgate_proxy::{Listener, Proxy};
use outgate_sandbox::{Inner, Listeners};
use tokio::runtime::Runtime;

/// How long what the command sent just before it ended may take to leave.
const LAST_BYTES: Duration = Duration::from_secs(1);

/// Listeners on the machine's loopback, each with the inner port that it stands for.
#[derive(Default)]
pub(crate) struct Published(Vec<(TcpListener, u16)>);

pub(crate) struct Wiring {
    runtime: Runtime,
    proxy: Proxy,
}

impl Published {
    pub(crate) fn bind(ports: &[(u16, u16)]) -> Result<Self> {
        let mut listeners = Vec::new();
        for &(port, inner) in ports {
            let failed = || format!("--publish: cannot listen on port {port}");
            listeners.push((
                TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(failed)?,
                inner,
            ));
            match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
                // Any other failure means that the machine has no IPv6.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    return Err(error).with_context(failed);
                }
                listener => listeners.extend(listener.map(|listener| (listener, inner))),
            }
        }
        Ok(Self(listeners))
    }
}

impl Wiring {
    pub(crate) fn start(
        runtime: Runtime,
        proxy: &Proxy,
        inside: Listeners,
        forwards: &BTreeMap<u16, Target>,
        published: Published,
    ) -> Result<Self> {
        let forwarded = inside
            .forwards
            .into_iter()
            .map(|(port, listener)| Listener::forward(listener, forwards[&port].clone()));
        let listeners = inside
            .proxy
            .into_iter()
            .map(Listener::tcp)
            .chain(inside.captured.into_iter().map(Listener::captured));
        for listener in listeners.chain(forwarded) {
            let serving = proxy.serve(listener);
            runtime.spawn(async {
                serving
                    .await
                    .inspect_err(|error| tracing::warn!("a listener failed: {error}"))
            });
        }
        for socket in inside.dns {
            let proxy = proxy.clone();
            runtime.spawn(async move { proxy.serve_dns(socket).await });
        }
        let inner = Arc::new(inside.inner.context("the sandbox gave no way in")?);
        for (listener, port) in published.0 {
            listener.set_nonblocking(true)?;
            runtime.spawn(publish(listener, port, inner.clone()));
        }
        Ok(Self {
            runtime,
            proxy: proxy.clone(),
        })
    }

    /// Ends every connection, so that all records are written when it returns.
    pub(crate) fn finish(self) {
        let _ = self
            .runtime
            .block_on(async { tokio::time::timeout(LAST_BYTES, self.proxy.drain()).await });
        self.runtime.shutdown_timeout(LAST_BYTES);
    }
}

async fn publish(listener: TcpListener, port: u16, inner: Arc<Inner>) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let inner = inner.clone();
        tokio::spawn(async move {
            let server = tokio::task::spawn_blocking(move || inner.connect(port)).await??;
            server.set_nonblocking(true)?;
            outgate_proxy::relay(client, server.try_into()?).await;
            io::Result::Ok(())
        });
    }
}
