//! The one path from a target to an open connection: judge, resolve, screen, dial.

mod identity;
mod renewal;
mod through_parent;

use std::sync::Arc;

use outgate_matcher::{Host, Permit, Target};
use parking_lot::Mutex;

use crate::identity::{Badge, LoginUse};
use crate::lease::{Lease, Visibility};
use crate::outbound::{MustPass, Resolution};
use crate::parent::{Dialect, Hops, Payload};
use crate::seats::Seat;
use crate::shared::Shared;
use crate::stream::Stream;
use crate::tenant::{Arrival, Clearance, Tenant};
use crate::tenants::Tenants;
use crate::tls::Offer;
use crate::visit::Visit;
use crate::{Client, Parent, Protocol, Refusal};

/// One tenant's way out. It joins that tenant's rules to the parts that all tenants share.
///
/// Each client of a proxy listener has a gate of its own, which remembers why it has that tenant.
pub(crate) struct Gate {
    pub(crate) shared: Arc<Shared>,
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) tenants: Arc<Tenants>,
    badge: Badge,
    logins: LoginUse,
    /// Where the requests on one connection have different gates, this passes from each to the next.
    seat: Mutex<Option<Seat>>,
}

/// What a new outbound connection will carry.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub(crate) payload: Payload,
    pub(crate) visibility: Visibility,
    pub(crate) hops: Hops,
}

/// An open outbound connection.
pub(crate) struct Upstream {
    pub(crate) stream: Stream,
    pub(crate) lease: Lease,
    /// Set if the stream ends at a parent proxy, which expects requests with absolute URLs.
    pub(crate) parent: Option<Arc<Parent>>,
}

/// An outbound connection that has no lease yet.
struct Reached {
    stream: Stream,
    resolution: Resolution,
    /// Set if the stream ends at a parent proxy.
    ends_at: Option<Arc<Parent>>,
}

impl Gate {
    /// Judges the target of a tunnel, and connects to it.
    pub(crate) async fn open(
        &self,
        target: &Target,
        arrival: Arrival,
        hops: Hops,
        visit: &mut Visit,
    ) -> Result<Upstream, Refusal> {
        visit.aim_at(target);
        let version = self.tenant.current_policy();
        let clearance = self.tenant.judge(&version, target, arrival, visit).await?;
        let traffic = self.tunnel_traffic(&clearance, hops);
        self.connect(&clearance, traffic, visit).await
    }

    /// Connects to a target that has been judged. The name is resolved once, and only the screened
    /// addresses are dialled.
    pub(crate) async fn connect(
        &self,
        clearance: &Clearance<'_>,
        traffic: Traffic,
        visit: &mut Visit,
    ) -> Result<Upstream, Refusal> {
        // The entries may have changed before the clearance was given, which no renewal would notice.
        self.confirm_identity()?;
        let permit = &clearance.permit;
        let parents = &self.shared.outbound.parents;
        let reached = match parents.route(permit.target(), traffic.payload) {
            // The box keeps this large future out of the future of a direct connection.
            Some(parent) => Box::pin(self.reach_through(parent, permit, traffic)).await?,
            None => self.reach_directly(permit).await?,
        };
        visit.set_address(reached.resolution.address);
        Ok(Upstream {
            stream: reached.stream,
            lease: Lease::new(clearance, reached.resolution, traffic.visibility),
            parent: reached.ends_at,
        })
    }

    /// Starts TLS with an origin, resuming one of this tenant's sessions if it can.
    pub(crate) async fn secure(
        &self,
        stream: Stream,
        host: &Host,
        offer: Offer,
    ) -> Result<Stream, Refusal> {
        let tls = &self.shared.outbound.tls;
        let sessions = self.tenant.sessions.with_origins();
        tls.secure(stream, host, offer, sessions).await
    }

    async fn reach_directly(&self, permit: &Permit<'_>) -> Result<Reached, Refusal> {
        let outbound = &self.shared.outbound;
        outbound.parents.check_direct(permit.target())?;
        let found = outbound.resolve(permit).await?;
        let screened = outbound.screen(permit, &found.addresses, MustPass::Any)?;
        let (socket, address) = outbound.dialer.dial(&screened).await?;
        Ok(Reached {
            stream: Stream::new(socket),
            resolution: Resolution {
                address: Some(address),
                expansion: found.expansion,
            },
            ends_at: None,
        })
    }

    fn tunnel_traffic(&self, clearance: &Clearance<'_>, hops: Hops) -> Traffic {
        let target = clearance.permit.target();
        let parents = &self.shared.outbound.parents;
        // Most HTTP parents refuse a CONNECT to port 80. If the client did not ask for a tunnel
        // itself, the proxy reads its requests and sends them to the parent as plain HTTP.
        let as_plain_http = clearance.arrival != Arrival::Requested
            && target.port == 80
            && parents.route(target, Payload::Tunnel).is_some();
        let payload = if as_plain_http {
            Payload::PlainHttp
        } else {
            Payload::Tunnel
        };
        // A SOCKS parent takes plain HTTP as it takes any other bytes.
        let is_rewritten = as_plain_http
            && parents
                .route(target, payload)
                .is_none_or(|parent| parent.dialect() == Dialect::Http);
        let visibility = if is_rewritten || self.tenant.must_inspect(&clearance.permit) {
            Visibility::Inspected
        } else {
            Visibility::Opaque
        };
        Traffic {
            payload,
            visibility,
            hops,
        }
    }

    /// Starts the record of one tunnel, request or refusal.
    pub(crate) fn visit(&self, client: Client, protocol: Protocol) -> Visit {
        let mut visit = Visit::new(self.shared.audit.clone(), client, protocol);
        visit.set_identity(self.tenant.name().cloned());
        if let Some(names) = &self.badge.certificate
            && self.tenant.name().is_none()
        {
            visit.set_unknown_certificate(names.summary());
        }
        visit
    }
}
