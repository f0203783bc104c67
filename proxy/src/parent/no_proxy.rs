//! The targets that go direct. `no_proxy` has no standard, so this reads what common programs accept.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use outgate_matcher::{Policy, Rule, Target};

/// A policy that serves only as a set of patterns: it denies the targets that go direct.
#[derive(Debug, Default)]
pub(super) struct NoProxy(Option<Policy>);

impl NoProxy {
    /// An entry that cannot be read is skipped, so its targets go through the parent.
    pub(super) fn parse(text: &str) -> Self {
        let is_separator = |character: char| {
            character.is_whitespace() || matches!(character, ',' | ';' | '"' | '\'')
        };
        let entries = text.split(is_separator).filter(|entry| !entry.is_empty());
        Self(Policy::from_rules(entries.filter_map(rule_for)).ok())
    }

    pub(super) fn covers(&self, target: &Target) -> bool {
        self.0
            .as_ref()
            .is_some_and(|patterns| patterns.check_denied(target).is_err())
    }
}

fn rule_for(entry: &str) -> Option<Rule> {
    let entry = match entry.split_once("://") {
        Some((_scheme, rest)) => rest.trim_end_matches('/'),
        None => entry,
    };
    if let Some(range) = parse_range(entry).or_else(|| parse_starred_range(entry)) {
        return Rule::deny(&range.to_string()).ok();
    }
    let name = entry
        .strip_prefix("*.")
        .or(entry.strip_prefix('.'))
        .unwrap_or(entry);
    if let Ok(with_subdomains) = Rule::deny(&format!("**.{name}")) {
        return Some(with_subdomains);
    }
    // An address has no subdomains, and nor has `*`.
    Rule::deny(name).ok()
}

/// Unlike a rule, an entry may have brackets, or bits set past its prefix.
fn parse_range(entry: &str) -> Option<IpNet> {
    let range: IpNet = entry.replace(['[', ']'], "").parse().ok()?;
    Some(range.trunc())
}

/// Reads `10.*` or `192.168.*.*`.
fn parse_starred_range(entry: &str) -> Option<IpNet> {
    let numbers = entry.strip_suffix(".*")?.trim_end_matches(".*");
    let mut octets = [0; 4];
    let mut prefix_length = 0;
    for (position, number) in numbers.split('.').enumerate() {
        *octets.get_mut(position)? = number.parse().ok()?;
        prefix_length += 8;
    }
    let range = Ipv4Net::new(Ipv4Addr::from(octets), prefix_length).ok()?;
    Some(range.into())
}
