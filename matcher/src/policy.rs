//! The compiled policy, and how it judges a target.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::IpNet;

use crate::glob::{PathIndex, TooManyGlobs};
use crate::hit::{Flags, Hit, Matches};
use crate::index::Index;
use crate::{
    AllowList, Attachment, Decider, Denial, DenyList, Host, Hosts, Origin, Permit, Ports, Question,
    Reason, Rule, Target, Verdict, address,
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
    /// More allowed names.
    pub allow_lists: Vec<Arc<AllowList>>,
    /// Other policies, whose rules' limits on requests apply as well. They allow and deny no host.
    pub further_limits: Vec<Arc<Policy>>,
    /// Whatever else judges the requests that this policy admits. The matcher only carries it.
    pub attachment: Option<Attachment>,
    /// A policy whose rules and lists count as if they were written first in this one. Its other
    /// options do not count. Any number of policies can have one base, and none copies it.
    pub base: Option<Arc<Policy>>,
}

/// Rules, compiled for lookup. An empty policy denies everything.
#[derive(Debug)]
pub struct Policy {
    pub(crate) rules: Vec<Arc<Rule>>,
    /// The position of the first of `rules`. Those before it are the base's.
    first_position: u32,
    pub(crate) index: Index,
    /// The paths to which the rules limit requests.
    pub(crate) paths: PathIndex,
    pub(crate) download_posts: PathIndex,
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

impl PolicyError {
    fn globs(error: TooManyGlobs) -> Self {
        Self::Globs(error.to_string())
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
        let mut rules: Vec<_> = rules.into_iter().map(Arc::new).collect();
        for list in &options.deny_lists {
            rules.extend(list.rules().iter().cloned());
        }
        for list in &options.allow_lists {
            rules.extend(list.hosts().rules().iter().cloned());
        }
        for rule in &rules {
            if rule.private && rule.pattern.hosts == Hosts::Any {
                return Err(PolicyError::PrivateWildcard(rule.origin.clone()));
            }
        }
        let first_position = match &options.base {
            Some(base) => base.first_position + base.rules.len() as u32,
            None => 0,
        };
        let index = Index::new(first_position, rules.iter().map(Arc::as_ref));
        let paths = PathIndex::new(first_position, &rules, |rule| rule.requests.paths());
        let download_posts = PathIndex::new(first_position, &rules, |rule| &rule.download_posts);
        Ok(Self {
            rules,
            first_position,
            index: index.map_err(PolicyError::globs)?,
            paths: paths.map_err(PolicyError::globs)?,
            download_posts: download_posts.map_err(PolicyError::globs)?,
            options,
        })
    }

    /// Judges `target` without allocating. A literal address is screened too; a name's addresses
    /// are screened by the permit.
    #[inline]
    pub fn judge<'a>(&'a self, target: &'a Target) -> Verdict<'a> {
        let mut matches = Matches::default();
        self.visit(&target.host, |hit| matches.add(hit, target.port));
        if let Some(hit) = matches.deny {
            return Verdict::Deny(Denial::denied_by(self.decider(hit)));
        }
        if let Some(by) = self.find_in_deny_lists(&target.host) {
            return Verdict::Deny(Denial::denied_by(by));
        }
        if matches.allow.is_none() {
            if self.find_in_allow_lists(&target.host).is_some() {
                matches.allow = Some(Hit::FROM_A_LIST);
            } else if self.options.unlisted == Unlisted::Deny {
                return Verdict::Deny(Denial::unlisted());
            }
        }

        let permit = Permit::new(self, target, matches.allow, matches.flags);
        if let Some(address) = target.known_address()
            && let Err(denial) = permit.screen(address, false)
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
        if let Some(by) = self.find_in_deny_lists(host) {
            return Err(Denial::denied_by(by));
        }
        let mut denies = Vec::new();
        let mut allowed_ports = Vec::new();
        self.visit(host, |hit| {
            if hit.has(Flags::DENY) {
                denies.push(hit);
            } else {
                allowed_ports.push(hit.ports);
            }
        });
        if self.options.unlisted != Unlisted::Deny || self.find_in_allow_lists(host).is_some() {
            allowed_ports.push(Ports::ALL);
        }

        let deny_covering = |ports: Ports| denies.iter().find(|deny| deny.ports.covers(ports));
        for &ports in &allowed_ports {
            if deny_covering(ports).is_none() {
                return Ok(());
            }
        }
        // Name the deny rule that closes the first allow rule or, if there is none, the whole host.
        let ports = allowed_ports.first().copied().unwrap_or(Ports::ALL);
        match deny_covering(ports) {
            Some(&hit) => Err(Denial::denied_by(self.decider(hit))),
            None => Err(Denial::unlisted()),
        }
    }

    /// Every rule but those of the base, in the order given.
    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    /// The options given.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// This policy, and then its bases.
    #[inline]
    pub(crate) fn layers(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::successors(Some(self), |layer| layer.options.base.as_deref())
    }

    /// Visits every rule that matches `host`, on whatever ports.
    #[inline]
    pub(crate) fn visit(&self, host: &Host, mut visit: impl FnMut(Hit)) {
        for layer in self.layers() {
            layer.index.any(&mut visit);
            match host {
                Host::Name(name) => layer.index.name(name, &mut visit),
                Host::Address(address) => layer.visit_address(*address, &mut visit),
            }
        }
    }

    /// An IPv6 address can carry an IPv4 one. Rules for that can deny the carrier, but not allow it.
    #[inline(never)]
    fn visit_address(&self, address: IpAddr, visit: &mut impl FnMut(Hit)) {
        for (position, form) in address::forms(address).enumerate() {
            let is_carried = position > 0;
            self.index.address(form, &mut |hit| {
                if !is_carried || hit.has(Flags::DENY) {
                    visit(hit);
                }
            });
        }
    }

    #[inline]
    pub(crate) fn rule_of(&self, hit: Hit) -> &Arc<Rule> {
        match &self.options.base {
            Some(base) if hit.rule < self.first_position => base.rule_of(hit),
            _ => &self.rules[(hit.rule - self.first_position) as usize],
        }
    }

    #[inline]
    pub(crate) fn decider(&self, hit: Hit) -> Decider<'_> {
        Decider::Rule(self.rule_of(hit))
    }

    /// Looks among the lists' names. Their other entries were compiled with the rules.
    #[inline]
    pub(crate) fn find_in_deny_lists<'a>(&'a self, host: &'a Host) -> Option<Decider<'a>> {
        let Host::Name(name) = host else {
            return None;
        };
        for layer in self.layers() {
            for list in &layer.options.deny_lists {
                if let Some(line) = list.line_of(name) {
                    return Some(Decider::List(list, name, line));
                }
            }
        }
        None
    }

    /// The same for the allow lists.
    #[inline]
    pub(crate) fn find_in_allow_lists<'a>(&'a self, host: &'a Host) -> Option<Decider<'a>> {
        let Host::Name(name) = host else {
            return None;
        };
        for layer in self.layers() {
            for list in &layer.options.allow_lists {
                if let Some(line) = list.hosts().line_of(name) {
                    return Some(Decider::List(list.hosts(), name, line));
                }
            }
        }
        None
    }
}

impl Target {
    /// The address that the host stands for with no lookup.
    #[inline]
    fn known_address(&self) -> Option<IpAddr> {
        match &self.host {
            Host::Address(address) => Some(*address),
            Host::Name(name) if name.is_localhost() => Some(Ipv4Addr::LOCALHOST.into()),
            Host::Name(_) => None,
        }
    }
}
