//! The one path from a target to an open connection: judge, resolve, screen, dial.

mod identity;

use std::sync::Arc;

use outgate_matcher::{Host, Permit, Policy, Target};

use crate::identity::{Badge, LoginUse};
use crate::lease::{Lease, Revocation, Visibility};
use crate::outbound::{MustPass, Resolution};
use crate::parent::{Dialect, Hops, Payload, TunnelFailure};
use crate::seats::Seat;
use crate::shared::Shared;
use crate::stream::Stream;
use crate::tenant::{Arrival, Clearance, Tenant};
use crate::tenants::Tenants;
use crate::tls::Offer;
use crate::visit::Visit;
use crate::{Client, Fault, Parent, Protocol, Refusal, dial};

/// How many of a name's addresses a parent is asked for, one after another.
const MAX_ADDRESSES_OFFERED: usize = 4;

/// One tenant's way out. It joins that tenant's rules to the parts that all tenants share.
///
/// Each client of a proxy listener has a gate of its own, which remembers why it has that tenant.
pub(crate) struct Gate {
    pub(crate) shared: Arc<Shared>,
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) tenants: Arc<Tenants>,
    badge: Badge,
    logins: LoginUse,
    seat: Option<Seat>,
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

    async fn reach_through(
        &self,
        parent: &Arc<Parent>,
        permit: &Permit<'_>,
        traffic: Traffic,
    ) -> Result<Reached, Refusal> {
        if parent.dialect() == Dialect::SocksByAddress {
            return self.tunnel_by_address(parent, permit, traffic.hops).await;
        }
        let outbound = &self.shared.outbound;
        let resolution = outbound.screen_for_parent(permit).await?;
        traffic.hops.reject_loop()?;
        let mut stream = outbound.reach_parent(parent, permit).await?;
        let mut ends_at = None;
        if traffic.payload == Payload::PlainHttp && parent.dialect() == Dialect::Http {
            ends_at = Some(parent.clone());
        } else {
            let target = permit.target();
            parent
                .open_tunnel(&mut stream, target, traffic.hops)
                .await?;
        }
        Ok(Reached {
            stream,
            resolution,
            ends_at,
        })
    }

    /// The parent is given a screened address, so the guard holds as it does with no parent.
    async fn tunnel_by_address(
        &self,
        parent: &Parent,
        permit: &Permit<'_>,
        hops: Hops,
    ) -> Result<Reached, Refusal> {
        let outbound = &self.shared.outbound;
        let found = outbound.resolve(permit).await?;
        let screened = outbound.screen(permit, &found.addresses, MustPass::Any)?;
        hops.reject_loop()?;
        let addresses = screened.iter().map(|screened| screened.address()).collect();
        let mut first_refusal = None;
        for address in dial::alternate_families(addresses)
            .into_iter()
            .take(MAX_ADDRESSES_OFFERED)
        {
            let mut stream = outbound.reach_parent(parent, permit).await?;
            match parent.open_tunnel(&mut stream, &address.into(), hops).await {
                Ok(()) => {
                    return Ok(Reached {
                        stream,
                        resolution: Resolution {
                            address: Some(address.ip()),
                            expansion: found.expansion,
                        },
                        ends_at: None,
                    });
                }
                Err(TunnelFailure::OfTarget(refusal)) => first_refusal.get_or_insert(refusal),
                Err(TunnelFailure::OfParent(refusal)) => return Err(refusal),
            };
        }
        Err(first_refusal.unwrap_or(Fault::NoSuchName.into()))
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

    /// Waits until a new policy refuses the leased connection, and returns why.
    pub(crate) async fn revoked(&self, lease: &Lease) -> Refusal {
        self.revocation(lease).await.refusal
    }

    /// The same for a tunnel, which may also end over its server name.
    pub(crate) async fn revocation(&self, lease: &Lease) -> Revocation {
        let renew = |policy: &Policy| self.renew(lease, policy);
        self.tenant.first_refusal(lease.generation(), renew).await
    }

    /// Fails if a policy that is newer than the lease refuses its connection.
    pub(crate) fn confirm(&self, lease: &Lease) -> Result<(), Refusal> {
        let Some(policy) = self.tenant.policy_after(lease.generation()) else {
            return Ok(());
        };
        let outcome = self.renew(lease, &policy);
        outcome.map_err(|revocation| revocation.refusal)
    }

    fn renew(&self, lease: &Lease, policy: &Policy) -> Result<(), Revocation> {
        self.confirm_identity()?;
        lease.renew(policy, &self.tenant, &self.shared.outbound)
    }

    /// Starts the record of one tunnel, request or refusal.
    pub(crate) fn visit(&self, client: Client, protocol: Protocol) -> Visit {
        let mut visit = Visit::new(self.shared.audit.clone(), client, protocol);
        visit.set_identity(self.tenant.name().cloned());
        visit
    }
}
