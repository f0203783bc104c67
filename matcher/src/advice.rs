//! Help for the people who write policies: dead rules and near misses.

use std::fmt;
use std::sync::Arc;

use crate::index::Hit;
use crate::{Action, Class, Host, Hosts, Policy, Rule, Target};

/// An allow rule that can never let anything through.
#[derive(Debug)]
pub struct Warning<'a> {
    rule: &'a Rule,
    cause: Cause<'a>,
}

#[derive(Debug)]
enum Cause<'a> {
    Denied(&'a Rule),
    Never,
    Restricted,
    Localhost,
}

impl Policy {
    /// The allow rules that can never match.
    pub fn warnings(&self) -> impl Iterator<Item = Warning<'_>> {
        let allows = self
            .rules
            .iter()
            .filter(|rule| rule.action == Action::Allow);
        allows.filter_map(|rule| {
            Some(Warning {
                rule,
                cause: self.dead(rule)?,
            })
        })
    }

    fn dead(&self, rule: &Rule) -> Option<Cause<'_>> {
        let hosts = &rule.pattern.hosts;
        match hosts {
            Hosts::Range(range) => match (Class::of(range.network()), Class::of(range.broadcast()))
            {
                (Class::Never, Class::Never) if range.prefix_len() >= 4 => {
                    return Some(Cause::Never);
                }
                (Class::Restricted, Class::Restricted) if hosts.single().is_none() => {
                    return Some(Cause::Restricted);
                }
                _ => {}
            },
            Hosts::Below(name) | Hosts::Tree(name)
                if name.is_localhost() && !rule.private && !self.options.allow_local_binding =>
            {
                return Some(Cause::Localhost);
            }
            _ => {}
        }
        // Any deny rule that covers the whole pattern also matches this one member of it.
        let member = match hosts {
            Hosts::Any => "_".parse().ok()?,
            Hosts::Exact(name) | Hosts::Tree(name) => Host::Name(name.clone()),
            Hosts::Below(name) => format!("_.{name}").parse().ok()?,
            Hosts::Glob { text, .. } => text.replace(['*', '?'], "_").parse().ok()?,
            Hosts::Range(range) => range.network().into(),
        };
        let mut covering = None;
        self.visit(&member, |hit| {
            let deny = &*self.rules[hit.rule as usize];
            if hit.is(Hit::DENY)
                && hit.ports.covers(rule.pattern.ports)
                && covers(&deny.pattern.hosts, hosts)
            {
                covering = Some(Cause::Denied(deny));
            }
        });
        covering
    }

    /// An allow rule that an unlisted `target` just misses: by its port, or by one label.
    pub fn near_miss(&self, target: &Target) -> Option<&Arc<Rule>> {
        let mut hosts = vec![target.host.clone()];
        if let Host::Name(name) = &target.host {
            let parent = name
                .as_str()
                .split_once('.')
                .map(|(_, parent)| parent)
                .filter(|parent| parent.contains('.'));
            hosts.extend(parent.and_then(|parent| parent.parse().ok()));
            hosts.extend(format!("www.{name}").parse());
        }
        hosts.iter().find_map(|host| {
            let mut first: Option<u32> = None;
            self.visit(host, |hit| {
                if !hit.is(Hit::DENY) && hit.rank > 0 {
                    first = Some(first.map_or(hit.rule, |first| first.min(hit.rule)));
                }
            });
            first.map(|rule| &self.rules[rule as usize])
        })
    }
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
        write!(
            f,
            "{}: `{}` can never match: ",
            self.rule.origin, self.rule.pattern
        )?;
        match self.cause {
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

    fn policy(allow: &str, deny: &str) -> Policy {
        let denies = deny
            .split_whitespace()
            .map(|rule| Rule::deny(rule).unwrap());
        Policy::from_rules(denies.chain([Rule::allow(allow).unwrap()])).unwrap()
    }

    #[test]
    fn only_rules_that_can_never_match_get_a_warning() {
        for (allow, deny, dead) in [
            ("a.example.com", "*.example.com", true),
            ("example.com:443", "EXAMPLE.com.", true),
            ("*.example.com", "**.example.com", true),
            ("api-*.example.com", "*.example.com", true),
            ("10.1.0.0/16", "10.0.0.0/8", true),
            ("169.254.0.0/16", "", true),
            ("224.0.0.1", "", true),
            ("*.localhost", "", true),
            ("**.example.com", "*.example.com", false),
            ("**.example.com", "example.com", false),
            ("example.com", "*:22", false),
            ("10.0.0.0/8", "10.0.0.0/16", false),
            ("0.0.0.0/0", "", false),
        ] {
            assert_eq!(
                policy(allow, deny).warnings().count(),
                usize::from(dead),
                "{allow} {deny}"
            );
        }
    }

    #[test]
    fn a_near_miss_names_the_rule() {
        for (allow, target, near) in [
            ("example.com", "www.example.com:443", true),
            ("*.example.com", "example.com:443", true),
            ("example.com:443", "example.com:80", true),
            ("example.com", "example.org:443", false),
        ] {
            assert_eq!(
                policy(allow, "")
                    .near_miss(&target.parse().unwrap())
                    .is_some(),
                near,
                "{allow} {target}"
            );
        }
    }
}
