//! Finding the rules that match a target.

use std::hint::black_box;
use std::sync::Arc;

use outgate_matcher::{AllowList, DenyList, Options};

use crate::{judge, policy, policy_with, target, twin};

#[test]
fn the_matcher_agrees_with_its_slow_twin() {
    let mut allowed = 0;
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        allowed += twin::compare(&mut |bound| random.usize(..bound));
    }
    assert!(
        (2000..40_000).contains(&allowed),
        "the cases must have both outcomes: {allowed}"
    );
}

#[test]
fn a_lookup_allocates_nothing() {
    let list = DenyList::read("list", "bad.example\n||worse.example^").unwrap();
    let allowed = AllowList::read("list", ".good.example").unwrap();
    let mut options = Options::default();
    options.allow_lists.push(Arc::new(allowed));
    options.deny_lists.push(Arc::new(list));
    let rules = "**.example.com api-*.example.net 10.0.0.0/8 !ads.example.com";
    let policy = policy_with(rules, options);
    let hosts = [
        "a.example.com",
        "api-1.example.net",
        "10.0.0.1",
        "ads.example.com",
        "bad.example",
        "a.worse.example",
        "a.good.example",
        "x",
    ];
    let targets = hosts.map(target);
    let judge_all = || {
        for target in &targets {
            black_box(&policy.judge(target));
        }
    };
    assert_eq!(allocation_counter::measure(judge_all).count_total, 0);
}

#[test]
fn each_of_many_rules_for_one_name_is_found() {
    for (hosts, expected) in [
        ("db", "db"),
        ("a.example", "a.example"),
        ("*.a.example", "b.c.a.example"),
        ("**.a.example", "a.example b.c.a.example"),
    ] {
        let rules: Vec<_> = (1..=50).map(|port| format!("{hosts}:{port}")).collect();
        let policy = policy(&rules.join(" "));
        for port in 1..=50 {
            let mut names = vec!["db", "x.db", "a.example", "ba.example", "b.c.a.example"];
            names.retain(|name| judge(&policy, &target(&format!("{name}:{port}"))).is_ok());
            assert_eq!(names.join(" "), expected, "{hosts}:{port}");
        }
    }
}
