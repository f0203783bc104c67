//! The handle that an embedder holds.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use outgate_matcher::{Permit, Policy, Screened};
use tokio::sync::watch;

use crate::ask::Asker;
use crate::gate::{Current, Gate};
use crate::{
    Approver, Audit, Authority, Credential, Listener, Parents, Record, Refusal, dns, listen, relay,
};

/// How many client connections may be open at once, unless the builder says otherwise.
pub const DEFAULT_MAX_CONNECTIONS: usize = 10_000;

/// A proxy. Clones share one policy, one set of limits and one audit sink.
#[derive(Clone)]
pub struct Proxy(Arc<Gate>);

/// Sets up a [`Proxy`].
#[must_use]
pub struct Builder(Gate);

/// Figures about the present moment.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Client connections that are open.
    pub open: usize,
    /// Whether [`Proxy::drain`] was called.
    pub draining: bool,
    /// Bytes that this process relayed with `splice`.
    pub spliced: u64,
}

impl Proxy {
    /// Starts setting up a proxy that enforces `policy`.
    pub fn builder(policy: Policy) -> Builder {
        Builder(Gate {
            policy: watch::Sender::new(Current {
                policy: Arc::new(policy),
                generation: 0,
            }),
            audit: Arc::new(|_: &Record| ()),
            asker: None,
            authority: None,
            credentials: Vec::new(),
            parents: Parents::default(),
            max_connections: DEFAULT_MAX_CONNECTIONS,
            splice: true,
            resolver: Default::default(),
            dialer: Default::default(),
            origin_tls: Default::default(),
            stand_ins: Default::default(),
            load: Default::default(),
            draining: watch::Sender::new(false),
        })
    }

    /// Accepts clients on `listener` until the proxy drains.
    pub fn serve(&self, listener: Listener) -> impl Future<Output = io::Result<()>> + Send + use<> {
        listen::serve(self.0.clone(), listener)
    }

    /// Answers DNS queries with stand-in addresses, which a [`Listener::captured`] turns back into
    /// names. No resolver is asked.
    pub async fn serve_dns(&self, socket: UdpSocket) -> io::Result<()> {
        dns::serve_udp(&self.0, socket).await
    }

    /// Swaps the policy in one step, and closes the connections that the new one would refuse.
    pub fn set_policy(&self, policy: Policy) {
        let policy = Arc::new(policy);
        if let Some(asker) = &self.0.asker {
            asker.forget_until_reload();
        }
        self.0.policy.send_modify(|current| {
            *current = Current {
                policy,
                generation: current.generation + 1,
            }
        });
    }

    /// Makes a port of this machine unreachable through the proxy, whatever the policy says.
    pub fn shield(&self, address: SocketAddr) {
        self.0.dialer.shield(address);
    }

    /// Resolves and screens a permitted target as a connection would, and dials nothing.
    pub async fn screen(&self, permit: &Permit<'_>) -> Result<Vec<Screened>, Refusal> {
        let found = self.0.resolve(permit).await?;
        self.0.screen(permit, &found, false)
    }

    /// Stops accepting, and returns once every open connection has ended.
    pub async fn drain(&self) {
        self.0.draining.send_replace(true);
        let load = &self.0.load;
        loop {
            let emptied = load.emptied.notified();
            if load.listeners.load(SeqCst) + load.open.load(SeqCst) == 0 {
                return;
            }
            emptied.await;
        }
    }

    /// The present figures.
    pub fn stats(&self) -> Stats {
        Stats {
            open: self.0.load.open.load(SeqCst),
            draining: *self.0.draining.borrow(),
            spliced: relay::spliced(),
        }
    }
}

impl Builder {
    /// Sends each record to `audit`.
    pub fn audit(self, audit: impl Audit) -> Self {
        Self(Gate {
            audit: Arc::new(audit),
            ..self.0
        })
    }

    /// Lets `approver` decide when the policy asks. Without one, the answer is no.
    pub fn approver(self, approver: impl Approver) -> Self {
        Self(Gate {
            asker: Some(Asker::new(approver)),
            ..self.0
        })
    }

    /// Signs the certificates for inspected hosts. Without one, TLS to such a host is refused.
    pub fn authority(self, authority: Authority) -> Self {
        Self(Gate {
            authority: Some(authority),
            ..self.0
        })
    }

    /// Swaps placeholders for real values. The credentials' hosts are inspected.
    pub fn credentials(self, credentials: Vec<Credential>) -> Self {
        Self(Gate {
            credentials,
            ..self.0
        })
    }

    /// Sends allowed traffic through parent proxies.
    pub fn parents(self, parents: Parents) -> Self {
        Self(Gate { parents, ..self.0 })
    }

    /// Answers 503 past this many open client connections.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self(Gate {
            max_connections,
            ..self.0
        })
    }

    /// Whether bulk transfers use `splice` where the system has it. They do by default.
    pub fn splice(self, splice: bool) -> Self {
        Self(Gate { splice, ..self.0 })
    }

    /// Makes the proxy. It does nothing until it is given a listener.
    pub fn build(self) -> Proxy {
        Proxy(Arc::new(self.0))
    }
}
