//! Which HTTP requests may be sent to a permitted target.

use std::sync::Arc;

use foldhash::HashSet;

use super::Permit;
use crate::glob::PathSearch;
use crate::hit::{Flags, Hit};
use crate::{Decider, Denial, Reason, Request, RequestFault, Requests, Rule, Target};

impl<'a> Permit<'a> {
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
