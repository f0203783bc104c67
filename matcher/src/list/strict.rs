//! The strict reading of a deny list, which refuses any line that it does not understand.

use std::sync::Arc;

use super::entry::Effect;
use super::line::{address_of, numbered_lines};
use super::{DenyList, MAX_LISTED_NAMES};
use crate::{Action, Hosts, Origin, Pattern, PatternError};

/// An error quotes only this much of a bad entry, which may be a whole file on one line.
const MAX_QUOTED_CHARS: usize = 80;

/// Names that every hosts file defines for the machine itself, and that are not meant as denials.
const BOILERPLATE: &[&str] = &[
    "localhost",
    "localhost.localdomain",
    "local",
    "broadcasthost",
];

/// Why [`DenyList::parse`] refused a list.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum DenyListError {
    #[error("{origin}: bad entry {entry:?}: {error}")]
    Entry {
        origin: Origin,
        entry: String,
        error: PatternError,
    },
    #[error("{0}: a deny list holds at most {MAX_LISTED_NAMES} names")]
    TooLong(Arc<str>),
}

impl DenyList {
    /// Parses a name, a rule or a hosts-file entry from each line. `#` starts a comment.
    ///
    /// Any other line is an error. [`DenyList::read`] takes the forms of published lists too.
    pub fn parse(source: &str, text: &str) -> Result<Self, DenyListError> {
        let source: Arc<str> = source.into();
        // Counting first lets the table be made at its final size.
        let count = entries(text).take(MAX_LISTED_NAMES + 1).count();
        if count > MAX_LISTED_NAMES {
            return Err(DenyListError::TooLong(source));
        }
        let mut list = Self::with_capacity(source, Action::Deny, count);
        for (line, entry) in entries(text) {
            let pattern: Pattern = entry.parse().map_err(|error| DenyListError::Entry {
                origin: list.origin(line),
                entry: entry.chars().take(MAX_QUOTED_CHARS).collect(),
                error,
            })?;
            if matches!(pattern.hosts, Hosts::Exact(_)) {
                list.add(pattern, Effect::Lists, line);
            } else {
                list.add_rule(pattern, line);
            }
        }
        Ok(list)
    }
}

/// Each entry in `text`, with the number of its line.
fn entries(text: &str) -> impl Iterator<Item = (u32, &str)> {
    numbered_lines(text)
        .flat_map(|(number, line)| entries_on_line(line).map(move |entry| (number, entry)))
}

/// A line of a hosts file has an entry for each name after its address. Any other line is one entry.
fn entries_on_line(line: &str) -> impl Iterator<Item = &str> {
    let line = without_comment(line).trim();
    let hosts_file_names = names_after_address(line);
    let is_one_entry = hosts_file_names.is_none() && !line.is_empty();
    let whole_line = if is_one_entry { Some(line) } else { None };
    hosts_file_names
        .unwrap_or_default()
        .split_whitespace()
        .filter(|name| !is_boilerplate(name))
        .chain(whole_line)
}

fn without_comment(line: &str) -> &str {
    match line.split_once('#') {
        Some((before, _)) => before,
        None => line,
    }
}

fn names_after_address(line: &str) -> Option<&str> {
    let (first_word, names) = line.split_once([' ', '\t'])?;
    is_address(first_word).then_some(names)
}

fn is_boilerplate(name: &str) -> bool {
    let is_known = BOILERPLATE
        .iter()
        .any(|known| known.eq_ignore_ascii_case(name));
    is_known || name.starts_with("ip6-") || is_address(name)
}

fn is_address(word: &str) -> bool {
    address_of(word).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Host;

    /// A list as people save it, with a BOM, CRLF, comments, odd spacing and mixed case.
    const UNTIDY: &str = "\u{feff}# list\r\n\
        127.0.0.1 localhost\r\n\
        \r\n\
        0.0.0.0\tA.example  b.example # two\r\n \
        C.example. \r\n\
        *.d.example";

    fn line_in_untidy_list(name: &str) -> Option<u32> {
        let Ok(Host::Name(name)) = name.parse() else {
            panic!("{name} is not a name");
        };
        DenyList::parse("list", UNTIDY).unwrap().line_of(&name)
    }

    #[test]
    fn plain_names_and_hosts_entries_are_found_with_their_lines() {
        assert_eq!(line_in_untidy_list("a.example"), Some(4));
        assert_eq!(line_in_untidy_list("b.example"), Some(4));
        assert_eq!(line_in_untidy_list("c.example"), Some(5));
    }

    #[test]
    fn a_hosts_files_names_for_the_machine_itself_are_not_denied() {
        assert_eq!(line_in_untidy_list("localhost"), None);
    }

    #[test]
    fn names_and_rules_both_count_as_entries() {
        assert_eq!(DenyList::parse("list", UNTIDY).unwrap().entries(), 4);
    }

    #[test]
    fn a_lone_carriage_return_ends_a_line() {
        let list = DenyList::parse("list", "# old Mac\ra.example\rb.example").unwrap();
        assert_eq!(list.entries(), 2);
    }

    #[test]
    fn a_bad_entry_names_its_line() {
        let error = DenyList::parse("list", "a.example\n||b.example^\n").unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with("list:2: bad entry"), "{message}");
    }

    #[test]
    fn a_list_past_the_limit_is_refused() {
        let text = "a\n".repeat(MAX_LISTED_NAMES + 1);
        let parsed = DenyList::parse("list", &text);
        assert!(matches!(parsed, Err(DenyListError::TooLong(_))));
    }
}
