use std::collections::HashSet;

use super::{name, python, semantic};
use crate::{Ecosystem, Name, Release};

#[test]
fn spellings_that_a_registry_takes_for_one_are_one_name() {
    for pair in [
        ["pypi:Zope.Interface", "pypi:zope_-interface"],
        ["cargo:Serde_JSON", "cargo:serde-json"],
    ] {
        assert_eq!(HashSet::from(pair.map(name)).len(), 1, "{pair:?}");
    }
}

#[test]
fn other_spellings_are_other_names() {
    assert_ne!(name("npm:JSONStream"), name("npm:jsonstream"));
    assert_ne!(name("npm:a_b"), name("npm:a-b"));
    assert_ne!(name("cargo:a--b"), name("cargo:a-b"));
    assert_ne!(name("npm:a"), name("pypi:a"));
}

#[test]
fn nothing_that_means_something_in_a_url_is_a_name() {
    let texts = [
        "", ".", "..", "-", "a/b", "a\\b", "a b", "a%2fb", "a?b", "a#b", "a@1", "a:b", "é", "a\n",
        "@a", "@a/", "@/a", "@a/..", "@a/b/c",
    ];
    for ecosystem in Ecosystem::ALL {
        for text in texts {
            assert!(Name::parse(ecosystem, text).is_err(), "{ecosystem} {text}");
        }
    }
}

#[test]
fn only_npm_has_scopes() {
    let has_scopes = Ecosystem::ALL.map(|ecosystem| Name::parse(ecosystem, "@a/b").is_ok());
    assert_eq!(has_scopes, [true, false, false]);
}

#[test]
fn a_name_has_at_most_214_characters() {
    assert!(Name::parse(Ecosystem::Npm, &"a".repeat(214)).is_ok());
    assert!(Name::parse(Ecosystem::Npm, &"a".repeat(215)).is_err());
}

#[test]
fn the_error_for_a_name_is_short_and_safe_to_print() {
    let text = "\u{1b}[2J".to_owned() + &"a".repeat(10_000);
    let message = Name::parse(Ecosystem::Npm, &text).unwrap_err().to_string();
    assert!(message.len() < 300 && !message.contains('\u{1b}'));
}

#[test]
fn a_release_has_a_package_url() {
    let cases = [
        ("npm:@corp/a", semantic("1.0.0"), "pkg:npm/%40corp/a@1.0.0"),
        (
            "npm:JSONStream",
            semantic("1.0.0"),
            "pkg:npm/JSONStream@1.0.0",
        ),
        ("cargo:A_b", semantic("1.0.0+c"), "pkg:cargo/A_b@1.0.0%2Bc"),
        ("pypi:Zope.Event", python("5.0"), "pkg:pypi/zope-event@5.0"),
    ];
    for (text, version, expected) in cases {
        let name = name(text);
        assert_eq!(Release { name, version }.package_url(), expected);
    }
}

#[test]
fn every_odd_name_has_a_package_url() {
    for text in [
        "npm:a~!*'()",
        "npm:@.a/.b",
        "npm:_a",
        "pypi:_a.",
        "cargo:-1",
    ] {
        assert!(name(text).package_url().starts_with("pkg:"));
    }
}
