//! What one client has: its policy, its approver, its credentials and its limit.

use std::sync::Arc;

use outgate_matcher::{Decider, Permit, Policy, Target, Verdict};
use tokio::sync::watch;

use crate::approval::{Approval, Approvals};
use crate::credential::Broker;
use crate::seats::Seats;
use crate::sessions::Sessions;
use crate::visit::Visit;
use crate::{Credential, Grant, Refusal};

/// The state that must never cross between clients that have different policies.
pub(crate) struct Tenant {
    /// A tenant with no name serves many clients.
    name: Option<Arc<str>>,
    seats: Arc<Seats>,
    /// Bridges are counted apart, so that they take no room from the connections that they carry.
    bridge_seats: Arc<Seats>,
    policy: watch::Sender<PolicyVersion>,
    approvals: Option<Approvals>,
    broker: Broker,
    pub(crate) sessions: Sessions,
}

#[derive(Clone)]
pub(crate) struct PolicyVersion {
    pub(crate) policy: Arc<Policy>,
    /// How many policies came before this one.
    pub(crate) generation: u64,
}

/// How the proxy learnt a connection's target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// The client asked for it, in HTTP or SOCKS5.
    Requested,
    /// The client connected to it, and the kernel redirected the connection here.
    Captured,
    /// The client connected to a forwarded port, which always leads to it.
    Forwarded,
}

/// The permit for a target, with the circumstances in which it was given.
pub(crate) struct Clearance<'a> {
    pub(crate) permit: Permit<'a>,
    pub(crate) generation: u64,
    pub(crate) approval: Approval,
    pub(crate) arrival: Arrival,
}

impl Tenant {
    pub(crate) fn new(
        policy: Policy,
        approvals: Option<Approvals>,
        credentials: Vec<Credential>,
    ) -> Self {
        Self::of(None, Arc::new(policy), approvals, Broker::new(credentials))
    }

    /// The tenant of a named client. It has this one's approver and credentials, and `more`.
    pub(crate) fn for_client(
        &self,
        name: Arc<str>,
        policy: Arc<Policy>,
        more: &[Arc<Credential>],
    ) -> Self {
        let approvals = self.approvals.as_ref();
        let approvals = approvals.map(|approvals| approvals.for_client(Some(name.clone())));
        Self::of(Some(name), policy, approvals, self.broker.with(more))
    }

    /// A second tenant for clients with no name. It counts against this one's limit.
    pub(crate) fn under_other_policy(&self, policy: Arc<Policy>) -> Self {
        let approvals = self.approvals.as_ref();
        let approvals = approvals.map(|approvals| approvals.for_client(None));
        Self {
            seats: self.seats.clone(),
            ..Self::of(None, policy, approvals, self.broker.with(&[]))
        }
    }

    fn of(
        name: Option<Arc<str>>,
        policy: Arc<Policy>,
        approvals: Option<Approvals>,
        broker: Broker,
    ) -> Self {
        let first = PolicyVersion {
            policy,
            generation: 0,
        };
        Self {
            name,
            seats: Arc::new(Seats::unlimited()),
            bridge_seats: Arc::new(Seats::unlimited()),
            policy: watch::Sender::new(first),
            approvals,
            broker,
            sessions: Sessions::default(),
        }
    }

    /// Applies the rules, and asks the approver if they say so.
    pub(crate) async fn judge<'a>(
        &self,
        version: &'a PolicyVersion,
        target: &'a Target,
        arrival: Arrival,
        visit: &mut Visit,
    ) -> Result<Clearance<'a>, Refusal> {
        let mut approval = Approval::NotGiven;
        let permit = match version.policy.judge(target) {
            Verdict::Allow(permit) => permit,
            Verdict::Deny(denial) => return Err(Refusal::denied(denial, &version.policy, target)),
            Verdict::Ask(question) => {
                // Asking is rare, and the box keeps its state out of every connection's future.
                approval = Box::pin(self.ask(target)).await;
                if approval == Approval::NotGiven {
                    return Err(Refusal::Declined);
                }
                question.approve()
            }
        };
        record_grant(visit, &permit, approval);
        Ok(Clearance {
            permit: arrival.adjust(permit),
            generation: version.generation,
            approval,
            arrival,
        })
    }

    /// Without an approver, the answer is no.
    pub(crate) async fn ask(&self, target: &Target) -> Approval {
        match &self.approvals {
            Some(approvals) => approvals.ask(target).await,
            None => Approval::NotGiven,
        }
    }

    /// Whether the proxy must read the requests to the target, to judge them or to swap a
    /// credential in.
    pub(crate) fn must_inspect(&self, permit: &Permit<'_>) -> bool {
        if permit.limits_requests() {
            return true;
        }
        self.broker.has_credential_for(permit.target()) && !permit.opts_out()
    }

    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        self.name.as_ref()
    }

    pub(crate) fn seats(&self) -> &Arc<Seats> {
        &self.seats
    }

    pub(crate) fn bridge_seats(&self) -> &Arc<Seats> {
        &self.bridge_seats
    }

    pub(crate) fn broker(&self) -> &Broker {
        &self.broker
    }

    pub(crate) fn current_policy(&self) -> PolicyVersion {
        self.policy.borrow().clone()
    }

    /// The current policy, unless it is still that of `generation`.
    pub(crate) fn policy_after(&self, generation: u64) -> Option<Arc<Policy>> {
        let version = self.policy.borrow();
        (version.generation != generation).then(|| version.policy.clone())
    }

    /// Calls `judge` with each policy after that of `generation`, and returns its first refusal.
    pub(crate) async fn first_refusal<R>(
        &self,
        mut generation: u64,
        judge: impl Fn(&Policy) -> Result<(), R>,
    ) -> R {
        let mut versions = self.policy.subscribe();
        loop {
            // The block ends before the wait, so that no connection keeps an old policy alive.
            {
                let version = versions.borrow_and_update().clone();
                if version.generation != generation {
                    if let Err(refusal) = judge(&version.policy) {
                        return refusal;
                    }
                    generation = version.generation;
                }
            }
            // The sender lives in `self`, so this cannot fail.
            let _ = versions.changed().await;
        }
    }

    /// Has each connection judged again, at which it finds that this tenant is no longer in force.
    pub(crate) fn dismiss(&self) {
        self.set_policy(self.current_policy().policy);
    }

    pub(crate) fn set_policy(&self, policy: impl Into<Arc<Policy>>) {
        let policy = policy.into();
        if let Some(approvals) = &self.approvals {
            approvals.forget_until_reload();
        }
        self.policy.send_modify(|version| {
            version.policy = policy;
            version.generation += 1;
        });
    }
}

impl Arrival {
    /// Frees a forwarded port from the download-only setting, unless it is a registry.
    pub(crate) fn adjust(self, permit: Permit<'_>) -> Permit<'_> {
        match self {
            Self::Forwarded => permit.forwarded(),
            Self::Requested | Self::Captured => permit,
        }
    }
}

/// Notes on `visit` why the permit's target was let through.
pub(crate) fn record_grant(visit: &mut Visit, permit: &Permit<'_>, approval: Approval) {
    let decider = permit.by();
    let grant = if approval == Approval::Given {
        Grant::Approved
    } else if matches!(decider, Decider::Unlisted) {
        Grant::Unlisted
    } else {
        Grant::Rule
    };
    visit.grant(grant, decider.rule());
}
