use serde_json::{Value, json};

use super::*;
use crate::Version;

const PROBES: [&str; 7] = [
    "0.1.0", "1.0.0", "1.5.0", "2.0.0", "3.0.0", "4.0.0", "5.0.0",
];

fn record(affected: Value) -> Record {
    read(&json!({"id": "MAL-1", "affected": affected}).to_string()).unwrap()
}

fn advisory(ecosystem: &str, mut affected: Value) -> Advisory {
    affected["package"] = json!({"ecosystem": ecosystem, "name": "a"});
    let [(_, advisory)] = record(json!([affected])).advisories.try_into().unwrap();
    advisory
}

/// `events` is written as `introduced=0 fixed=1.0.0`.
fn range(kind: &str, events: &str) -> Value {
    let pairs = events
        .split(' ')
        .map(|event| event.split_once('=').unwrap());
    let events: Vec<_> = pairs.map(|(key, value)| json!({key: value})).collect();
    json!({"type": kind, "events": events})
}

fn affects(advisory: &Advisory, ecosystem: Ecosystem, version: &str) -> bool {
    advisory.affects(&Version::parse(ecosystem, version).unwrap())
}

/// The probes that the advisory warns of, each without its last part.
fn hits(advisory: &Advisory) -> String {
    let hits = PROBES
        .iter()
        .filter(|v| affects(advisory, Ecosystem::Npm, v));
    hits.map(|v| &v[..3]).collect::<Vec<_>>().join(" ")
}

fn assert_ranges(cases: &[(&str, &str)]) {
    for (events, expected) in cases {
        let advisory = advisory("npm", json!({"ranges": [range("SEMVER", events)]}));
        assert_eq!(hits(&advisory), *expected, "{events}");
    }
}

fn error(text: &str) -> String {
    read(text).unwrap_err().to_string()
}

#[test]
fn a_range_runs_from_each_start_to_its_end() {
    assert_ranges(&[
        ("introduced=0 fixed=1.5.0", "0.1 1.0"),
        ("introduced=3.0.0", "3.0 4.0 5.0"),
        ("introduced=1.0.0 last_affected=2.0.0", "1.0 1.5 2.0"),
        ("introduced=1.0.0 last_affected=1.0.0", "1.0"),
        (
            "introduced=1.0.0 fixed=1.5.0 introduced=4.0.0",
            "1.0 4.0 5.0",
        ),
        (
            "introduced=2.0.0 fixed=4.0.0 introduced=4.0.0",
            "2.0 3.0 4.0 5.0",
        ),
    ]);
}

#[test]
fn events_may_come_in_any_order() {
    assert_ranges(&[
        (
            "fixed=4.0.0 introduced=3.0.0 fixed=1.5.0 introduced=1.0.0",
            "1.0 3.0",
        ),
        (
            "introduced=1.0.0 introduced=3.0.0 fixed=4.0.0 fixed=1.5.0",
            "1.0 3.0",
        ),
    ]);
}

#[test]
fn a_limit_cuts_a_range() {
    assert_ranges(&[
        ("introduced=1.0.0 limit=2.0.0", "1.0 1.5"),
        (
            "introduced=1.0.0 last_affected=2.0.0 limit=2.0.0",
            "1.0 1.5",
        ),
        (
            "introduced=1.0.0 fixed=1.5.0 introduced=4.0.0 limit=3.0.0",
            "1.0",
        ),
        ("introduced=2.0.0 limit=3.0.0 limit=4.0.0", "2.0 3.0"),
        ("introduced=4.0.0 limit=4.1.0 limit=*", "4.0 5.0"),
    ]);
}

#[test]
fn an_ill_formed_range_is_read_widely() {
    assert_ranges(&[
        ("fixed=1.5.0", "0.1 1.0"),
        ("introduced=1.0.0 fixed=1.0.0", "1.0"),
        ("introduced=0 introduced=1.0.0 fixed=2.0.0", "0.1 1.0 1.5"),
        (
            "introduced=1.0.0 fixed=3.0.0 introduced=2.0.0 fixed=4.0.0",
            "1.0 1.5 2.0 3.0",
        ),
    ]);
}

#[test]
fn an_unreadable_version_widens_its_range() {
    assert_ranges(&[
        ("introduced=soon fixed=1.5.0", "0.1 1.0"),
        ("introduced=3.0.0 fixed=4f00d", "3.0 4.0 5.0"),
        (
            "introduced=0 fixed=1.0.0 introduced=? fixed=2.0.0",
            "0.1 1.0 1.5",
        ),
        (
            "introduced=0 fixed=1.0.0 introduced=?",
            "0.1 1.0 1.5 2.0 3.0 4.0 5.0",
        ),
    ]);
}

/// The format's own rule, for events that are all at different versions.
fn specified(events: &[(&str, &str)], version: &str) -> bool {
    let mut is_affected = false;
    for (kind, at) in events {
        match *kind {
            "introduced" if version >= *at => is_affected = true,
            "fixed" if version >= *at => is_affected = false,
            "last_affected" if version > *at => is_affected = false,
            _ => {}
        }
    }
    is_affected
}

#[test]
fn no_range_is_read_more_narrowly_than_the_format_says() {
    let kinds = [
        None,
        Some("introduced"),
        Some("fixed"),
        Some("last_affected"),
    ];
    let places = &PROBES[1..6];
    for choice in 1..kinds.len().pow(5) {
        let kind_at = |place: usize| kinds[(choice >> (2 * place)) & 3];
        let events = places.iter().enumerate();
        let events = events.filter_map(|(place, at)| Some((kind_at(place)?, *at)));
        let events: Vec<_> = events.collect();
        let written = events.iter().rev().map(|(kind, at)| format!("{kind}={at}"));
        let written = written.collect::<Vec<_>>().join(" ");
        let advisory = advisory("npm", json!({"ranges": [range("SEMVER", &written)]}));
        let alternates =
            |(n, event): (usize, &(&str, _))| (event.0 == "introduced") == (n % 2 == 0);
        let is_well_formed = events.iter().enumerate().all(alternates);
        for probe in PROBES {
            let found = affects(&advisory, Ecosystem::Npm, probe);
            let expected = specified(&events, probe);
            assert!(
                found == expected || found && !is_well_formed,
                "{written}: {probe}"
            );
        }
    }
}

#[test]
fn the_lowest_start_covers_every_version() {
    for start in ["introduced=0", "introduced=0.0.0-0"] {
        assert!(advisory("crates.io", json!({"ranges": [range("SEMVER", start)]})).affects_all());
    }
}

#[test]
fn listed_versions_and_ranges_add_up() {
    let ranges = [range("ECOSYSTEM", "introduced=4.0.0")];
    let advisory = advisory("npm", json!({"versions": ["1.0.0"], "ranges": ranges}));
    assert_eq!(hits(&advisory), "1.0 4.0 5.0");
}

#[test]
fn loose_spellings_name_their_releases() {
    let versions = ["v1", " =1.5 ", "02.0.0", "3.0.0beta"];
    let advisory = advisory("npm", json!({"versions": versions}));
    assert_eq!(hits(&advisory), "1.0 1.5 2.0");
    assert!(affects(&advisory, Ecosystem::Npm, "3.0.0-beta"));
}

#[test]
fn pypi_is_ordered_by_its_own_rules() {
    let ranges = [range("ECOSYSTEM", "introduced=1.0rc1 fixed=1.0.post1")];
    let versions = ["2.0", "0.1-bulbasaur"];
    let advisory = advisory("PyPI", json!({"ranges": ranges, "versions": versions}));
    let is_affected = |version| affects(&advisory, Ecosystem::PyPi, version);
    assert!(
        ["1.0rc1", "1.0.0", "2", "2.0+cpu"]
            .into_iter()
            .all(is_affected)
    );
    assert!(!["1.0b9", "1.0.post1", "2.1"].into_iter().any(is_affected));
}

#[test]
fn a_package_with_no_usable_version_is_affected_in_all() {
    let commits = [range("GIT", "introduced=0 fixed=f00d")];
    for affected in [
        json!({}),
        json!({"versions": null, "ranges": null}),
        json!({"versions": ["latest"]}),
        json!({"versions": ["1.0.0", ">=2"]}),
        json!({"versions": ["1.0.0", "2.x"]}),
        json!({"ranges": commits}),
    ] {
        assert!(
            advisory("npm", affected.clone()).affects_all(),
            "{affected}"
        );
    }
}

#[test]
fn entries_for_one_package_are_joined() {
    let package = json!({"ecosystem": "npm", "name": "a"});
    let record = record(json!([
        {"package": package, "ranges": [range("GIT", "introduced=0")]},
        {"package": package, "versions": ["1.0.0"]},
        {"package": package, "versions": ["2.0.0"]},
    ]));
    let [(_, advisory)] = record.advisories.try_into().unwrap();
    assert_eq!(hits(&advisory), "1.0 2.0");
}

#[test]
fn only_the_three_registries_count() {
    let kinds = ["npm", "pypi", "crates.io:https://example.com", "Debian:12"];
    let entries = kinds.map(|kind| json!({"package": {"ecosystem": kind, "name": " a "}}));
    let advisories = record(json!(entries)).advisories;
    let names: Vec<_> = advisories.iter().map(|(n, _)| n.to_string()).collect();
    assert_eq!(names, ["npm:a", "pypi:a", "cargo:a"]);
}

#[test]
fn a_withdrawn_record_says_nothing() {
    let count = |withdrawn: Value| {
        let affected = json!([{"package": {"ecosystem": "npm", "name": "a"}}]);
        let text = json!({"id": "A-1", "withdrawn": withdrawn, "affected": affected}).to_string();
        read(&text).unwrap().advisories.len()
    };
    assert_eq!(count(json!("2024-01-01T00:00:00Z")), 0);
    assert_eq!(count(json!(null)), 1);
    assert_eq!(count(json!("")), 1);
}

#[test]
fn an_invalid_name_is_reported_safely() {
    let record = record(json!([{"package": {"ecosystem": "npm", "name": "a\nb"}}]));
    assert!(record.advisories.is_empty());
    assert_eq!(record.invalid_names, ["a\\nb"]);
}

#[test]
fn what_is_no_record_is_refused() {
    let cases = [
        ("", "one JSON object"),
        (r#"[null, "A-1", null, null]"#, "one JSON object"),
        (r#"{"vulns": []}"#, "missing field `id`"),
        (r#"{"id": "A-1"} {"id": "A-2"}"#, "trailing"),
        (
            r#"{"id": "A-1", "affected": [], "affected": []}"#,
            "duplicate",
        ),
        (
            r#"{"id": "A-1", "affected": [{"package": {"name": "a"}}]}"#,
            "`ecosystem`",
        ),
        (r#"{"id": "A\u001b"}"#, "printable"),
        (
            r#"{"id": "A-1", "schema_version": "2.0.0"}"#,
            "version 2.0.0",
        ),
    ];
    for (text, expected) in cases {
        assert!(error(text).contains(expected), "{text}: {}", error(text));
    }
}

#[test]
fn a_huge_record_is_refused() {
    assert!(error(&" ".repeat(MAX_BYTES + 1)).contains("16 MiB"));
    let versions = vec!["1"; MAX_VERSIONS + 1];
    let affected = json!([{"package": {"ecosystem": "npm", "name": "a"}, "versions": versions}]);
    let text = json!({"id": "A-1", "affected": affected}).to_string();
    assert!(error(&text).contains("100000 versions"));
}
