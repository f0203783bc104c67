//! Globs for hosts and paths, with globset as the second engine.

use fastrand::Rng;
use globset::{Glob, GlobBuilder};
use outgate_matcher::{PathGlob, Policy, Request, RequestPath, Requests, Rule};

use crate::{judge, limited, policy, target};

fn joined(random: &mut Rng, parts: &[&str], most: usize, separator: &str) -> String {
    let count = random.usize(1..=most);
    let chosen: Vec<_> = (0..count)
        .map(|_| parts[random.usize(..parts.len())])
        .collect();
    chosen.join(separator)
}

fn allows(policy: &Policy, host: &str) -> bool {
    judge(policy, &target(host)).is_ok()
}

fn admits(policy: &Policy, method: &str, path: &str) -> bool {
    let target = target("a.example");
    let permit = judge(policy, &target).unwrap();
    permit.admit(&Request::new(method, path)).is_ok()
}

fn only_paths(globs: &[String]) -> Policy {
    let mut rule = Rule::allow("a.example").unwrap();
    rule.requests = Requests::Limited {
        methods: None,
        paths: Some(globs.iter().map(|glob| glob.parse().unwrap()).collect()),
    };
    Policy::from_rules([rule]).unwrap()
}

#[test]
fn host_globs_agree_with_globset_on_names_of_every_length() {
    let long = "ab".repeat(24);
    let labels = ["a", "b", "ab", "z-_9", &long, &long, &long];
    let glob_labels = ["a", "*", "*", "a*", "*b", "?", "*a?a*", "z-*", &long];
    let mut random = Rng::with_seed(1);
    let mut matched = 0;
    for _ in 0..200 {
        let globs: Vec<_> = (0..3)
            .map(|_| joined(&mut random, &glob_labels, 5, ".") + ".com")
            .collect();
        let policy = policy(&globs.join(" "));
        let compile = |glob: &String| Glob::new(glob).unwrap().compile_matcher();
        let theirs: Vec<_> = globs.iter().map(compile).collect();
        for _ in 0..50 {
            let host = joined(&mut random, &labels, 5, ".") + ".com";
            let expected = theirs.iter().any(|glob| glob.is_match(&host));
            assert_eq!(allows(&policy, &host), expected, "{host} {globs:?}");
            matched += usize::from(expected);
        }
    }
    assert!((1000..9000).contains(&matched), "{matched}");
}

#[test]
fn path_globs_agree_with_globset() {
    let segments = ["a", "b", "ab", "aba", "é"];
    let glob_segments = ["a", "b", "*", "**", "**", "a*", "*a", "a**", "***", "*b*"];
    let mut random = Rng::with_seed(1);
    let mut random_path = |parts: &[&str]| {
        let ending = ["", "", "", "/"][random.usize(..4)];
        format!("/{}{ending}", joined(&mut random, parts, 4, "/"))
    };
    let mut matched = 0;
    for _ in 0..400 {
        let globs: Vec<_> = (0..3).map(|_| random_path(&glob_segments)).collect();
        let policy = only_paths(&globs);
        let mut engines = Vec::new();
        for glob in &globs {
            let theirs = GlobBuilder::new(glob).literal_separator(true).build();
            let ours: PathGlob = glob.parse().unwrap();
            engines.push((ours, theirs.unwrap().compile_matcher()));
        }
        let mut paths: Vec<_> = (0..25).map(|_| random_path(&segments)).collect();
        paths.push("/".to_owned());
        for path in paths {
            let parsed = RequestPath::parse(&path).unwrap();
            for (ours, theirs) in &engines {
                assert_eq!(
                    ours.matches(&parsed),
                    theirs.is_match(&path),
                    "{ours} {path}"
                );
            }
            let expected = engines.iter().any(|(_, theirs)| theirs.is_match(&path));
            assert_eq!(admits(&policy, "GET", &path), expected, "{path} {globs:?}");
            matched += usize::from(expected);
        }
    }
    assert!((1000..9000).contains(&matched), "{matched}");
}

#[test]
fn each_of_thousands_of_host_globs_is_found_without_allocating() {
    let globs: Vec<_> = (0..5000).map(|n| format!("*x{n}y*.example.com")).collect();
    let policy = policy(&globs.join(" "));
    for n in (0..10_000).step_by(7) {
        let target = target(&format!("a-x{n}y-b.example.com"));
        let judging = allocation_counter::measure(|| {
            assert_eq!(judge(&policy, &target).is_ok(), n < 5000, "{target}");
        });
        assert_eq!(judging.count_total, 0);
    }
}

/// A matcher that backtracks would never finish this.
#[test]
fn a_host_glob_with_many_stars_is_judged() {
    let policy = policy(&format!("{}b.com", vec!["*a".repeat(30); 3].join("*.")));
    let name = vec!["a".repeat(60); 4].join(".");
    assert!(!allows(&policy, &format!("{name}.com")));
    assert!(allows(&policy, &format!("{name}b.com")));
}

#[test]
fn a_path_glob_with_many_stars_is_judged() {
    let policy = only_paths(&[format!("{}/b", "/**/*a*a".repeat(50))]);
    let path = "/aaaa".repeat(1000);
    assert!(!admits(&policy, "GET", &path));
    assert!(admits(&policy, "GET", &format!("{path}/b")));
}

#[test]
fn thousands_of_rules_for_one_host_keep_their_own_paths() {
    let method = |n: usize| ["GET", "PUT"][n % 2];
    let rules = (0..2000).map(|n| limited("a.example", method(n), &format!("/{n}/**")));
    let policy = Policy::from_rules(rules).unwrap();
    assert!(admits(&policy, "GET", "/1998/a"));
    assert!(admits(&policy, "PUT", "/1999/a"));
    assert!(!admits(&policy, "PUT", "/1998/a"));
}

#[test]
fn an_empty_list_of_paths_admits_nothing() {
    assert!(!admits(&only_paths(&[]), "GET", "/"));
}
