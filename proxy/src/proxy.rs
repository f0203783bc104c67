//! The handle that an embedder holds.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use outgate_matcher::{Host, Permit, Policy, Screened};

use crate::approval::Approvals;
use crate::capacity::Capacity;
use crate::dns::DnsStub;
use crate::gate::Gate;
use crate::outbound::{MustPass, Outbound};
use crate::relay::{self, Transfer};
use crate::shared::Shared;
use crate::socket::Accepted;
use crate::tenant::Tenant;
use crate::tenants::Tenants;
use crate::tls::{MoreRoots, OriginTls};
use crate::{
    Approver, Audit, Authority, Clients, Credential, Listener, Parents, Record, Refusal, Role,
};

/// How many client connections may be open at once, unless the builder says otherwise.
pub const DEFAULT_MAX_CONNECTIONS: usize = 10_000;

/// A proxy. Clones share one policy, one set of limits and one audit sink.
#[derive(Clone)]
pub struct Proxy {
    gate: Arc<Gate>,
    dns: Arc<DnsStub>,
}

/// Sets up a [`Proxy`].
#[must_use]
pub struct Builder {
    policy: Policy,
    approvals: Option<Approvals>,
    credentials: Vec<Credential>,
    audit: Arc<dyn Audit>,
    authority: Option<Authority>,
    parents: Parents,
    roots: MoreRoots,
    max_connections: usize,
    transfer: Transfer,
}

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
        Builder {
            policy,
            approvals: None,
            credentials: Vec::new(),
            audit: Arc::new(|_: &Record| ()),
            authority: None,
            parents: Parents::default(),
            roots: MoreRoots::default(),
            max_connections: DEFAULT_MAX_CONNECTIONS,
            transfer: Transfer::Splice,
        }
    }

    /// Accepts clients on `listener` until the proxy drains.
    pub fn serve(&self, listener: Listener) -> impl Future<Output = io::Result<()>> + Send + use<> {
        // The listener counts from this call, so a drain cannot miss one that was not yet polled.
        let counted = self.gate.shared.capacity.count_listener();
        let proxy = self.clone();
        async move {
            let _counted = counted;
            listener
                .accept_until_draining(&proxy.gate, &proxy.dns)
                .await
        }
    }

    /// Starts serving one `client` that was accepted elsewhere. Call it inside the runtime.
    pub fn serve_client(&self, client: std::net::TcpStream, role: &Role) -> io::Result<()> {
        let accepted = Accepted::adopt(client)?;
        role.serve(&self.gate, &self.dns, accepted);
        Ok(())
    }

    /// Answers DNS queries with stand-in addresses, which a [`Listener::captured`] turns back into
    /// names. A resolver is asked only for the SRV, TXT and MX records of allowed names.
    pub async fn serve_dns(&self, socket: UdpSocket) -> io::Result<()> {
        self.dns.serve_udp(socket).await
    }

    /// Swaps the policy in one step, and closes the connections that the new one would refuse.
    /// Named clients keep their own policies.
    pub fn set_policy(&self, policy: Policy) {
        self.gate.tenant.set_policy(policy);
    }

    /// Swaps the named clients and every policy in one step. It closes the connections that their
    /// new policy would refuse, and those that are now another client's.
    pub fn set_clients(&self, clients: Clients) {
        let max_connections = self.gate.shared.capacity.max_connections();
        self.gate.tenants.replace(clients, max_connections);
    }

    /// Each named client, and how many connections it has open.
    pub fn open_by_client(&self) -> Vec<(Arc<str>, usize)> {
        self.gate.tenants.open_connections()
    }

    /// Makes a port of this machine unreachable through the proxy, whatever the policy says.
    pub fn shield(&self, address: SocketAddr) {
        self.gate.shared.outbound.dialer.shield(address);
    }

    /// Resolves and screens a permitted target as a connection would, and dials nothing.
    pub async fn screen(&self, permit: &Permit<'_>) -> Result<Vec<Screened>, Refusal> {
        let outbound = &self.gate.shared.outbound;
        let found = outbound.resolve(permit).await?;
        outbound.screen(permit, &found.addresses, MustPass::Any)
    }

    /// Stops accepting, and returns once every open connection has ended.
    pub async fn drain(&self) {
        self.gate.shared.capacity.drain().await;
    }

    /// The present figures.
    pub fn stats(&self) -> Stats {
        let capacity = &self.gate.shared.capacity;
        Stats {
            open: capacity.open_connections(),
            draining: capacity.is_draining(),
            spliced: relay::spliced(),
        }
    }
}

impl Builder {
    /// Sends each record to `audit`.
    pub fn audit(mut self, audit: impl Audit) -> Self {
        self.audit = Arc::new(audit);
        self
    }

    /// Lets `approver` decide when the policy asks. Without one, the answer is no.
    pub fn approver(mut self, approver: impl Approver) -> Self {
        self.approvals = Some(Approvals::new(approver));
        self
    }

    /// Signs the certificates for inspected hosts. Without one, TLS to such a host is refused.
    pub fn authority(mut self, authority: Authority) -> Self {
        self.authority = Some(authority);
        self
    }

    /// Swaps placeholders for real values. The credentials' hosts are inspected.
    pub fn credentials(mut self, credentials: Vec<Credential>) -> Self {
        self.credentials = credentials;
        self
    }

    /// Trusts the certificates in `pem` as roots, beside the machine's, when verifying these hosts
    /// and no others. Whatever in `pem` is not a valid certificate is ignored.
    pub fn roots_for(mut self, hosts: impl IntoIterator<Item = Host>, pem: &str) -> Self {
        self.roots.add(hosts, pem);
        self
    }

    /// Sends allowed traffic through parent proxies.
    pub fn parents(mut self, parents: Parents) -> Self {
        self.parents = parents;
        self
    }

    /// Answers 503 past this many open client connections.
    pub fn max_connections(mut self, max_connections: usize) -> Self {
        self.max_connections = max_connections;
        self
    }

    /// Whether bulk transfers use `splice` where the system has it. They do by default.
    pub fn splice(mut self, splice: bool) -> Self {
        self.transfer = if splice {
            Transfer::Splice
        } else {
            Transfer::Copy
        };
        self
    }

    /// Makes the proxy. It does nothing until it is given a listener.
    pub fn build(self) -> Proxy {
        let shared = Shared {
            outbound: Outbound::new(self.parents, OriginTls::new(self.roots)),
            capacity: Capacity::new(self.max_connections),
            audit: self.audit,
            authority: self.authority,
            transfer: self.transfer,
        };
        let unnamed = Tenant::new(self.policy, self.approvals, self.credentials);
        let tenants = Arc::new(Tenants::new(unnamed));
        let gate = Arc::new(Gate::unnamed(Arc::new(shared), tenants));
        let dns = Arc::new(DnsStub::new(gate.clone()));
        Proxy { gate, dns }
    }
}
