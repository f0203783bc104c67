//! Proof that a target passed the rules, and the checks that follow from it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use foldhash::HashSet;

use crate::glob::PathSearch;
use crate::hit::{Flags, Hit, Matches};
use crate::{
    Class, Decider, Denial, Host, Policy, Reason, Request, RequestFault, Requests, Rule, Target,
    address,
};

/// Proof that the policy allows a target. Only [`Policy::judge`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Permit<'a> {
    policy: &'a Policy,
    target: &'a Target,
    /// The closest allow rule, if the target is listed.
    rule: Option<Hit>,
    /// The union of every matching allow rule's flags.
    flags: Flags,
    /// The policy's setting, unless the target is a forwarded port that is no registry.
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
        flags: Flags,
    ) -> Self {
        Self {
            policy,
            target,
            rule,
            flags,
            download_only: policy.options.download_only,
        }
    }

    /// A permit that serves only to ask `policy` about its limits on requests to `target`.
    fn for_limits(policy: &'a Policy, target: &'a Target) -> Self {
        let mut matches = Matches::default();
        policy.visit(&target.host, |hit| matches.add(hit, target.port));
        Self {
            download_only: false,
            ..Self::new(policy, target, matches.allow, matches.flags)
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
        match self.rule {
            Some(hit) if hit.has(Flags::LIST) => {
                let entry = self.policy.find_in_allow_lists(&self.target.host);
                entry.unwrap_or(Decider::Unlisted)
            }
            Some(hit) => self.policy.decider(hit),
            None => Decider::Unlisted,
        }
    }

    /// Whether an address or range rule allows the target.
    pub fn by_address(&self) -> bool {
        self.flags.contains(Flags::RANGE)
    }

    /// Decides whether `address`, which the target stands for, may be dialled. `own` says that it
    /// belongs to this machine.
    pub fn screen(&self, address: IpAddr, own: bool) -> Result<Screened, Denial<'a>> {
        let address = address.to_canonical();
        let address_rules = self.apply_address_rules(address)?;
        let screened = Screened(SocketAddr::new(address, self.target.port));

        let class = Class::of(address);
        let reason = match class {
            Class::Public if !own => return Ok(screened),
            // This machine's own public addresses are guarded like internal ones.
            Class::Public | Class::Internal => {
                if address_rules.contains(Flags::OPENS) || self.opens(address, own) {
                    return Ok(screened);
                }
                if class == Class::Internal && self.looks_like_vpn(address) {
                    Reason::VpnRange
                } else {
                    Reason::Internal
                }
            }
            Class::Restricted if address_rules.contains(Flags::SINGLE) => return Ok(screened),
            Class::Restricted => Reason::Restricted,
            Class::Never => Reason::Never,
        };
        Err(Denial {
            reason,
            by: self.by(),
        })
    }

    /// Fails if a rule denies `address`. Otherwise gives the flags of the rules that may open it.
    #[inline]
    fn apply_address_rules(&self, address: IpAddr) -> Result<Flags, Denial<'a>> {
        let mut matches = Matches::default();
        // A rule's limits on requests apply only when the target is that address itself. Reaching
        // the address under another name would get around them.
        let mut loses_limits = false;
        for form in address::forms(address) {
            for layer in self.policy.layers() {
                layer.index.address(form, &mut |hit| {
                    matches.add(hit, self.target.port);
                    if self.is_limiting(hit) && self.target.host != Host::Address(form) {
                        loses_limits = true;
                    }
                });
            }
        }
        if let Some(hit) = matches.deny {
            return Err(Denial::denied_by(self.policy.decider(hit)));
        }
        let is_unlisted = self.rule.is_none();
        if is_unlisted || loses_limits || self.loses_further_limits(address) {
            return Ok(Flags::empty());
        }
        Ok(matches.flags)
    }

    /// Whether a further policy limits the requests to `address`, which the target is a name for.
    #[inline]
    fn loses_further_limits(&self, address: IpAddr) -> bool {
        for policy in &self.policy.options.further_limits {
            for form in address::forms(address) {
                let literal = Target {
                    host: Host::Address(form),
                    port: self.target.port,
                };
                if literal != *self.target && Permit::for_limits(policy, &literal).limits_requests()
                {
                    return true;
                }
            }
        }
        false
    }

    /// Whether the rule behind `hit` limits requests on the target's port.
    fn is_limiting(&self, hit: Hit) -> bool {
        hit.has(Flags::REQUESTS)
            && hit.ports.contains(self.target.port)
            && self.policy.rule_of(hit).requests.is_limited()
    }

    /// Whether the target's own rules or the options open an internal `address`.
    fn opens(&self, address: IpAddr, own: bool) -> bool {
        let options = &self.policy.options;
        if self.flags.contains(Flags::PRIVATE) {
            return true;
        }
        if options.allow_local_binding && self.rule.is_some() {
            return true;
        }
        match &self.target.host {
            // An exact rule for a localhost name can only mean loopback.
            Host::Name(name) if name.is_localhost() => {
                self.flags.contains(Flags::SINGLE) && address.is_loopback()
            }
            Host::Name(_) => {
                let mut ranges = options.vpn_ranges.iter();
                !own && ranges.any(|range| range.contains(&address))
            }
            Host::Address(_) => false,
        }
    }

    /// Whether a name resolved into 198.18.0.0/15, from which some VPNs answer every name.
    fn looks_like_vpn(&self, address: IpAddr) -> bool {
        match (&self.target.host, address) {
            (Host::Name(_), IpAddr::V4(address)) => address::BENCHMARKING.contains(&address),
            _ => false,
        }
    }

    /// The same permit for a forwarded port, which download-only leaves alone unless it is a registry.
    #[must_use]
    pub fn forwarded(self) -> Self {
        Self {
            download_only: self.download_only && self.is_registry(),
            ..self
        }
    }

    fn is_registry(&self) -> bool {
        let hits = self.allow_hits();
        hits.iter().any(|&hit| self.policy.rule_of(hit).is_registry)
    }

    /// Whether each request to the target must be seen and judged.
    pub fn limits_requests(&self) -> bool {
        if self.has_further_limits() {
            return true;
        }
        let rules = self.request_rules();
        if rules.is_empty() {
            return self.download_only;
        }
        rules.iter().any(|rule| rule.requests.is_limited())
    }

    fn has_further_limits(&self) -> bool {
        self.further().any(|permit| permit.limits_requests())
    }

    /// The same target under each policy whose limits on requests apply as well.
    fn further(&self) -> impl Iterator<Item = Self> {
        let policies = self.policy.options.further_limits.iter();
        policies.map(|policy| Self::for_limits(policy, self.target))
    }

    /// Whether rules limit the requests to `other`, another name for the target, in a way that this
    /// permit does not.
    pub fn sidesteps_limits_of(&self, other: &Target) -> bool {
        // A further policy may limit `other` although this one does not allow it.
        let other = Permit::for_limits(self.policy, other);
        let mut further = self.further().zip(other.further());
        self.lacks_limits_of(&other) || further.any(|(own, other)| own.lacks_limits_of(&other))
    }

    fn lacks_limits_of(&self, other: &Permit<'_>) -> bool {
        let their_limits = other.limits();
        if their_limits.is_empty() {
            return false;
        }
        // A request passes if it fits any one limit, so each limit that they lack lets more through.
        let own_limits = self.limits();
        own_limits.is_empty() || !own_limits.is_subset(&their_limits)
    }

    fn limits(&self) -> HashSet<&'a Requests> {
        self.request_rules()
            .into_iter()
            .map(|rule| &rule.requests)
            .filter(|requests| requests.is_limited())
            .collect()
    }

    /// Whether a rule says that tunnels to the target must be left untouched.
    pub fn opts_out(&self) -> bool {
        let rules = self.request_rules();
        if rules.is_empty() || self.has_further_limits() {
            return false;
        }
        rules
            .iter()
            .all(|rule| rule.requests == Requests::Uninspected)
    }

    /// Judges one HTTP request to the target.
    pub fn admit(&self, request: &Request<'_>) -> Result<(), Denial<'a>> {
        if self.download_only
            && let Err(fault) = self.check_download(request)
        {
            return Err(Denial {
                reason: Reason::Request(fault),
                by: self.by(),
            });
        }
        for permit in self.further() {
            permit.admit(request)?;
        }
        // One rule that admits the request is enough. If none does, the first one gives the reason.
        let mut first_denial = None;
        let indexes = self.policy.layers().map(|layer| &layer.paths);
        let mut paths = PathSearch::new(indexes, request);
        for hit in self.request_hits() {
            let rule = self.policy.rule_of(hit);
            if !rule.requests.is_limited() {
                continue;
            }
            let Err(fault) = rule
                .requests
                .check(request, || paths.is_listed_by(hit.rule))
            else {
                return Ok(());
            };
            if first_denial.is_none() {
                first_denial = Some(Denial {
                    reason: Reason::Request(fault),
                    by: Decider::Rule(rule),
                });
            }
        }
        match first_denial {
            Some(denial) => Err(denial),
            None => Ok(()),
        }
    }

    /// Whether `request` only reads, as download-only would judge it.
    pub fn is_download(&self, request: &Request<'_>) -> bool {
        self.check_download(request).is_ok()
    }

    fn check_download(&self, request: &Request<'_>) -> Result<(), RequestFault> {
        request.check_download(|| self.is_download_post(request))
    }

    /// Whether an allow rule lists the request's path as one where a POST only reads.
    fn is_download_post(&self, request: &Request<'_>) -> bool {
        let indexes = self.policy.layers().map(|layer| &layer.download_posts);
        let mut posts = PathSearch::new(indexes, request);
        let hits = self.allow_hits();
        hits.iter()
            .any(|hit| posts.is_listed_by(hit.rule) == Ok(true))
    }

    fn request_rules(&self) -> Vec<&'a Arc<Rule>> {
        let hits = self.request_hits();
        hits.iter().map(|&hit| self.policy.rule_of(hit)).collect()
    }

    /// The rules that decide about requests, in the order in which they were written.
    ///
    /// Only allow rules that say something about requests count, so a plain allow never lifts a
    /// limit. Of those, the most specific rules apply.
    fn request_hits(&self) -> Vec<Hit> {
        if !self.flags.contains(Flags::REQUESTS) {
            return Vec::new();
        }
        let mut hits = self.allow_hits();
        hits.retain(|hit| hit.has(Flags::REQUESTS));
        let highest_rank = hits.iter().map(|hit| hit.rank).max();
        hits.retain(|hit| Some(hit.rank) == highest_rank);
        hits.sort_unstable_by_key(|hit| hit.rule);
        hits
    }

    /// Every allow rule that matches the target.
    fn allow_hits(&self) -> Vec<Hit> {
        let mut hits = Vec::new();
        self.policy.visit(&self.target.host, |hit| {
            if hit.ports.contains(self.target.port) && !hit.has(Flags::DENY) {
                hits.push(hit);
            }
        });
        hits
    }
}
