use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{name, python, selector, semantic};
use crate::{Advisory, End, Locked, LockedRelease, Objection, PackageRules, Release, Rules, Span};

const DAY: Duration = Duration::from_secs(24 * 3600);
const SECOND: Duration = Duration::from_secs(1);

fn now() -> Timestamp {
    "2026-01-01T00:00:00Z".parse().unwrap()
}

fn for_a(rules: &Rules) -> PackageRules {
    rules.for_package(&name("npm:a"), Vec::new())
}

fn at_age(rules: &Rules, version: &str, age: Duration) -> Result<(), Objection> {
    for_a(rules).check(&semantic(version), Some(now() - age), now())
}

fn with_age(min_age: Duration, exempt: &[&str]) -> Rules {
    let mut rules = Rules::default();
    rules.require_age(min_age, exempt.iter().copied().map(selector).collect());
    rules
}

fn lock_of_a(versions: &[&str]) -> Arc<Locked> {
    let entry = |version: &&str| LockedRelease {
        release: Release {
            name: name("npm:a"),
            version: semantic(version),
        },
        files: Vec::new(),
        index: None,
    };
    Arc::new(versions.iter().map(entry).collect())
}

#[test]
fn no_rules_refuse_nothing() {
    let rules = with_age(Duration::ZERO, &[]);
    assert!(rules.is_empty());
    assert_eq!(for_a(&rules).check_package(), Ok(()));
    assert_eq!(for_a(&rules).check(&semantic("1.0.0"), None, now()), Ok(()));
}

#[test]
fn a_release_passes_from_the_minimum_age_on() {
    let rules = with_age(7 * DAY, &[]);
    assert_eq!(at_age(&rules, "1.0.0", 7 * DAY), Ok(()));
    let objection = at_age(&rules, "1.0.0", 7 * DAY - SECOND).unwrap_err();
    assert_eq!(objection.code(), "package-too-young");
    let expected = "6 days old, and the minimum age is 7 days";
    assert_eq!(objection.to_string(), expected);
}

#[test]
fn a_release_from_the_future_is_brand_new() {
    let rules = for_a(&with_age(DAY + DAY / 2, &[]));
    let verdict = rules.check(&semantic("1.0.0"), Some(now() + 9 * DAY), now());
    let expected = "0 seconds old, and the minimum age is 36 hours";
    assert_eq!(verdict.unwrap_err().to_string(), expected);
}

#[test]
fn a_release_without_a_date_is_refused_unless_it_is_exempt() {
    let verdict = |exempt| for_a(&with_age(DAY, exempt)).check(&semantic("1.0.0"), None, now());
    assert_eq!(verdict(&["npm:b"]), Err(Objection::Undated));
    assert_eq!(verdict(&["npm:a"]), Ok(()));
}

#[test]
fn an_exemption_for_one_version_leaves_the_others() {
    let rules = with_age(DAY, &["npm:a@1.0.0"]);
    assert!(for_a(&rules).needs_dates());
    assert!(at_age(&rules, "1.0.0", SECOND).is_ok());
    assert!(at_age(&rules, "1.0.1", SECOND).is_err());
}

#[test]
fn an_exemption_lifts_only_its_own_age() {
    let mut rules = with_age(7 * DAY, &["npm:*"]);
    assert!(!for_a(&rules).needs_dates());
    rules.require_age(DAY, Vec::new());
    assert!(at_age(&rules, "1.0.0", DAY).is_ok());
    assert!(at_age(&rules, "1.0.0", SECOND).is_err());
}

#[test]
fn an_exemption_does_not_lift_a_denial() {
    let mut rules = with_age(DAY, &["npm:a"]);
    rules.deny(selector("npm:a@1.0.0"));
    let denied = Objection::Denied("npm:a@1.0.0".into());
    assert_eq!(at_age(&rules, "1.0.0+other", DAY), Err(denied));
    assert_eq!(at_age(&rules, "1.0.1", DAY), Ok(()));
    assert_eq!(for_a(&rules).check_package(), Ok(()));
}

#[test]
fn a_denial_without_a_version_refuses_the_whole_package() {
    for text in ["pypi:Evil.Tool", "pypi:evil*"] {
        let mut rules = Rules::default();
        rules.deny(selector(text));
        let of = |text| rules.for_package(&name(text), Vec::new());
        assert!(of("pypi:evil_tool").check_package().is_err());
        assert!(of("pypi:evil_tool").check_version(&python("1")).is_err());
        assert!(of("pypi:good").check_package().is_ok());
    }
}

#[test]
fn an_advisory_refuses_the_whole_package_only_if_it_has_no_end() {
    let until = |end| {
        let introduced = None;
        let advisory = Advisory {
            id: "MAL-1".into(),
            versions: Vec::new(),
            spans: vec![Span { introduced, end }],
        };
        Rules::default().for_package(&name("npm:a"), vec![advisory])
    };
    let objection = Err(Objection::Advisory("MAL-1".into()));
    assert_eq!(until(End::Open).check_package(), objection);
    let fixed = until(End::Fixed(semantic("2.0.0")));
    assert_eq!(fixed.check_package(), Ok(()));
    assert_eq!(fixed.check_version(&semantic("2.0.0-rc.1")), objection);
    assert_eq!(fixed.check_version(&semantic("2.0.0")), Ok(()));
}

#[test]
fn a_lockfile_admits_only_what_it_names() {
    let mut rules = Rules::default();
    rules.lock(lock_of_a(&["1.0.0"]));
    assert_eq!(at_age(&rules, "1.0.0", DAY), Ok(()));
    assert_eq!(at_age(&rules, "1.0.1", DAY), Err(Objection::NotLocked));
    let other = rules.for_package(&name("npm:b"), Vec::new());
    assert_eq!(other.check_package(), Err(Objection::NotLocked));
}

#[test]
fn a_second_lock_only_narrows() {
    let mut rules = Rules::default();
    rules.lock(lock_of_a(&["1.0.0", "2.0.0"]));
    rules.lock(lock_of_a(&["2.0.0", "3.0.0"]));
    let passes = ["1.0.0", "2.0.0", "3.0.0"].map(|version| at_age(&rules, version, DAY).is_ok());
    assert_eq!(passes, [false, true, false]);
}

#[test]
fn a_locked_release_must_still_be_old_enough() {
    let mut rules = with_age(DAY, &[]);
    rules.lock(lock_of_a(&["1.0.0"]));
    assert!(at_age(&rules, "1.0.0", SECOND).is_err());
}

#[test]
fn build_metadata_cannot_carry_data_past_a_lockfile() {
    let mut rules = Rules::default();
    rules.lock(lock_of_a(&["1.0.0+build.5"]));
    let versions = ["1.0.0+build.5", "1.0.0", "1.0.0+stolen"];
    let passes = versions.map(|version| at_age(&rules, version, DAY).is_ok());
    assert_eq!(passes, [true, true, false]);
}
