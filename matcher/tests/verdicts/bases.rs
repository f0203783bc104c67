//! A policy on top of another. The slow twin covers their rules about hosts.

use std::sync::Arc;

use outgate_matcher::{AllowList, DenyList, Options, Policy, Reason, Request};

use crate::{judge, limited, policy_with, target};

fn on_top_of(base: Policy) -> Options {
    let mut options = Options::default();
    options.base = Some(Arc::new(base));
    options
}

#[test]
fn the_lists_of_a_base_count() {
    let mut options = Options::default();
    let denied = DenyList::read("list", "bad.example").unwrap();
    options.deny_lists.push(Arc::new(denied));
    let allowed = AllowList::read("list", "good.test").unwrap();
    options.allow_lists.push(Arc::new(allowed));
    let policy = policy_with("*.example", on_top_of(policy_with("", options)));

    assert!(judge(&policy, &target("own.example")).is_ok());
    assert!(judge(&policy, &target("good.test")).is_ok());
    let refused = judge(&policy, &target("bad.example")).err();
    assert_eq!(refused, Some(Reason::Denied));
}

#[test]
fn each_rule_keeps_its_own_paths() {
    let base = Policy::from_rules([limited("a.example", "GET", "/base")]).unwrap();
    let own = [limited("a.example", "PUT", "/own")];
    let policy = Policy::new(own, on_top_of(base)).unwrap();
    let target = target("a.example");
    let permit = judge(&policy, &target).unwrap();
    for (method, path, is_admitted) in [
        ("GET", "/base", true),
        ("PUT", "/own", true),
        ("GET", "/own", false),
        ("PUT", "/base", false),
    ] {
        let outcome = permit.admit(&Request::new(method, path));
        assert_eq!(outcome.is_ok(), is_admitted, "{method} {path}");
    }
}
