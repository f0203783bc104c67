//! A rule reads back as itself, compiles, and as a deny beats every allow.
#![no_main]

use libfuzzer_sys::fuzz_target;
use outgate_matcher::{Host, Hosts, Pattern, Policy, Ports, Reason, Rule, Target, Verdict};

fuzz_target!(|text: &str| {
    let Ok(pattern) = text.parse::<Pattern>() else {
        return;
    };
    assert_eq!(pattern.to_string().parse().as_ref(), Ok(&pattern));

    let allow = Rule::allow(text).expect("the pattern parses");
    let deny = Rule::deny(text).expect("the pattern parses");
    let any = Rule::allow("*").expect("the wildcard parses");
    let allowing = Policy::from_rules([allow.clone()]).expect("one rule compiles");
    let Some(host) = example(&pattern) else {
        return;
    };
    let target = Target {
        host,
        port: pattern.ports.last,
    };
    assert_ne!(
        refusal(&allowing, &target),
        Some(Reason::Unlisted),
        "{pattern} misses {target}"
    );
    for rules in [
        [allow.clone(), any.clone(), deny.clone()],
        [deny, any, allow],
    ] {
        let policy = Policy::from_rules(rules).expect("three rules compile");
        assert_eq!(
            refusal(&policy, &target),
            Some(Reason::Denied),
            "{pattern} lets {target} through"
        );
    }
});

/// A host that the pattern covers, unless filling its wildcards gives no valid name.
fn example(pattern: &Pattern) -> Option<Host> {
    if let Hosts::Range(range) = &pattern.hosts {
        let address = range.addr();
        // A mapped address would become an IPv4 host, which the IPv6 range does not cover.
        if address != address.to_canonical() {
            return None;
        }
        return Some(address.into());
    }
    let without_ports = Pattern {
        hosts: pattern.hosts.clone(),
        ports: Ports::ALL,
    };
    let name = without_ports.to_string().replace(['*', '?'], "z");
    name.parse().ok()
}

fn refusal(policy: &Policy, target: &Target) -> Option<Reason> {
    match policy.judge(target) {
        Verdict::Deny(denial) => Some(denial.reason),
        Verdict::Allow(_) | Verdict::Ask(_) => None,
    }
}
