//! Proof that a target passed the rules, and the checks that follow from it.

use std::net::{IpAddr, SocketAddr};

use crate::index::Hit;
use crate::policy::Matches;
use crate::{
    Class, Decider, Denial, Host, Policy, Reason, Request, Requests, Rule, Target, Verdict,
    address, request,
};

/// Proof that the policy allows a target. Only [`Policy::judge`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Permit<'a> {
    policy: &'a Policy,
    target: &'a Target,
    /// The closest allow rule, if the target is listed.
    rule: Option<Hit>,
    /// The union of every matching allow rule's flags.
    flags: u8,
    download_only: bool,
}

/// An unlisted target that passes if an approver says so.
#[derive(Debug)]
pub struct Question<'a>(pub(crate) Permit<'a>);

/// Proof that an address passed the guard for a permitted target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Screened(SocketAddr);

impl<'a> Question<'a> {
    /// Takes the approver's yes. Deny rules and the address guard still apply.
    pub fn approve(self) -> Permit<'a> {
        self.0
    }
}

impl Screened {
    /// The address and port to dial.
    pub fn address(self) -> SocketAddr {
        self.0
    }
}

impl<'a> Permit<'a> {
    #[inline]
    pub(crate) fn new(
        policy: &'a Policy,
        target: &'a Target,
        rule: Option<Hit>,
        flags: u8,
    ) -> Self {
        Self {
            policy,
            target,
            rule,
            flags,
            download_only: policy.options.download_only,
        }
    }

    /// The permitted target.
    pub fn target(&self) -> &'a Target {
        self.target
    }

    /// The policy that made this permit.
    pub fn policy(&self) -> &'a Policy {
        self.policy
    }

    /// What allowed the target.
    pub fn by(&self) -> Decider<'a> {
        self.rule
            .map_or(Decider::Unlisted, |hit| self.policy.decider(hit))
    }

    /// Whether an address or range rule allows the target.
    pub fn by_address(&self) -> bool {
        self.flags & Hit::RANGE != 0
    }

    /// Decides whether `address`, which the target stands for, may be dialled. `own` says that it
    /// belongs to this machine.
    pub fn screen(&self, address: IpAddr, own: bool) -> Result<Screened, Denial<'a>> {
        let (policy, port) = (self.policy, self.target.port);
        let address = address.to_canonical();
        let (mut ranges, mut loses_limits) = (Matches::default(), false);
        let limits = |hit: Hit| {
            hit.is(Hit::REQUESTS)
                && hit.ports.contains(port)
                && policy.rules[hit.rule as usize].requests.is_limited()
        };
        for form in address::forms(address) {
            policy.index.address(form, &mut |hit| {
                ranges.add(hit, port);
                loses_limits |= limits(hit) && self.target.host != Host::Address(form);
            });
        }
        if let Some(hit) = ranges.deny {
            return Err(Denial {
                reason: Reason::Denied,
                by: policy.decider(hit),
            });
        }
        // Address rules open nothing for an unlisted target, nor for one that their limits would miss.
        let opened = if self.rule.is_none() || loses_limits {
            0
        } else {
            ranges.flags
        };
        let reason = match Class::of(address) {
            Class::Public if !own => None,
            Class::Public | Class::Internal
                if opened & Hit::OPENS != 0 || self.opens(address, own) =>
            {
                None
            }
            Class::Internal if self.looks_like_vpn(address) => Some(Reason::VpnRange),
            Class::Public | Class::Internal => Some(Reason::Internal),
            Class::Restricted => (opened & Hit::SINGLE == 0).then_some(Reason::Restricted),
            Class::Never => Some(Reason::Never),
        };
        reason.map_or(Ok(Screened(SocketAddr::new(address, port))), |reason| {
            Err(Denial {
                reason,
                by: self.by(),
            })
        })
    }

    /// Whether the target's own rules or the options open an internal `address`.
    fn opens(&self, address: IpAddr, own: bool) -> bool {
        let options = &self.policy.options;
        let by_name = match &self.target.host {
            Host::Name(name) if name.is_localhost() => {
                self.flags & Hit::SINGLE != 0 && address.is_loopback()
            }
            Host::Name(_) => {
                !own && options
                    .vpn_ranges
                    .iter()
                    .any(|range| range.contains(&address))
            }
            Host::Address(_) => false,
        };
        by_name
            || self.flags & Hit::PRIVATE != 0
            || (options.allow_local_binding && self.rule.is_some())
    }

    fn looks_like_vpn(&self, address: IpAddr) -> bool {
        let benchmarking =
            matches!(address, IpAddr::V4(ip) if matches!(ip.octets(), [198, 18 | 19, ..]));
        benchmarking && matches!(self.target.host, Host::Name(_))
    }

    /// The same permit for a forwarded port, which download-only leaves alone.
    #[must_use]
    pub fn forwarded(self) -> Self {
        Self {
            download_only: false,
            ..self
        }
    }

    /// Whether each request to the target must be seen and judged.
    pub fn limits_requests(&self) -> bool {
        let stated = self.request_rules();
        stated
            .iter()
            .any(|rule| rule.requests != Requests::Uninspected)
            || (self.download_only && stated.is_empty())
    }

    /// Whether rules limit the requests to `other`, another name for the target, in a way that this
    /// permit does not.
    pub fn sidesteps_limits_of(&self, other: &Target) -> bool {
        let Verdict::Allow(other) = self.policy.judge(other) else {
            return false;
        };
        let (own, theirs) = (self.limits(), other.limits());
        !theirs.is_empty() && (own.is_empty() || own.iter().any(|limit| !theirs.contains(limit)))
    }

    fn limits(&self) -> Vec<&'a Requests> {
        self.request_rules()
            .into_iter()
            .map(|rule| &rule.requests)
            .filter(|requests| requests.is_limited())
            .collect()
    }

    /// Whether a rule says that tunnels to the target must be left untouched.
    pub fn opts_out(&self) -> bool {
        let stated = self.request_rules();
        !stated.is_empty()
            && stated
                .iter()
                .all(|rule| rule.requests == Requests::Uninspected)
    }

    /// Judges one HTTP request to the target.
    pub fn admit(&self, request: &Request<'_>) -> Result<(), Denial<'a>> {
        let refuse = |fault, by| Denial {
            reason: Reason::Request(fault),
            by,
        };
        if self.download_only {
            request::check_download(request, || self.is_download_post(request))
                .map_err(|f| refuse(f, self.by()))?;
        }
        let mut outcome = Ok(());
        for rule in self
            .request_rules()
            .into_iter()
            .filter(|rule| rule.requests != Requests::Uninspected)
        {
            match rule.requests.check(request) {
                Ok(()) => return Ok(()),
                Err(fault) => outcome = outcome.and(Err(refuse(fault, Decider::Rule(rule)))),
            }
        }
        outcome
    }

    /// Whether `request` only reads, as download-only would judge it.
    pub fn is_download(&self, request: &Request<'_>) -> bool {
        request::check_download(request, || self.is_download_post(request)).is_ok()
    }

    fn is_download_post(&self, request: &Request<'_>) -> bool {
        let rules = self
            .allow_hits()
            .into_iter()
            .map(|hit| &self.policy.rules[hit.rule as usize]);
        request.parsed_path().is_ok_and(|path| {
            rules
                .flat_map(|r| &r.download_posts)
                .any(|glob| glob.matches(&path))
        })
    }

    /// Of the allow rules that speak of requests, those that name the host most closely. A plain
    /// allow never lifts a limit.
    fn request_rules(&self) -> Vec<&'a std::sync::Arc<Rule>> {
        if self.flags & Hit::REQUESTS == 0 {
            return Vec::new();
        }
        let mut hits = self.allow_hits();
        hits.retain(|hit| hit.is(Hit::REQUESTS));
        hits.sort_unstable_by_key(|hit| hit.rule);
        let closest = hits.iter().map(|hit| hit.rank).max();
        hits.iter()
            .filter(|hit| Some(hit.rank) == closest)
            .map(|hit| &self.policy.rules[hit.rule as usize])
            .collect()
    }

    fn allow_hits(&self) -> Vec<Hit> {
        let mut hits = Vec::new();
        self.policy.visit(&self.target.host, |hit| hits.push(hit));
        hits.retain(|hit| hit.ports.contains(self.target.port) && !hit.is(Hit::DENY));
        hits
    }
}
