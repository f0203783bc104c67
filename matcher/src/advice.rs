//! Help for the people who write policies: dead rules and near misses.

use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;

use crate::hit::{Flags, Hit};
use crate::{Action, Class, Decider, Host, Hosts, Policy, Rule, Target};

/// The widest block that nothing opens is 224.0.0.0/4. A wider range can start and end in such
/// blocks, as 0.0.0.0/0 does, and still hold addresses that it opens.
const SHORTEST_NEVER_PREFIX: u8 = 4;

/// Thousands of rules for one host all match each other. The search for dead rules is only advice,
/// so it ends after this many matches for each rule, and does not take quadratic time.
const MATCHES_PER_RULE: usize = 256;

/// An allow rule that can never let anything through.
#[derive(Debug)]
pub struct Warning<'a> {
    rule: &'a Rule,
    cause: Cause,
}

/// Why a rule is dead.
#[derive(Debug)]
enum Cause {
    /// This deny rule covers it.
    Denied(Arc<Rule>),
    /// It holds only addresses that nothing opens.
    Never,
    /// It is a range of addresses that open only one by one.
    Restricted,
    /// It is a wildcard under `localhost`, which opens nothing internal.
    Localhost,
}

impl Policy {
    /// The allow rules that can never match.
    pub fn warnings(&self) -> impl Iterator<Item = Warning<'_>> {
        let mut matches_left = self.rules.len() * MATCHES_PER_RULE;
        self.rules
            .iter()
            .filter(|rule| rule.action == Action::Allow)
            .filter_map(move |rule| {
                let cause = self.why_dead(rule, &mut matches_left)?;
                Some(Warning { rule, cause })
            })
    }

    fn why_dead(&self, allow: &Rule, matches_left: &mut usize) -> Option<Cause> {
        match &allow.pattern.hosts {
            Hosts::Range(range) => {
                if let Some(cause) = why_unopenable(*range) {
                    return Some(cause);
                }
            }
            Hosts::Below(name) | Hosts::Tree(name) => {
                let opens_internal = allow.private || self.options.allow_local_binding;
                if name.is_localhost() && !opens_internal {
                    return Some(Cause::Localhost);
                }
            }
            Hosts::Any | Hosts::Exact(_) | Hosts::Glob { .. } => {}
        }
        if *matches_left == 0 {
            return None;
        }
        self.deny_covering(allow, matches_left).map(Cause::Denied)
    }

    /// A deny rule that matches everything that `allow` matches.
    fn deny_covering(&self, allow: &Rule, matches_left: &mut usize) -> Option<Arc<Rule>> {
        // Such a rule also matches any one member, so a lookup of that finds the candidates.
        let member = one_member(&allow.pattern.hosts)?;
        let mut covering = None;
        self.visit(&member, |hit| {
            *matches_left = matches_left.saturating_sub(1);
            let candidate = self.rule_of(hit);
            if hit.has(Flags::DENY)
                && hit.ports.covers(allow.pattern.ports)
                && covers(&candidate.pattern.hosts, &allow.pattern.hosts)
            {
                covering = Some(candidate);
            }
        });
        match covering {
            Some(rule) => Some(rule.clone()),
            None => self.list_entry_covering(allow, &member),
        }
    }

    fn list_entry_covering(&self, allow: &Rule, member: &Host) -> Option<Arc<Rule>> {
        let entry @ Decider::List(list, ..) = self.find_in_deny_lists(member)? else {
            return None;
        };
        // An exception may spare some other member.
        if list.has_exceptions() && allow.pattern.hosts.single().is_none() {
            return None;
        }
        let rule = entry.rule()?;
        covers(&rule.pattern.hosts, &allow.pattern.hosts).then_some(rule)
    }

    /// An allow rule that an unlisted `target` just misses: by its port, or by one label.
    pub fn near_miss(&self, target: &Target) -> Option<&Arc<Rule>> {
        similar_hosts(&target.host)
            .iter()
            .find_map(|host| self.first_allow_naming(host))
    }

    /// The first allow rule, other than `*`, that matches `host` on any port.
    fn first_allow_naming(&self, host: &Host) -> Option<&Arc<Rule>> {
        let mut first: Option<Hit> = None;
        self.visit(host, |hit| {
            if hit.has(Flags::DENY) || hit.rank == Hit::WILDCARD_RANK {
                return;
            }
            if first.is_none_or(|first| hit.rule < first.rule) {
                first = Some(hit);
            }
        });
        first.map(|hit| self.rule_of(hit))
    }
}

/// Why the address guard refuses every address in `range`, if it does.
fn why_unopenable(range: IpNet) -> Option<Cause> {
    let first = Class::of(range.network());
    let last = Class::of(range.broadcast());
    let prefix = range.prefix_len();
    match (first, last) {
        (Class::Never, Class::Never) if prefix >= SHORTEST_NEVER_PREFIX => Some(Cause::Never),
        (Class::Restricted, Class::Restricted) if prefix < range.max_prefix_len() => {
            Some(Cause::Restricted)
        }
        _ => None,
    }
}

/// One host that `hosts` matches. Wildcards are filled with `_`, which a rule is unlikely to name.
fn one_member(hosts: &Hosts) -> Option<Host> {
    match hosts {
        Hosts::Any => "_".parse().ok(),
        Hosts::Exact(name) | Hosts::Tree(name) => Some(Host::Name(name.clone())),
        Hosts::Below(name) => format!("_.{name}").parse().ok(),
        Hosts::Glob { text, .. } => text.replace(['*', '?'], "_").parse().ok(),
        Hosts::Range(range) => Some(range.network().into()),
    }
}

/// The host itself, then its parent unless that is a top-level domain, then its `www` subdomain.
fn similar_hosts(host: &Host) -> Vec<Host> {
    let mut hosts = vec![host.clone()];
    let Host::Name(name) = host else {
        return hosts;
    };
    if let Some((_, parent)) = name.as_str().split_once('.')
        && parent.contains('.')
        && let Ok(parent) = parent.parse()
    {
        hosts.push(parent);
    }
    if let Ok(subdomain) = format!("www.{name}").parse() {
        hosts.push(subdomain);
    }
    hosts
}

/// Whether `deny`, which matches one member of `allow`, matches them all.
fn covers(deny: &Hosts, allow: &Hosts) -> bool {
    match (deny, allow) {
        (Hosts::Range(deny), Hosts::Range(allow)) => deny.contains(allow),
        (Hosts::Any, _) | (_, Hosts::Exact(_)) => true,
        (
            Hosts::Below(_) | Hosts::Tree(_),
            Hosts::Below(_) | Hosts::Tree(_) | Hosts::Glob { .. },
        ) => true,
        _ => deny == allow,
    }
}

impl fmt::Display for Warning<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rule {
            origin, pattern, ..
        } = self.rule;
        write!(f, "{origin}: `{pattern}` can never match: ")?;
        match &self.cause {
            Cause::Denied(deny) => write!(
                f,
                "the deny rule `{}` ({}) always wins",
                deny.pattern, deny.origin
            ),
            Cause::Never => {
                f.write_str("nothing opens unspecified, multicast or broadcast addresses")
            }
            Cause::Restricted => f.write_str("link-local addresses open only one by one"),
            Cause::Localhost => {
                f.write_str("a name under localhost needs an exact rule, or `private = true`")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(allow: &str, deny: Option<&str>) -> Policy {
        let mut rules = Vec::new();
        if let Some(deny) = deny {
            rules.push(Rule::deny(deny).unwrap());
        }
        rules.push(Rule::allow(allow).unwrap());
        Policy::from_rules(rules).unwrap()
    }

    fn count_warnings(allow: &str, deny: Option<&str>) -> usize {
        policy(allow, deny).warnings().count()
    }

    fn near_miss(allow: &str, target: &str) -> Option<String> {
        let policy = policy(allow, None);
        let rule = policy.near_miss(&target.parse().unwrap())?;
        Some(rule.pattern.to_string())
    }

    #[test]
    fn a_rule_that_a_deny_rule_covers_gets_a_warning() {
        for (allow, deny) in [
            ("a.example.com", "*.example.com"),
            ("example.com:443", "EXAMPLE.com."),
            ("*.example.com", "**.example.com"),
            ("api-*.example.com", "*.example.com"),
            ("10.1.0.0/16", "10.0.0.0/8"),
        ] {
            assert_eq!(count_warnings(allow, Some(deny)), 1, "{allow} {deny}");
        }
    }

    #[test]
    fn a_rule_that_a_deny_rule_only_narrows_gets_no_warning() {
        for (allow, deny) in [
            ("**.example.com", "*.example.com"),
            ("**.example.com", "example.com"),
            ("example.com", "*:22"),
            ("10.0.0.0/8", "10.0.0.0/16"),
        ] {
            assert_eq!(count_warnings(allow, Some(deny)), 0, "{allow} {deny}");
        }
    }

    #[test]
    fn a_rule_that_the_guard_always_refuses_gets_a_warning() {
        for allow in ["169.254.0.0/16", "224.0.0.1", "*.localhost"] {
            assert_eq!(count_warnings(allow, None), 1, "{allow}");
        }
    }

    #[test]
    fn a_range_that_only_starts_and_ends_in_closed_blocks_gets_no_warning() {
        assert_eq!(count_warnings("0.0.0.0/0", None), 0);
    }

    #[test]
    fn a_near_miss_names_the_rule() {
        for (allow, target) in [
            ("example.com", "www.example.com:443"),
            ("*.example.com", "example.com:443"),
            ("example.com:443", "example.com:80"),
        ] {
            assert_eq!(near_miss(allow, target).as_deref(), Some(allow), "{target}");
        }
    }

    #[test]
    fn another_domain_is_no_near_miss() {
        assert_eq!(near_miss("example.com", "example.org:443"), None);
    }
}
