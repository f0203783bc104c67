use super::{name, selector, semantic};
use crate::Selector;

#[test]
fn a_selector_matches_names_as_their_registry_compares_them() {
    let cases = [
        ("npm:a", "npm:a", true),
        ("npm:a", "npm:A", false),
        ("npm:a", "pypi:a", false),
        (" PyPI: A.b ", "pypi:a_b", true),
        ("npm:@corp/*", "npm:@corp/a", true),
        ("npm:@corp/*", "npm:@corporate/a", false),
        ("npm:@corp/*", "npm:corp", false),
        ("npm:@corp/**", "npm:@corp/a", true),
        ("npm:*", "npm:@corp/a", true),
        ("npm:*", "cargo:a", false),
        ("pypi:Corp_*", "pypi:corp.tool", true),
        ("cargo:*_sys", "cargo:Z-sys", true),
    ];
    for (text, candidate, expected) in cases {
        let found = selector(text).matches(&name(candidate));
        assert_eq!(found, expected, "{text} {candidate}");
    }
}

#[test]
fn a_version_follows_the_last_at_sign() {
    assert_eq!(selector("npm:@corp/a").version(), None);
    let with_version = selector("npm:@corp/a@1.0.0");
    assert_eq!(with_version.version(), Some(&semantic("1.0.0")));
    assert!(with_version.matches(&name("npm:@corp/a")));
}

#[test]
fn a_selector_reads_back_as_itself() {
    for text in [" NPM: @corp/*@1.0.0", "pypi:A.b"] {
        assert_eq!(selector(&selector(text).to_string()), selector(text));
    }
}

#[test]
fn a_mistake_gets_a_message_that_says_what_to_write() {
    let cases = [
        ("left-pad", "registry first"),
        ("gem:rails", "npm, pypi and cargo"),
        ("pypi:a==1.0", "after an `@`"),
        ("npm:a@^1.0.0", "one exact version"),
        ("npm:a@", "one exact version"),
        ("npm:", "not the name"),
        ("npm:{a,b}*", "not the name"),
    ];
    for (text, expected) in cases {
        let message = text.parse::<Selector>().unwrap_err().to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
}
