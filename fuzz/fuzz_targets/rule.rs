//! A rule reads back as itself, compiles, and as a deny beats every allow.
#![no_main]

use libfuzzer_sys::fuzz_target;
use outgate_matcher::{Host, Hosts, Pattern, Policy, Ports, Reason, Rule, Target, Verdict};

fuzz_target!(|text: &str| {
    let Ok(pattern) = text.parse::<Pattern>() else {
        return;
    };
    assert_eq!(pattern.to_string().parse().as_ref(), Ok(&pattern));

    let [allow, deny, any] =
        [Rule::allow(text), Rule::deny(text), Rule::allow("*")].map(Result::unwrap);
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
    let name = match &pattern.hosts {
        Hosts::Range(range) => {
            return Some(range.addr())
                .filter(|ip| *ip == ip.to_canonical())
                .map(Host::from);
        }
        hosts => Pattern {
            hosts: hosts.clone(),
            ports: Ports::ALL,
        }
        .to_string(),
    };
    name.replace(['*', '?'], "z").parse().ok()
}

fn refusal(policy: &Policy, target: &Target) -> Option<Reason> {
    if let Verdict::Deny(denial) = policy.judge(target) {
        Some(denial.reason)
    } else {
        None
    }
}
