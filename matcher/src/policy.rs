//! The compiled policy and its verdict on a target.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::index::{Hit, Index};
use crate::{
    Action, DenyList, Domain, Host, Hosts, Origin, Pattern, Permit, Ports, Question, RequestFault,
    Rule, Target, address,
};

/// What happens to a target that no rule names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unlisted {
    /// It is refused.
    #[default]
    Deny,
    /// It is let through if it is public, and recorded as unlisted.
    Report,
    /// Somebody is asked.
    Ask,
}

/// The settings of a policy that are not rules.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// What happens to a target that no rule names.
    pub unlisted: Unlisted,
    /// Lets every allowed target be on an internal address.
    pub allow_local_binding: bool,
    /// Admits only HTTP requests that read.
    pub download_only: bool,
    /// Ranges from which a VPN answers every name. Names may resolve into them; literals stay internal.
    pub vpn_ranges: Vec<IpNet>,
    /// More denied names.
    pub deny_lists: Vec<Arc<DenyList>>,
}

/// Rules, compiled for lookup. An empty policy denies everything.
#[derive(Debug)]
pub struct Policy {
    pub(crate) rules: Vec<Arc<Rule>>,
    pub(crate) index: Index,
    pub(crate) options: Options,
}

/// Why rules do not make a policy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum PolicyError {
    #[error(
        "{0}: `*` opens nothing internal: mark the names that need it, or set allow_local_binding"
    )]
    PrivateWildcard(Origin),
    #[error("the globs are too many or too complex: {0}")]
    Globs(String),
}

/// The policy's answer.
#[derive(Debug)]
#[must_use]
pub enum Verdict<'a> {
    /// The target may be resolved, screened and dialled.
    Allow(Permit<'a>),
    /// No rule names the target, and the policy leaves it to an approver.
    Ask(Question<'a>),
    /// The target is refused.
    Deny(Denial<'a>),
}

/// A refusal and what caused it.
#[derive(Clone, Copy, Debug)]
pub struct Denial<'a> {
    /// Which check refused.
    pub reason: Reason,
    /// The rule behind it. For the address guard, the allow rule that was not enough.
    pub by: Decider<'a>,
}

/// The check that refused a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// No allow rule matches.
    Unlisted,
    /// A deny rule matches the host or one of its addresses.
    Denied,
    /// The address is internal, and nothing opens it.
    Internal,
    /// The address is in 198.18.0.0/15, from which some VPNs answer every name.
    VpnRange,
    /// The address is link-local or a metadata endpoint.
    Restricted,
    /// The address is unspecified, multicast or broadcast.
    Never,
    /// The host is allowed, but not this request.
    Request(RequestFault),
}

/// What decided a verdict.
#[derive(Clone, Copy, Debug)]
pub enum Decider<'a> {
    /// A rule.
    Rule(&'a Arc<Rule>),
    /// A name on a deny list, with its line.
    List(&'a DenyList, &'a Domain, u32),
    /// The policy's `unlisted` setting.
    Unlisted,
}

/// The rules that match one target, reduced to what a verdict needs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Matches {
    pub(crate) deny: Option<Hit>,
    pub(crate) allow: Option<Hit>,
    /// The union of the allow rules' flags.
    pub(crate) flags: u8,
}

impl Matches {
    #[inline]
    pub(crate) fn add(&mut self, hit: Hit, port: u16) {
        if !hit.ports.contains(port) {
            return;
        }
        let best = if hit.is(Hit::DENY) {
            &mut self.deny
        } else {
            self.flags |= hit.flags();
            &mut self.allow
        };
        // The closest rule is the one to name; of equals, the first written.
        if best.is_none_or(|best| (hit.rank, Reverse(hit.rule)) > (best.rank, Reverse(best.rule))) {
            *best = Some(hit);
        }
    }
}

impl Policy {
    /// Compiles `rules` with the default options.
    pub fn from_rules(rules: impl IntoIterator<Item = Rule>) -> Result<Self, PolicyError> {
        Self::new(rules, Options::default())
    }

    /// Compiles `rules`. Their order changes no verdict.
    pub fn new(
        rules: impl IntoIterator<Item = Rule>,
        options: Options,
    ) -> Result<Self, PolicyError> {
        let listed = options
            .deny_lists
            .iter()
            .flat_map(|list| list.rules.iter().cloned());
        let rules: Vec<_> = rules.into_iter().chain(listed).map(Arc::new).collect();
        if let Some(rule) = rules
            .iter()
            .find(|rule| rule.private && rule.pattern.hosts == Hosts::Any)
        {
            return Err(PolicyError::PrivateWildcard(rule.origin.clone()));
        }
        let index = Index::new(rules.iter().map(|rule| &**rule));
        Ok(Self {
            index: index.map_err(|error| PolicyError::Globs(error.kind().to_string()))?,
            rules,
            options,
        })
    }

    /// Judges `target` without allocating. A literal address is screened too; a name's addresses
    /// are screened by the permit.
    #[inline]
    pub fn judge<'a>(&'a self, target: &'a Target) -> Verdict<'a> {
        let mut matches = Matches::default();
        self.visit(&target.host, |hit| matches.add(hit, target.port));
        if let Some(by) = matches
            .deny
            .map(|hit| self.decider(hit))
            .or_else(|| self.listed(&target.host))
        {
            return Verdict::Deny(Denial {
                reason: Reason::Denied,
                by,
            });
        }
        if matches.allow.is_none() && self.options.unlisted == Unlisted::Deny {
            return Verdict::Deny(Denial {
                reason: Reason::Unlisted,
                by: Decider::Unlisted,
            });
        }
        let permit = Permit::new(self, target, matches.allow, matches.flags);
        if let Some(Err(denial)) = target
            .known_address()
            .map(|address| permit.screen(address, false))
        {
            return Verdict::Deny(denial);
        }
        match (matches.allow, self.options.unlisted) {
            (None, Unlisted::Ask) => Verdict::Ask(Question(permit)),
            _ => Verdict::Allow(permit),
        }
    }

    /// Applies the deny rules alone.
    pub fn check_denied<'a>(&'a self, target: &'a Target) -> Result<(), Denial<'a>> {
        match self.judge(target) {
            Verdict::Deny(denial) if denial.reason == Reason::Denied => Err(denial),
            _ => Ok(()),
        }
    }

    /// Judges a host whose port is not known yet, as in a DNS query: some port must be open.
    pub fn check_host<'a>(&'a self, host: &'a Host) -> Result<(), Denial<'a>> {
        let (mut denies, mut allows) = (Vec::new(), Vec::new());
        self.visit(host, |hit| {
            if hit.is(Hit::DENY) {
                denies.push(hit)
            } else {
                allows.push(hit.ports)
            }
        });
        if self.options.unlisted != Unlisted::Deny {
            allows.push(Ports::ALL);
        }
        let closing = |ports: Ports| denies.iter().find(|deny| deny.ports.covers(ports));
        let denied = |by| {
            Err(Denial {
                reason: Reason::Denied,
                by,
            })
        };
        if let Some(by) = self.listed(host) {
            return denied(by);
        }
        if allows.iter().any(|&ports| closing(ports).is_none()) {
            return Ok(());
        }
        match closing(allows.first().copied().unwrap_or(Ports::ALL)) {
            Some(&hit) => denied(self.decider(hit)),
            None => Err(Denial {
                reason: Reason::Unlisted,
                by: Decider::Unlisted,
            }),
        }
    }

    /// Every rule, in the order given.
    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    /// The options given.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Visits every rule that matches `host`, on whatever ports.
    #[inline]
    pub(crate) fn visit(&self, host: &Host, mut visit: impl FnMut(Hit)) {
        self.index.any(&mut visit);
        match host {
            Host::Name(name) => self.index.name(name, &mut visit),
            Host::Address(address) => self.visit_address(*address, &mut visit),
        }
    }

    /// A carried IPv4 address can deny its carrier, but cannot allow it.
    #[inline(never)]
    pub(crate) fn visit_address(&self, address: IpAddr, visit: &mut impl FnMut(Hit)) {
        for (position, form) in address::forms(address).enumerate() {
            self.index.address(form, &mut |hit| {
                if position == 0 || hit.is(Hit::DENY) {
                    visit(hit);
                }
            });
        }
    }

    #[inline]
    pub(crate) fn decider(&self, hit: Hit) -> Decider<'_> {
        Decider::Rule(&self.rules[hit.rule as usize])
    }

    #[inline]
    fn listed<'a>(&'a self, host: &'a Host) -> Option<Decider<'a>> {
        let Host::Name(name) = host else { return None };
        self.options
            .deny_lists
            .iter()
            .find_map(|list| Some(Decider::List(list, name, list.line_of(name)?)))
    }
}

impl Target {
    /// The address that the host stands for with no lookup.
    #[inline]
    fn known_address(&self) -> Option<IpAddr> {
        match &self.host {
            Host::Address(address) => Some(*address),
            Host::Name(name) => name.is_localhost().then_some(IpAddr::from([127, 0, 0, 1])),
        }
    }
}

impl Decider<'_> {
    /// The deciding rule. An entry of a deny list is given as the rule it stands for.
    pub fn rule(self) -> Option<Arc<Rule>> {
        match self {
            Self::Rule(rule) => Some(rule.clone()),
            Self::List(list, name, line) => {
                let pattern = Pattern {
                    hosts: Hosts::Exact(name.clone()),
                    ports: Ports::ALL,
                };
                Some(Arc::new(Rule::new(
                    Action::Deny,
                    pattern,
                    list.origin(line),
                )))
            }
            Self::Unlisted => None,
        }
    }
}
