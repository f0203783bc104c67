//! Relays a tunnel until it ends or is revoked, after checking the site that its first bytes name.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use outgate_matcher::{Host, Target};
use tokio::time::timeout;

use crate::capacity::Admission;
use crate::gate::{Gate, Upstream};
use crate::hello::{self, Sniff, Sniffer};
use crate::lease::{Lease, Revocation, Visibility};
use crate::limits::HELLO_DEADLINE;
use crate::relay::Relay;
use crate::stream::Stream;
use crate::tenant::Arrival;
use crate::visit::Visit;
use crate::{Grant, Refusal};

/// A connection to the origin that is waiting to be joined to its client.
pub(crate) struct Tunnel {
    pub(crate) upstream: Upstream,
    pub(crate) visit: Visit,
    pub(crate) treatment: Treatment,
}

/// What the proxy does with a tunnel's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Treatment {
    /// It checks the TLS server name or the first `Host`, and then relays them untouched.
    CheckName,
    /// It relays them untouched. They are the protocol that follows an HTTP upgrade.
    Relay,
    /// It reads and judges each request.
    Inspect,
}

/// A tunnel that is being relayed. The fields are dropped in order, so the record is written
/// before the admission ends.
struct RelayedTunnel {
    relay: Relay,
    visit: Visit,
    lease: Lease,
    gate: Arc<Gate>,
    _admission: Admission,
}

impl Tunnel {
    /// A tunnel that has carried nothing yet.
    pub(crate) fn new(upstream: Upstream, visit: Visit) -> Self {
        let treatment = match upstream.lease.visibility() {
            Visibility::Inspected => Treatment::Inspect,
            Visibility::Opaque => Treatment::CheckName,
        };
        Self {
            upstream,
            visit,
            treatment,
        }
    }

    /// A connection that has switched from HTTP to another protocol.
    pub(crate) fn upgraded(stream: Stream, lease: Lease, visit: Visit) -> Self {
        let upstream = Upstream {
            stream,
            lease,
            parent: None,
        };
        Self {
            upstream,
            visit,
            treatment: Treatment::Relay,
        }
    }

    /// Returns the task that relays the tunnel. Every idle tunnel keeps this future in memory, so
    /// the steps that run only once are boxed.
    pub(crate) fn relay(
        self,
        admission: Admission,
        gate: Arc<Gate>,
        client: Stream,
    ) -> impl Future<Output = ()> {
        let treatment = self.treatment;
        let mut tunnel = Box::new(RelayedTunnel {
            relay: Relay::new(client, self.upstream.stream, gate.shared.transfer),
            visit: self.visit,
            lease: self.upstream.lease,
            gate,
            _admission: admission,
        });
        async move {
            if let Err(refusal) = tunnel.run(treatment).await {
                tunnel.visit.refuse(refusal);
            }
        }
    }
}

impl RelayedTunnel {
    async fn run(&mut self, treatment: Treatment) -> Result<(), Refusal> {
        if treatment == Treatment::CheckName {
            // There is no deadline for the first bytes, because the origin may speak first.
            self.until_revoked(Relay::poll_first_bytes).await?;
            if hello::may_be_tls(self.relay.held()) {
                Box::pin(self.check_hello()).await?;
            } else if let Some(host) = self.other_http_host() {
                Box::pin(self.check_server_name(host)).await?;
            }
        }
        self.until_revoked(Relay::poll_run).await
    }

    /// Drives the relay with `step` until that is ready, unless a new policy refuses the tunnel.
    async fn until_revoked(
        &mut self,
        step: impl Fn(&mut Relay, &mut Context<'_>) -> Poll<()>,
    ) -> Result<(), Refusal> {
        // The policy comes first, so that no byte is passed on once it refuses the tunnel.
        let revocation = tokio::select! {
            biased;
            revocation = self.gate.revocation(&self.lease) => revocation,
            () = poll_fn(|cx| step(&mut self.relay, cx)) => return Ok(()),
        };
        Err(self.end_by(revocation))
    }

    /// The record carries the refusal under the name that caused it.
    fn end_by(&mut self, revocation: Revocation) -> Refusal {
        if let Some(name) = &revocation.server_name {
            self.visit.aim_at(name);
        }
        revocation.refusal
    }

    async fn check_hello(&mut self) -> Result<(), Refusal> {
        let outcome = tokio::select! {
            biased;
            refusal = self.gate.revoked(&self.lease) => return Err(refusal),
            outcome = timeout(HELLO_DEADLINE, read_hello(&mut self.relay)) => outcome,
        };
        let Ok(sniff) = outcome else {
            return Err(Refusal::UnreadableHello);
        };
        match sniff {
            Sniff::Hello(Some(name)) if name != self.lease.target().host => {
                self.check_server_name(name).await
            }
            Sniff::Hello(_) | Sniff::NotTls => Ok(()),
            Sniff::NeedMore | Sniff::Malformed => Err(Refusal::UnreadableHello),
        }
    }

    /// The host that a plain HTTP request names, if it is not the tunnel's own.
    fn other_http_host(&self) -> Option<Host> {
        // A forwarded port is a server on this machine, which clients call by many names.
        if self.lease.arrival() == Arrival::Forwarded {
            return None;
        }
        let own_host = &self.lease.target().host;
        hello::http_hosts(self.relay.held()).find(|host| host != own_host)
    }

    /// Has the lease judge the name, and records the outcome.
    async fn check_server_name(&mut self, host: Host) -> Result<(), Refusal> {
        let port = self.lease.target().port;
        let name = Target { host, port };
        let record = self.visit.record();
        let mut name_visit = self.gate.visit(record.client, record.protocol);
        name_visit.aim_at(&name);

        let tenant = &self.gate.tenant;
        let judging = self.lease.with_server_name(&name, tenant, &mut name_visit);
        let outcome = tokio::select! {
            biased;
            refusal = self.gate.revoked(&self.lease) => Err(refusal.into()),
            outcome = judging => outcome.map_err(|refusal| Revocation {
                refusal,
                server_name: Some(Box::new(name.clone())),
            }),
        };
        match outcome {
            Ok(lease) => self.lease = lease,
            Err(revocation) => {
                name_visit.discard();
                return Err(self.end_by(revocation));
            }
        }
        // Only a name that no rule lists gets a record, so that a policy made from the log has it.
        if !matches!(
            name_visit.record().outcome,
            Ok(Grant::Unlisted | Grant::Approved)
        ) {
            name_visit.discard();
        }
        Ok(())
    }
}

/// Returns [`Sniff::NeedMore`] only if the connection ends in the middle of a hello.
async fn read_hello(relay: &mut Relay) -> Sniff {
    let mut sniffer = Sniffer::default();
    loop {
        let sniff = sniffer.feed(relay.held());
        if sniff != Sniff::NeedMore {
            return sniff;
        }
        let got_more = poll_fn(|cx| relay.poll_hold(cx)).await;
        if !got_more {
            return if sniffer.is_tls() {
                sniff
            } else {
                Sniff::NotTls
            };
        }
    }
}

impl Drop for RelayedTunnel {
    fn drop(&mut self) {
        self.visit.add_sent(self.relay.sent());
        self.visit.add_received(self.relay.received());
    }
}
