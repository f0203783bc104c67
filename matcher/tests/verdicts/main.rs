//! The policy's verdicts, through its public interface.
#![allow(clippy::unwrap_used)]

mod bases;
mod globs;
mod guard;
mod lists;
mod lookup;
mod requests;
#[path = "../twin/mod.rs"]
mod twin;

use outgate_matcher::{Options, Permit, Policy, Reason, Requests, Rule, Target, Verdict};

/// Compiles rules that are written as for [`policy_with`], with the default options.
fn policy(rules: &str) -> Policy {
    policy_with(rules, Options::default())
}

/// Each word is an allow rule, except that `!` marks a deny rule and `+` a private one.
fn policy_with(rules: &str, options: Options) -> Policy {
    let rules = rules.split_whitespace().map(|rule| match rule.split_at(1) {
        ("!", pattern) => Rule::deny(pattern).unwrap(),
        ("+", pattern) => Rule::allow(pattern).unwrap().private(),
        _ => Rule::allow(rule).unwrap(),
    });
    Policy::new(rules, options).unwrap()
}

/// An allow rule that admits one method on the paths that fit one glob.
fn limited(pattern: &str, method: &str, path: &str) -> Rule {
    let mut rule = Rule::allow(pattern).unwrap();
    rule.requests = Requests::Limited {
        methods: Some([method.into()].into()),
        paths: Some([path.parse().unwrap()].into()),
    };
    rule
}

/// Parses a target whose port is 443 unless another is written.
fn target(text: &str) -> Target {
    Target::parse(text, Some(443)).unwrap()
}

/// Judges `target`, and answers any question with yes.
fn judge<'a>(policy: &'a Policy, target: &'a Target) -> Result<Permit<'a>, Reason> {
    match policy.judge(target) {
        Verdict::Allow(permit) => Ok(permit),
        Verdict::Ask(question) => Ok(question.approve()),
        Verdict::Deny(denial) => Err(denial.reason),
    }
}
