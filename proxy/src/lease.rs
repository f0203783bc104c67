//! What was decided about an open connection, kept so that a later policy can judge it again.

use std::net::IpAddr;

use outgate_matcher::{Permit, Policy, Target, Verdict};

use crate::Refusal;
use crate::approval::Approval;
use crate::outbound::{Outbound, Resolution};
use crate::tenant::{Arrival, Clearance, Tenant, record_grant};
use crate::visit::Visit;

const NAME_IS_LIMITED: Refusal =
    Refusal::Inspection("its requests are limited, and this tunnel is to another host");
const NEWLY_LIMITED: Refusal =
    Refusal::Inspection("the new policy limits requests, and this connection cannot be inspected");

/// The terms on which a connection stays open. A lease never changes: a connection that names a
/// server or switches protocols gets a new one.
#[derive(Clone)]
pub(crate) struct Lease {
    target: Target,
    resolution: Resolution,
    /// The generation of the policy that judged the target.
    generation: u64,
    approval: Approval,
    arrival: Arrival,
    visibility: Visibility,
    /// Few tunnels have one, so the box keeps the others small.
    server_name: Option<Box<ServerName>>,
}

/// Whether the proxy judges the requests on a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visibility {
    Inspected,
    /// The bytes pass unread, so the connection must end if a new policy limits its requests.
    Opaque,
}

/// The TLS server name or first `Host` in a tunnel, where it differs from the tunnel's target.
#[derive(Clone)]
struct ServerName {
    target: Target,
    /// An approval of the tunnel's target does not cover this name, nor the other way round.
    approval: Approval,
}

/// Why a new policy ends a connection.
pub(crate) struct Revocation {
    pub(crate) refusal: Refusal,
    /// The server name, if the policy refuses that and not the connection's target.
    pub(crate) server_name: Option<Box<Target>>,
}

impl From<Refusal> for Revocation {
    fn from(refusal: Refusal) -> Self {
        Self {
            refusal,
            server_name: None,
        }
    }
}

impl Lease {
    pub(crate) fn new(
        clearance: &Clearance<'_>,
        resolution: Resolution,
        visibility: Visibility,
    ) -> Self {
        Self {
            target: clearance.permit.target().clone(),
            resolution,
            generation: clearance.generation,
            approval: clearance.approval,
            arrival: clearance.arrival,
            visibility,
            server_name: None,
        }
    }

    /// Judges the server name that a tunnel's client has sent, and returns a lease that covers it.
    /// If the name needed a permit of its own, `visit` notes why it got one.
    pub(crate) async fn with_server_name(
        &self,
        target: &Target,
        tenant: &Tenant,
        visit: &mut Visit,
    ) -> Result<Self, Refusal> {
        let policy = tenant.current_policy().policy;
        let mut approval = Approval::NotGiven;
        let mut outcome = self.judge_server_name(target, approval, &policy, tenant);
        if matches!(outcome, Err(Refusal::Declined)) {
            approval = tenant.ask(target).await;
            outcome = self.judge_server_name(target, approval, &policy, tenant);
        }
        if let Some(permit) = outcome? {
            record_grant(visit, &permit, approval);
        }
        let server_name = ServerName {
            target: target.clone(),
            approval,
        };
        Ok(Self {
            server_name: Some(Box::new(server_name)),
            ..self.clone()
        })
    }

    /// The lease for a connection that switches from HTTP to another protocol. `permit` is that of
    /// the request that asked for the switch.
    pub(crate) fn after_upgrade(self, permit: &Permit<'_>, tenant: &Tenant) -> Self {
        // If requests are limited already, the switch itself passed those limits.
        let visibility = if tenant.must_inspect(permit) {
            Visibility::Inspected
        } else {
            Visibility::Opaque
        };
        Self { visibility, ..self }
    }

    /// Judges the connection as `policy` would judge a new one, except that nobody is asked: where
    /// the policy would ask, only an approval that the connection already has counts.
    pub(crate) fn renew(
        &self,
        policy: &Policy,
        tenant: &Tenant,
        outbound: &Outbound,
    ) -> Result<(), Revocation> {
        let permit = judge_without_asking(policy, &self.target, self.approval)?;
        let permit = self.arrival.adjust(permit);
        outbound.screen_again(&permit, &self.resolution)?;
        if let Some(name) = &self.server_name
            && let Err(refusal) =
                self.judge_server_name(&name.target, name.approval, policy, tenant)
        {
            let refusal = match refusal {
                Refusal::Inspection(_) => NEWLY_LIMITED,
                other => other,
            };
            return Err(Revocation {
                refusal,
                server_name: Some(Box::new(name.target.clone())),
            });
        }
        if self.visibility == Visibility::Opaque && tenant.must_inspect(&permit) {
            return Err(NEWLY_LIMITED.into());
        }
        Ok(())
    }

    /// One address can serve many sites, so the site that the client names must pass the rules too.
    /// This is the only place that decides that, for new tunnels and after a reload.
    ///
    /// Returns the name's permit, or `None` if it needs none because an address rule allows the
    /// tunnel. Deny rules and request limits apply to the name in both cases.
    fn judge_server_name<'a>(
        &self,
        name: &'a Target,
        approval: Approval,
        policy: &'a Policy,
        tenant: &Tenant,
    ) -> Result<Option<Permit<'a>>, Refusal> {
        let reject_limited = |permit| {
            if tenant.must_inspect(&self.arrival.adjust(permit)) {
                return Err(NAME_IS_LIMITED);
            }
            Ok(())
        };
        if self.is_allowed_by_address(policy) {
            policy.check_denied(name)?;
            if let Verdict::Allow(permit) = policy.judge(name) {
                reject_limited(permit)?;
            }
            return Ok(None);
        }
        let permit = judge_without_asking(policy, name, approval)?;
        reject_limited(permit)?;
        Ok(Some(permit))
    }

    fn is_allowed_by_address(&self, policy: &Policy) -> bool {
        matches!(policy.judge(&self.target), Verdict::Allow(permit) if permit.by_address())
    }

    pub(crate) fn target(&self) -> &Target {
        &self.target
    }

    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.resolution.address
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn arrival(&self) -> Arrival {
        self.arrival
    }

    pub(crate) fn visibility(&self) -> Visibility {
        self.visibility
    }
}

/// Where the policy would ask, only an `approval` that has been given already counts.
pub(crate) fn judge_without_asking<'a>(
    policy: &'a Policy,
    target: &'a Target,
    approval: Approval,
) -> Result<Permit<'a>, Refusal> {
    match policy.judge(target) {
        Verdict::Allow(permit) => Ok(permit),
        Verdict::Ask(question) if approval == Approval::Given => Ok(question.approve()),
        Verdict::Ask(_) => Err(Refusal::Declined),
        Verdict::Deny(denial) => Err(Refusal::denied(denial, policy, target)),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use outgate_matcher::{Options, Requests, Rule, Unlisted};

    use super::*;
    use crate::approval::Approvals;
    use crate::tls::{MoreRoots, OriginTls};
    use crate::{Answer, Client, Parents, Protocol, Record};

    const HOST: &str = "host.example.com:443";
    /// A public address, so that the address guard lets it be approved.
    const ADDRESS: &str = "192.175.48.11:443";
    /// The server name that every tunnel in these tests sends.
    const NAME: &str = "name.example.com:443";

    /// A tunnel that sends [`NAME`]. Its approver says yes to `approved` alone. Nothing is dialled.
    struct Case {
        target: &'static str,
        arrival: Arrival,
        approved: Option<&'static str>,
    }

    const TO_HOST: Case = Case {
        target: HOST,
        arrival: Arrival::Requested,
        approved: None,
    };

    impl Case {
        /// Opens the tunnel under `before`, and judges it again under `after`. Checks that a new
        /// tunnel gets the same verdict from `after`, and returns that verdict.
        async fn reload(&self, before: Policy, after: Policy) -> Result<(), &'static str> {
            let tenant = self.tenant(before);
            let lease = self.open(&tenant).await.unwrap();
            tenant.set_policy(after);

            let policy = tenant.current_policy().policy;
            let renewed = lease.renew(
                &policy,
                &tenant,
                &Outbound::new(Parents::default(), OriginTls::new(MoreRoots::default())),
            );
            let renewed = renewed.map_err(|revocation| revocation.refusal.code());
            let fresh = self.open(&tenant).await;
            assert_eq!(renewed, fresh.map(|_| ()).map_err(|refusal| refusal.code()));
            renewed
        }

        fn tenant(&self, policy: Policy) -> Tenant {
            let approved = self.approved;
            let approvals = Approvals::new(move |target: Target| async move {
                if approved == Some(&target.to_string()) {
                    Answer::Once
                } else {
                    Answer::No
                }
            });
            Tenant::new(policy, Some(approvals), Vec::new())
        }

        async fn open(&self, tenant: &Tenant) -> Result<Lease, Refusal> {
            let mut visit = Visit::new(Arc::new(|_: &Record| ()), Client::Unix, Protocol::Tcp);
            let target = self.target.parse().unwrap();
            let name = NAME.parse().unwrap();
            let version = tenant.current_policy();
            let clearance = tenant
                .judge(&version, &target, self.arrival, &mut visit)
                .await?;
            let lease = Lease::new(&clearance, Resolution::default(), Visibility::Opaque);
            lease.with_server_name(&name, tenant, &mut visit).await
        }
    }

    fn allow(pattern: &str) -> Rule {
        Rule::allow(pattern).unwrap()
    }

    fn allow_only_get(pattern: &str) -> Rule {
        let mut rule = allow(pattern);
        rule.requests = Requests::Limited {
            methods: Some(["GET".to_owned()].into()),
            paths: None,
        };
        rule
    }

    fn policy(rules: impl IntoIterator<Item = Rule>) -> Policy {
        Policy::from_rules(rules).unwrap()
    }

    fn allow_both() -> Policy {
        policy([allow(HOST), allow(NAME)])
    }

    fn asking(rules: impl IntoIterator<Item = Rule>) -> Policy {
        let mut options = Options::default();
        options.unlisted = Unlisted::Ask;
        Policy::new(rules, options).unwrap()
    }

    fn download_only(rules: impl IntoIterator<Item = Rule>) -> Policy {
        let mut options = Options::default();
        options.unlisted = Unlisted::Ask;
        options.download_only = true;
        Policy::new(rules, options).unwrap()
    }

    #[tokio::test]
    async fn a_tunnel_stays_open_while_its_name_is_allowed() {
        assert_eq!(TO_HOST.reload(allow_both(), allow_both()).await, Ok(()));
    }

    #[tokio::test]
    async fn a_tunnel_closes_when_its_name_is_no_longer_listed() {
        let after = policy([allow(HOST)]);
        assert_eq!(TO_HOST.reload(allow_both(), after).await, Err("unlisted"));
    }

    #[tokio::test]
    async fn new_limits_on_the_name_close_a_tunnel_however_it_arrived() {
        for arrival in [Arrival::Requested, Arrival::Captured, Arrival::Forwarded] {
            let case = Case { arrival, ..TO_HOST };
            let after = policy([allow(HOST), allow_only_get(NAME)]);
            assert_eq!(
                case.reload(allow_both(), after).await,
                Err("not-inspectable")
            );
        }
    }

    #[tokio::test]
    async fn download_only_leaves_the_name_on_a_forwarded_port_alone() {
        let after = || download_only([allow(HOST), allow(NAME)]);
        let forwarded = Case {
            arrival: Arrival::Forwarded,
            ..TO_HOST
        };
        assert_eq!(forwarded.reload(allow_both(), after()).await, Ok(()));
        assert_eq!(
            TO_HOST.reload(allow_both(), after()).await,
            Err("not-inspectable")
        );
    }

    #[tokio::test]
    async fn an_approval_of_the_name_covers_only_the_name() {
        let case = Case {
            approved: Some(NAME),
            ..TO_HOST
        };
        let before = || asking([allow(HOST)]);
        assert_eq!(case.reload(before(), before()).await, Ok(()));
        assert_eq!(case.reload(before(), asking([])).await, Err("declined"));
    }

    #[tokio::test]
    async fn an_approval_of_the_target_covers_only_the_target() {
        let case = Case {
            approved: Some(HOST),
            ..TO_HOST
        };
        let before = || asking([allow(NAME)]);
        assert_eq!(case.reload(before(), before()).await, Ok(()));
        assert_eq!(case.reload(before(), asking([])).await, Err("declined"));
    }

    #[tokio::test]
    async fn under_an_address_rule_a_name_need_not_be_listed_but_must_not_be_denied() {
        let case = Case {
            target: ADDRESS,
            ..TO_HOST
        };
        let before = || policy([allow(ADDRESS)]);
        let denying = policy([allow(ADDRESS), Rule::deny(NAME).unwrap()]);
        assert_eq!(case.reload(before(), before()).await, Ok(()));
        assert_eq!(case.reload(before(), denying).await, Err("denylist"));
    }

    #[tokio::test]
    async fn under_an_address_rule_limits_on_the_name_still_close_the_tunnel() {
        let case = Case {
            target: ADDRESS,
            ..TO_HOST
        };
        let before = policy([allow(ADDRESS)]);
        let after = policy([allow(ADDRESS), allow_only_get(NAME)]);
        assert_eq!(case.reload(before, after).await, Err("not-inspectable"));
    }

    #[tokio::test]
    async fn under_an_address_rule_an_earlier_approval_changes_nothing() {
        let case = Case {
            target: ADDRESS,
            approved: Some(ADDRESS),
            ..TO_HOST
        };
        let mut uninspected = allow(ADDRESS);
        uninspected.requests = Requests::Uninspected;
        let before = asking([allow(NAME)]);
        let after = download_only([uninspected]);
        assert_eq!(case.reload(before, after).await, Ok(()));
    }
}
