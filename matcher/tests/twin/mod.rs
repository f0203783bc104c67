//! A slow, obvious matcher over the rules' text, and a generator of cases to compare it on.
//! The fuzz target `twin` drives the same comparison.

use std::net::IpAddr;

use outgate_matcher::{Action, Class, Policy, Reason, Rule, Target, Verdict};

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
const PORTS: &[(u16, u16)] = &[(1, 65535), (1, 65535), (80, 80), (80, 443), (443, 443)];

struct Written {
    deny: bool,
    hosts: String,
    ports: (u16, u16),
}

/// Builds one random policy and checks it against the twin. Returns how many targets it allowed.
pub(crate) fn compare(pick: Pick<'_>) -> usize {
    let written: Vec<_> = (0..pick(8))
        .map(|_| Written {
            deny: pick(4) == 0,
            hosts: hosts(pick),
            ports: PORTS[pick(PORTS.len())],
        })
        .collect();
    let rules = written.iter().zip(0..).map(|(rule, line)| {
        let text = format!("{}:{}-{}", rule.hosts, rule.ports.0, rule.ports.1);
        let mut parsed = if rule.deny {
            Rule::deny(&text)
        } else {
            Rule::allow(&text)
        }
        .expect(&text);
        parsed.origin.line = Some(line);
        parsed
    });
    let policy = Policy::from_rules(rules).expect("the rules compile");
    let mut allowed = 0;
    for _ in 0..16 {
        let host = if pick(4) == 0 {
            ADDRESSES[pick(ADDRESSES.len())].to_owned()
        } else {
            name(pick, LABELS)
        };
        let port = [22, 80, 443][pick(3)];
        let target = Target::parse(&host, Some(port)).expect(&host);
        let (reason, by) = match policy.judge(&target) {
            Verdict::Allow(permit) => (None, permit.by()),
            Verdict::Deny(denial) => (Some(denial.reason), denial.by),
            Verdict::Ask(_) => unreachable!("this policy never asks"),
        };
        assert_eq!(
            reason,
            judge(&written, &host, port),
            "{target} under {:#?}",
            policy.rules()
        );
        assert_eq!(by.rule().is_none(), reason == Some(Reason::Unlisted));
        if let Some(rule) = by.rule() {
            assert!(matches(
                &written[rule.origin.line.expect("set above") as usize],
                &host,
                port
            ));
            assert_eq!(rule.action == Action::Deny, reason == Some(Reason::Denied));
        }
        assert!(reason.is_some() || policy.check_host(&target.host).is_ok());
        allowed += usize::from(reason.is_none());
    }
    allowed
}

fn name(pick: Pick<'_>, labels: &[&str]) -> String {
    (0..=pick(3))
        .map(|_| labels[pick(labels.len())])
        .collect::<Vec<_>>()
        .join(".")
}

fn hosts(pick: Pick<'_>) -> String {
    match pick(8) {
        0 => ADDRESSES[pick(ADDRESSES.len())].to_owned(),
        1 => RANGES[pick(RANGES.len())].to_owned(),
        2 => format!("*.{}", name(pick, LABELS)),
        3 => format!("**.{}", name(pick, LABELS)),
        4 => format!("**.{}.{}", name(pick, GLOB_LABELS), name(pick, LABELS)),
        5 => name(pick, GLOB_LABELS),
        _ => name(pick, LABELS),
    }
}

fn judge(rules: &[Written], host: &str, port: u16) -> Option<Reason> {
    let matching: Vec<_> = rules
        .iter()
        .filter(|rule| matches(rule, host, port))
        .collect();
    if matching.iter().any(|rule| rule.deny) {
        return Some(Reason::Denied);
    }
    if matching.is_empty() {
        return Some(Reason::Unlisted);
    }
    match host.parse().map_or(Class::Public, Class::of) {
        Class::Public => None,
        Class::Internal => {
            (!matching.iter().any(|rule| rule.hosts.starts_with("10."))).then_some(Reason::Internal)
        }
        Class::Restricted => {
            (!matching.iter().any(|rule| rule.hosts == host)).then_some(Reason::Restricted)
        }
        Class::Never => Some(Reason::Never),
    }
}

fn matches(rule: &Written, host: &str, port: u16) -> bool {
    let hosts = rule.hosts.as_str();
    let host_fits = match (host.parse::<IpAddr>(), hosts.strip_prefix("**.")) {
        _ if hosts == "*" || hosts == host => true,
        (Ok(address), _) => hosts
            .parse::<ipnet::IpNet>()
            .is_ok_and(|range| range.contains(&address)),
        (_, Some(apex)) => glob(apex, host) || glob(&format!("*.{apex}"), host),
        (_, None) => glob(hosts, host),
    };
    host_fits && (rule.ports.0..=rule.ports.1).contains(&port)
}

fn glob(pattern: &str, text: &str) -> bool {
    match pattern.chars().next() {
        None => text.is_empty(),
        Some('*') => (0..=text.len()).any(|skip| glob(&pattern[1..], &text[skip..])),
        Some(c) => {
            !text.is_empty() && (c == '?' || text.starts_with(c)) && glob(&pattern[1..], &text[1..])
        }
    }
}
