//! A slow, obvious matcher over the rules' text, and a generator of cases to compare it on.
//! The fuzz target `twin` drives the same comparison.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use outgate_matcher::{Action, Class, Options, Origin, Policy, Reason, Rule, Target, Verdict};

/// Picks a number below its argument.
pub(crate) type Pick<'a> = &'a mut dyn FnMut(usize) -> usize;

const LABELS: &[&str] = &["a", "b", "ab", "a-b", "ba", "com"];
const GLOB_LABELS: &[&str] = &["a", "b", "ab", "com", "*", "a*", "*b", "?", "a?", "?*"];
const ADDRESSES: &[&str] = &[
    "10.0.0.1",
    "10.1.0.1",
    "192.175.48.10",
    "192.175.49.1",
    "169.254.7.7",
    "0.0.0.0",
];
const RANGES: &[&str] = &[
    "0.0.0.0/0",
    "10.0.0.0/8",
    "10.1.0.0/16",
    "192.175.48.0/24",
    "169.254.0.0/16",
];
const PORTS: &[RangeInclusive<u16>] = &[1..=65535, 1..=65535, 80..=80, 80..=443, 443..=443];
const MAX_RULES: usize = 7;
const TARGETS_PER_POLICY: usize = 16;

/// A rule as the twin sees it.
struct Written {
    action: Action,
    hosts: String,
    ports: RangeInclusive<u16>,
}

/// Builds one random policy and checks it against the twin. Returns how many targets it allowed.
pub(crate) fn compare(pick: Pick<'_>) -> usize {
    let count = pick(MAX_RULES + 1);
    let written: Vec<_> = (0..count).map(|_| random_rule(pick)).collect();
    let policy = compile(&written, pick(count + 1));

    let mut allowed = 0;
    for _ in 0..TARGETS_PER_POLICY {
        let host = random_host(pick);
        let port = one_of(pick, &[22, 80, 443]);
        let refusal = compare_one(&policy, &written, &host, port);
        if refusal.is_none() {
            allowed += 1;
        }
    }
    allowed
}

/// Each rule's line is its position in `written`, so that a verdict leads back to it.
/// The first `in_base` rules go into a base, which must change no verdict.
fn compile(written: &[Written], in_base: usize) -> Policy {
    let mut rules = Vec::new();
    for (line, rule) in (0..).zip(written) {
        let text = format!("{}:{}-{}", rule.hosts, rule.ports.start(), rule.ports.end());
        let pattern = text.parse().expect(&text);
        let origin = Origin {
            source: "twin".into(),
            line: Some(line),
        };
        rules.push(Rule::new(rule.action, pattern, origin));
    }
    let own = rules.split_off(in_base);
    let mut options = Options::default();
    if !rules.is_empty() {
        let base = Policy::from_rules(rules).expect("the rules compile");
        options.base = Some(base.into());
    }
    Policy::new(own, options).expect("the rules compile")
}

/// Checks the verdict on one target, and gives the reason if it is refused.
fn compare_one(policy: &Policy, written: &[Written], host: &str, port: u16) -> Option<Reason> {
    let target = Target::parse(host, Some(port)).expect(host);
    let (refusal, by) = match policy.judge(&target) {
        Verdict::Allow(permit) => (None, permit.by()),
        Verdict::Deny(denial) => (Some(denial.reason), denial.by),
        Verdict::Ask(_) => unreachable!("this policy never asks"),
    };
    let expected = judge(written, host, port);
    assert_eq!(refusal, expected, "{target} under {policy:#?}");

    assert_eq!(by.rule().is_none(), refusal == Some(Reason::Unlisted));
    if let Some(rule) = by.rule() {
        let position = rule.origin.line.expect("every rule has a line") as usize;
        assert!(
            matches(&written[position], host, port),
            "{rule:?} misses {target}"
        );
        assert_eq!(rule.action == Action::Deny, refusal == Some(Reason::Denied));
    }
    if refusal.is_none() {
        assert!(policy.check_host(&target.host).is_ok(), "{target}");
    }
    refusal
}

fn random_rule(pick: Pick<'_>) -> Written {
    let action = match pick(4) {
        0 => Action::Deny,
        _ => Action::Allow,
    };
    Written {
        action,
        hosts: random_pattern(pick),
        ports: one_of(pick, PORTS),
    }
}

fn random_pattern(pick: Pick<'_>) -> String {
    match pick(8) {
        0 => one_of(pick, ADDRESSES).to_owned(),
        1 => one_of(pick, RANGES).to_owned(),
        2 => format!("*.{}", random_name(pick, LABELS)),
        3 => format!("**.{}", random_name(pick, LABELS)),
        4 => {
            let head = random_name(pick, GLOB_LABELS);
            let suffix = random_name(pick, LABELS);
            format!("**.{head}.{suffix}")
        }
        5 => random_name(pick, GLOB_LABELS),
        _ => random_name(pick, LABELS),
    }
}

fn random_host(pick: Pick<'_>) -> String {
    match pick(4) {
        0 => one_of(pick, ADDRESSES).to_owned(),
        _ => random_name(pick, LABELS),
    }
}

/// A name of one to three of these labels.
fn random_name(pick: Pick<'_>, labels: &[&str]) -> String {
    let count = 1 + pick(3);
    let chosen: Vec<_> = (0..count).map(|_| one_of(pick, labels)).collect();
    chosen.join(".")
}

fn one_of<T: Clone>(pick: Pick<'_>, choices: &[T]) -> T {
    choices[pick(choices.len())].clone()
}

/// The twin's verdict: the reason if it refuses the target.
fn judge(rules: &[Written], host: &str, port: u16) -> Option<Reason> {
    let matching: Vec<_> = rules
        .iter()
        .filter(|rule| matches(rule, host, port))
        .collect();
    if matching.iter().any(|rule| rule.action == Action::Deny) {
        return Some(Reason::Denied);
    }
    if matching.is_empty() {
        return Some(Reason::Unlisted);
    }
    let class = match host.parse() {
        Ok(address) => Class::of(address),
        Err(_) => Class::Public,
    };
    // Of the generated rules, only those in 10.0.0.0/8 lie wholly in internal space.
    let has_internal_rule = matching.iter().any(|rule| rule.hosts.starts_with("10."));
    let has_exact_rule = matching.iter().any(|rule| rule.hosts == host);
    match class {
        Class::Public => None,
        Class::Internal if has_internal_rule => None,
        Class::Internal => Some(Reason::Internal),
        Class::Restricted if has_exact_rule => None,
        Class::Restricted => Some(Reason::Restricted),
        Class::Never => Some(Reason::Never),
    }
}

fn matches(rule: &Written, host: &str, port: u16) -> bool {
    rule.ports.contains(&port) && matches_host(&rule.hosts, host)
}

fn matches_host(pattern: &str, host: &str) -> bool {
    if pattern == "*" || pattern == host {
        return true;
    }
    if let Ok(address) = host.parse::<IpAddr>() {
        let range = pattern.parse::<IpNet>();
        return range.is_ok_and(|range| range.contains(&address));
    }
    match pattern.strip_prefix("**.") {
        Some(apex) => glob(apex, host) || glob(&format!("*.{apex}"), host),
        None => glob(pattern, host),
    }
}

/// `*` stands for any run of characters, and `?` for any one. Both also match dots.
fn glob(pattern: &str, text: &str) -> bool {
    let Some(first) = pattern.chars().next() else {
        return text.is_empty();
    };
    let rest = &pattern[1..];
    match first {
        '*' => (0..=text.len()).any(|skipped| glob(rest, &text[skipped..])),
        '?' => !text.is_empty() && glob(rest, &text[1..]),
        _ => text.starts_with(first) && glob(rest, &text[1..]),
    }
}
