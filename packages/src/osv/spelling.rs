//! Versions as the authors of advisories write them.

use crate::{Ecosystem, Version};

/// Reads a version, and also forms such as `v1.2`, `1.02.0` and `1.0.0beta`.
pub(super) fn version(ecosystem: Ecosystem, text: &str) -> Option<Version> {
    let text = text.trim().trim_start_matches(['=', ' ', 'v', 'V']);
    if let Ok(version) = Version::parse(ecosystem, text) {
        return Some(version);
    }
    match ecosystem {
        // PEP 440 already has the loose forms.
        Ecosystem::PyPi => None,
        Ecosystem::Npm | Ecosystem::Cargo => Version::parse(ecosystem, &tidied(text)?).ok(),
    }
}

/// Whether `text`, which is no version, seems to stand for several.
pub(super) fn is_range(text: &str) -> bool {
    let text = text.trim();
    let has_wildcard = text.split('.').any(|part| part.eq_ignore_ascii_case("x"));
    has_wildcard || text.contains(['*', '<', '>', '^', '~', ',', '|', ' '])
}

fn tidied(text: &str) -> Option<String> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (numbers, suffix) = text.split_at(end.unwrap_or(text.len()));
    let numbers: Result<Vec<u64>, _> = numbers.split('.').map(str::parse).collect();
    match (numbers.ok()?.as_slice(), suffix) {
        // A commit's hash can start with digits too.
        ([major], "") => Some(format!("{major}.0.0")),
        ([major, minor], _) => Some(with_suffix(format!("{major}.{minor}.0"), suffix)),
        ([major, minor, patch], _) => Some(with_suffix(format!("{major}.{minor}.{patch}"), suffix)),
        _ => None,
    }
}

fn with_suffix(mut version: String, suffix: &str) -> String {
    if suffix.starts_with(|c: char| c.is_ascii_alphabetic()) {
        version.push('-');
    }
    version + suffix
}
