use std::collections::HashSet;

use super::{python, semantic};
use crate::{Ecosystem, Version};

#[test]
fn versions_are_ordered_as_their_registry_orders_them() {
    let ordered = ["1.0.0-2", "1.0.0-10", "1.0.0-a", "1.0.0", "1.2.0", "1.10.0"];
    assert!(ordered.map(semantic).is_sorted_by(|a, b| a < b));
    let ordered = ["1.dev1", "1a1", "1rc1", "1", "1+cpu", "1.post1", "9", "1!0"];
    assert!(ordered.map(python).is_sorted_by(|a, b| a < b));
}

#[test]
fn spellings_of_one_release_are_one_version() {
    assert_eq!(HashSet::from(["1.0.0", "1.0.0+a"].map(semantic)).len(), 1);
    let spellings = ["1.0rc1", "1.0.0RC1", "v1-c.1", "0!01.0.0.0.0.0rc1"];
    assert_eq!(HashSet::from(spellings.map(python)).len(), 1);
}

#[test]
fn a_version_is_shown_as_it_was_spelt() {
    assert_eq!(semantic("1.0.0+a").to_string(), "1.0.0+a");
    assert_eq!(python("1.0RC1").as_str(), "1.0RC1");
}

#[test]
fn a_range_a_tag_or_a_huge_text_is_no_version() {
    let long = format!("1.0.0+{}", "a".repeat(300));
    let huge = "99999999999999999999.0.0";
    for ecosystem in Ecosystem::ALL {
        for text in [
            "", "latest", "^1.0.0", "1.0.*", " 1.0.0", "1.0.0\n", huge, &long,
        ] {
            assert!(Version::parse(ecosystem, text).is_err(), "{text}");
        }
    }
    assert!(Version::parse(Ecosystem::Npm, "1.0").is_err());
}

#[test]
fn the_largest_numbers_can_be_compared() {
    let max = u64::MAX;
    let texts = [
        format!("1.dev{max}"),
        format!("1.post{max}"),
        max.to_string(),
    ];
    let parsed = texts
        .iter()
        .flat_map(|text| Version::parse(Ecosystem::PyPi, text));
    for version in parsed {
        assert!(version > python("0.1"));
        assert!(version.covers(&version));
    }
}

#[test]
fn only_a_pre_release_is_unstable() {
    assert!(semantic("1.0.0+a-b").is_stable() && python("1.post1").is_stable());
    let unstable = [semantic("1.0.0-a"), python("1rc1"), python("1.dev0")];
    assert!(!unstable.iter().any(Version::is_stable));
}

#[test]
fn a_python_version_covers_its_local_builds() {
    assert!(python("2.0").covers(&python("2.0+cpu")));
    assert!(!python("2.0+cpu").covers(&python("2.0")));
    assert!(!python("2.0+cpu").covers(&python("2.0+gpu")));
    assert!(!python("2.0").covers(&python("2.0.post1")));
}
