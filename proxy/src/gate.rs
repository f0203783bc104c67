//! The one path from a target to an open connection: judge, resolve, screen, dial.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use outgate_matcher::{Decider, Host, Permit, Policy, Screened, Target, Verdict};
use tokio::sync::watch;

use crate::ask::Asker;
use crate::audit::Visit;
use crate::dial::Dialer;
use crate::dns::StandIns;
use crate::listen::Load;
use crate::resolve::{Patience, Resolver};
use crate::stream::Stream;
use crate::tls::OriginTls;
use crate::{Audit, Authority, Credential, Fault, Grant, Parent, Parents, Refusal};

/// The parts that every connection shares.
pub(crate) struct Gate {
    pub(crate) policy: watch::Sender<Current>,
    pub(crate) audit: Arc<dyn Audit>,
    pub(crate) asker: Option<Asker>,
    pub(crate) authority: Option<Authority>,
    pub(crate) credentials: Vec<Credential>,
    pub(crate) parents: Parents,
    pub(crate) max_connections: usize,
    pub(crate) splice: bool,
    pub(crate) resolver: Resolver,
    pub(crate) dialer: Dialer,
    pub(crate) origin_tls: OriginTls,
    pub(crate) stand_ins: StandIns,
    pub(crate) load: Load,
    pub(crate) draining: watch::Sender<bool>,
}

/// The policy in force, and how many came before it.
#[derive(Clone)]
pub(crate) struct Current {
    pub(crate) policy: Arc<Policy>,
    pub(crate) generation: u64,
}

/// What the connection will carry, which decides how a parent proxy is addressed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Carry {
    Tunnel,
    PlainHttp,
}

/// An open outbound connection.
pub(crate) struct Upstream {
    pub(crate) stream: Stream,
    pub(crate) lease: Lease,
    /// The parent that the stream ends at, when it expects absolute URLs.
    pub(crate) parent: Option<Arc<Parent>>,
}

/// What a later policy needs to judge an open connection again.
#[derive(Clone)]
pub(crate) struct Lease {
    pub(crate) target: Target,
    /// The address dialled; behind a parent, the first that the name resolved to here.
    pub(crate) address: Option<IpAddr>,
    pub(crate) generation: u64,
    /// An approver let the target through.
    pub(crate) approved: bool,
    /// The bytes pass unseen, so the connection must end once its requests are limited.
    pub(crate) unseen: bool,
    pub(crate) forwarded: bool,
    /// The TLS server name or first `Host`, where it differs from the target.
    pub(crate) server_name: Option<Box<Target>>,
}

impl Gate {
    pub(crate) fn current(&self) -> Current {
        self.policy.borrow().clone()
    }

    /// Applies the rules, and asks if they say so.
    pub(crate) async fn judge<'a>(
        &self,
        policy: &'a Policy,
        target: &'a Target,
        visit: &mut Visit,
    ) -> Result<Permit<'a>, Refusal> {
        let (permit, grant) = match (policy.judge(target), &self.asker) {
            (Verdict::Allow(permit), _) if matches!(permit.by(), Decider::Unlisted) => {
                (permit, Grant::Unlisted)
            }
            (Verdict::Allow(permit), _) => (permit, Grant::Rule),
            (Verdict::Deny(denial), _) => return Err(Refusal::denied(denial, policy, target)),
            (Verdict::Ask(question), Some(asker)) if Box::pin(asker.approves(target)).await => {
                (question.approve(), Grant::Approved)
            }
            (Verdict::Ask(_), _) => return Err(Refusal::Declined),
        };
        visit.grant(grant, permit.by().rule());
        Ok(permit)
    }

    /// Resolves once, and dials only what was screened.
    pub(crate) async fn connect(
        &self,
        permit: &Permit<'_>,
        generation: u64,
        carry: Carry,
        visit: &mut Visit,
    ) -> Result<Upstream, Refusal> {
        let (stream, address, parent) = match self.parents.route(permit.target(), carry) {
            None => {
                let found = self.resolve(permit).await?;
                let (socket, address) = self
                    .dialer
                    .dial(&self.screen(permit, &found, false)?)
                    .await?;
                (Stream::new(socket), Some(address), None)
            }
            Some(parent) => {
                let address = self.screen_for_parent(permit).await?;
                let stream = Box::pin(parent.open(self, permit, carry, visit.hops)).await?;
                (
                    stream,
                    address,
                    (carry == Carry::PlainHttp).then(|| parent.clone()),
                )
            }
        };
        visit.address = address;
        let (target, approved) = (permit.target().clone(), visit.is_approved());
        let lease = Lease {
            target,
            address,
            generation,
            approved,
            unseen: false,
            forwarded: false,
            server_name: None,
        };
        Ok(Upstream {
            stream,
            lease,
            parent,
        })
    }

    pub(crate) async fn resolve(&self, permit: &Permit<'_>) -> Result<Arc<[IpAddr]>, Refusal> {
        self.lookup(permit.target(), Some(permit), Patience::Full)
            .await
    }

    /// With a permit, a one-label name cannot sidestep the deny rules or the request limits of what it
    /// expands to.
    pub(crate) async fn lookup(
        &self,
        target: &Target,
        permit: Option<&Permit<'_>>,
        patience: Patience,
    ) -> Result<Arc<[IpAddr]>, Refusal> {
        let name = match &target.host {
            Host::Address(address) => return Ok([*address].into()),
            Host::Name(name) if name.is_localhost() => {
                return Ok([Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into());
            }
            Host::Name(name) => name,
        };
        for expanded in self.resolver.search_names(name) {
            let full = Target {
                host: Host::Name(expanded.clone()),
                port: target.port,
            };
            if let Some(Err(denial)) = permit.map(|permit| permit.policy().check_denied(&full)) {
                return Err(denial.into());
            }
            match self.resolver.lookup(&expanded, patience).await {
                Err(Refusal::Failed(Fault::NoSuchName, _)) => {}
                _ if permit.is_some_and(|permit| permit.sidesteps_limits_of(&full)) => {
                    return Err(Refusal::Inspection(
                        "it is short for a name whose requests are limited, so use that name",
                    ));
                }
                outcome => return outcome,
            }
        }
        self.resolver.lookup(name, patience).await
    }

    /// Keeps the addresses that pass the guard. With `all`, one that fails refuses them all.
    pub(crate) fn screen(
        &self,
        permit: &Permit<'_>,
        found: &[IpAddr],
        all: bool,
    ) -> Result<Vec<Screened>, Refusal> {
        let (mut passed, mut refusal) = (Vec::with_capacity(found.len()), None);
        for &address in found {
            match permit.screen(address, self.dialer.is_own(address)) {
                Ok(screened) if self.dialer.is_shielded(screened.address()) => {
                    return Err(Refusal::OwnPort);
                }
                Ok(screened) => passed.push(screened),
                Err(denial) => refusal = refusal.or(Some(denial.into())),
            }
        }
        refusal
            .filter(|_| all || passed.is_empty())
            .map_or(Ok(passed), Err)
    }

    /// The parent looks the name up again and may pick any of its addresses, so all must pass. A
    /// name that does not resolve here is left to the parent.
    async fn screen_for_parent(&self, permit: &Permit<'_>) -> Result<Option<IpAddr>, Refusal> {
        match self
            .lookup(permit.target(), Some(permit), Patience::Brief)
            .await
        {
            Ok(found) => Ok(self
                .screen(permit, &found, true)?
                .first()
                .map(|first| first.address().ip())),
            Err(refusal) if refusal.is_denial() => Err(refusal),
            Err(_) => Ok(None),
        }
    }

    /// Whether requests to the target must be seen, to judge them or to swap a credential.
    pub(crate) fn inspects(&self, permit: &Permit<'_>) -> bool {
        let brokered = || {
            self.credentials
                .iter()
                .any(|credential| credential.applies_to(permit.target()))
        };
        permit.limits_requests() || (brokered() && !permit.opts_out())
    }

    /// Waits until a new policy refuses the leased connection.
    pub(crate) async fn revoked(&self, lease: &Lease) -> Refusal {
        let (mut updates, mut seen) = (self.policy.subscribe(), lease.generation);
        loop {
            let current = updates.borrow_and_update().clone();
            if current.generation != seen
                && let Err(refusal) = self.renew(lease, &current.policy)
            {
                return refusal;
            }
            seen = current.generation;
            drop(current);
            // The sender lives in `self`, so this cannot fail.
            let _ = updates.changed().await;
        }
    }

    fn renew(&self, lease: &Lease, policy: &Policy) -> Result<(), Refusal> {
        let permit_for = |target| match policy.judge(target) {
            Verdict::Allow(permit) => Ok(permit),
            Verdict::Ask(question) if lease.approved => Ok(question.approve()),
            Verdict::Ask(_) => Err(Refusal::Declined),
            Verdict::Deny(denial) => Err(denial.into()),
        };
        let permit = permit_for(&lease.target)?;
        let permit = if lease.forwarded {
            permit.forwarded()
        } else {
            permit
        };
        self.screen(&permit, lease.address.as_slice(), true)?;
        let named = match &lease.server_name {
            Some(name) if permit.by_address() => {
                policy.check_denied(name).map(|()| permit_for(name).ok())?
            }
            Some(name) => Some(permit_for(name)?),
            None => None,
        };
        let named = named.filter(|_| !lease.forwarded);
        match lease.unseen
            && (self.inspects(&permit) || named.is_some_and(|named| self.inspects(&named)))
        {
            true => Err(Refusal::Inspection(
                "the new policy limits requests, and this connection cannot be inspected",
            )),
            false => Ok(()),
        }
    }
}
