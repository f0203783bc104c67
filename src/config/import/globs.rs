//! Rewrites other tools' patterns in the syntax of outgate's globs.

use crate::settings::WILDCARDS;

/// The characters that mean something in outgate's globs.
const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];
/// The characters that make a path a pattern in the other tools. Braces do not.
pub(in crate::config) const THEIR_WILDCARDS: [char; 3] = ['*', '?', '['];
/// What a `**` means to sandbox-runtime when other text touches it.
const ACROSS_FOLDERS: &str = "{*,*/**/*}";

/// A denial of exactly `path`.
pub(in crate::config) fn literal(path: &str) -> String {
    if path.contains(WILDCARDS) {
        escape(path)
    } else {
        path.to_owned()
    }
}

/// A glob that matches only `text`.
pub(in crate::config) fn escape(text: &str) -> String {
    escape_all_but(text, &[])
}

/// The glob for a pattern in which only `*` and `?` are special.
pub(in crate::config) fn from_simple(pattern: &str) -> String {
    escape_all_but(pattern, &['*', '?'])
}

fn escape_all_but(text: &str, wildcards: &[char]) -> String {
    let mut glob = String::new();
    for character in text.chars() {
        if SPECIAL.contains(&character) && !wildcards.contains(&character) {
            glob.extend(['[', character, ']']);
        } else {
            glob.push(character);
        }
    }
    glob
}

/// The globs for a pattern of sandbox-runtime's. Brackets are read both as a set and as a name.
pub(in crate::config) fn readings(pattern: &str) -> Vec<String> {
    let mut readings = vec![
        from_runtime(pattern),
        from_runtime(&pattern.replace('[', "[[]")),
    ];
    readings.dedup();
    readings
}

/// The glob for a pattern of sandbox-runtime's, with brackets read as a set where they spell one.
pub(in crate::config) fn from_runtime(pattern: &str) -> String {
    if !pattern.contains(THEIR_WILDCARDS) {
        return literal(pattern);
    }
    let mut glob = String::new();
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        if let Some(set) = leading_set(rest) {
            glob.push_str(set);
            rest = &rest[set.len()..];
        } else if rest.starts_with("**") {
            rest = rest.trim_start_matches('*');
            glob.push_str(double_star(&glob, rest));
        } else {
            let (character, after) = rest.split_at(first.len_utf8());
            glob.push_str(&from_simple(character));
            rest = after;
        }
    }
    glob
}

/// The set, such as `[a-z]`, that `text` starts with.
fn leading_set(text: &str) -> Option<&str> {
    /// No set needs more bytes than this. The limit keeps a run of brackets cheap to read.
    const MAX_SET_BYTES: usize = 256;
    if !text.starts_with('[') {
        return None;
    }
    let nearby = &text[..text.floor_char_boundary(MAX_SET_BYTES)];
    // A bracket that comes first in a set is a member.
    let first_member = if nearby[1..].starts_with(['!', '^']) {
        2
    } else {
        1
    };
    let mut ends = nearby.match_indices(']').map(|(position, _)| position);
    let end = ends.find(|&position| position > first_member)?;
    let set = &text[..=end];
    let is_valid = !set.contains('/') && globset::Glob::new(set).is_ok();
    is_valid.then_some(set)
}

fn double_star(before: &str, after: &str) -> &'static str {
    let starts_a_name = before.is_empty() || before.ends_with('/');
    let ends_a_name = after.is_empty() || after.starts_with('/');
    if starts_a_name && ends_a_name {
        "**"
    } else if after.is_empty() {
        "*"
    } else {
        ACROSS_FOLDERS
    }
}

/// Rewrites gitignore's backslash escapes as sandbox-runtime writes them.
pub(in crate::config) fn without_backslashes(pattern: &str) -> String {
    let mut rewritten = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            rewritten.push(character);
            continue;
        }
        match characters.next() {
            Some(escaped) if THEIR_WILDCARDS.contains(&escaped) => {
                rewritten.extend(['[', escaped, ']']);
            }
            Some(escaped) => rewritten.push(escaped),
            None => rewritten.push(character),
        }
    }
    rewritten
}

#[cfg(test)]
mod tests {
    use globset::GlobBuilder;

    use super::*;

    fn matches(pattern: &str, path: &str) -> bool {
        readings(pattern).iter().any(|reading| {
            let glob = GlobBuilder::new(reading).literal_separator(true).build();
            glob.unwrap().compile_matcher().is_match(path)
        })
    }

    #[test]
    fn patterns_match_what_they_match_in_sandbox_runtime() {
        for (pattern, path, expected) in [
            ("*.pem", "a.pem", true),
            ("*.pem", "a/b.pem", false),
            ("**.pem", "a.pem", true),
            ("**.pem", "a/b.pem", true),
            ("**.pem", "a/b/c.pem", true),
            ("{a,b}*", "a", false),
            ("{a,b}*", "{a,b}", true),
            ("[slug]/*.env", "s/a.env", true),
            ("[slug]/*.env", "[slug]/a.env", true),
            ("[user-id]/*", "[user-id]/a", true),
            ("[user-id]/*", "u/a", false),
            ("list[].*", "list[].ts", true),
            ("a[*", "a[b", true),
            ("a\\*", "a\\b", true),
        ] {
            assert_eq!(matches(pattern, path), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn a_backslash_in_gitignore_takes_a_wildcards_meaning_away() {
        let pattern = without_backslashes(r"\[24\]\ a\*");
        assert!(matches(&pattern, "[24] a*"));
        assert!(!matches(&pattern, "[24] ab"));
    }
}
