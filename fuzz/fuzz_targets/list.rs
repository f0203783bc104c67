//! Each line of a list is used or counted, and an allow list allows no more than its lines do one
//! by one.
#![no_main]

use std::sync::Arc;

use libfuzzer_sys::fuzz_target;
use outgate_matcher::{AllowList, DenyList, Options, Policy, Reason, Target, Verdict};

/// The first line of the input is a target, and the rest is a list.
fn split(input: &str) -> Option<(Target, &str)> {
    let (target, list) = input.split_once('\n')?;
    Some((Target::parse(target, Some(443)).ok()?, list))
}

fuzz_target!(|input: &str| {
    let Some((target, text)) = split(input) else {
        return;
    };
    check_deny_list(text, &target);
    check_allow_list(text, &target);
    for line in text.split(['\n', '\r']) {
        check_not_dropped(line);
    }
});

/// A deny list allows nothing, and the entry that it names does match the target.
fn check_deny_list(text: &str, target: &Target) {
    let Ok(list) = DenyList::read("list", text) else {
        return;
    };
    let mut options = Options::default();
    options.deny_lists.push(Arc::new(list));
    let policy = Policy::new([], options).expect("a list compiles");
    let Verdict::Deny(denial) = policy.judge(target) else {
        panic!("a deny list allows {target}");
    };
    if let Some(rule) = denial.by.rule() {
        let alone = Policy::from_rules([rule.as_ref().clone()]).expect("an entry compiles");
        let denial = alone.check_denied(target).expect_err("the entry matches");
        assert_eq!(denial.reason, Reason::Denied);
    }
}

fn check_allow_list(text: &str, target: &Target) {
    if lists(text, target) {
        assert!(text.lines().any(|line| lists(line, target)), "{target}");
    }
}

/// Whether `text`, as an allow list, names `target`.
fn lists(text: &str, target: &Target) -> bool {
    let Ok(list) = AllowList::read("list", text) else {
        return false;
    };
    let mut options = Options::default();
    options.allow_lists.push(Arc::new(list));
    let policy = Policy::new([], options).expect("a list compiles");
    !matches!(policy.judge(target), Verdict::Deny(denial) if denial.reason == Reason::Unlisted)
}

/// Only a comment, a header or a hosts file's own names may leave no trace.
fn check_not_dropped(line: &str) {
    let Ok(list) = DenyList::read("list", line) else {
        return;
    };
    let line = line.trim_start_matches('\u{feff}').trim();
    let may_leave_no_trace = line.is_empty()
        || line.starts_with(['#', '!', ';', '['])
        || line.contains(char::is_whitespace);
    if !may_leave_no_trace {
        assert!(list.entries() + list.unused().count() > 0, "{line:?}");
    }
}
