//! Long lists of denied names, at about 35 bytes each.

use std::net::IpAddr;
use std::sync::Arc;

use crate::index::NameTable;
use crate::{Action, Domain, Hosts, Origin, Pattern, PatternError, Ports, Rule};

/// The most entries that one list may have.
pub const MAX_LISTED_NAMES: usize = 5_000_000;

/// Names that every hosts file defines for the machine itself, and that are not meant as denials.
const BOILERPLATE: &[&str] = &[
    "localhost",
    "localhost.localdomain",
    "local",
    "broadcasthost",
];

/// A parsed deny list.
#[derive(Debug)]
pub struct DenyList {
    source: Arc<str>,
    /// Each plain name's line.
    names: NameTable<u32>,
    /// The entries that are more than a plain name.
    pub(crate) rules: Vec<Rule>,
}

/// Why a deny list was refused.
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
    pub fn parse(source: &str, text: &str) -> Result<Self, DenyListError> {
        let source: Arc<str> = source.into();
        let count = entries(text).take(MAX_LISTED_NAMES + 1).count();
        if count > MAX_LISTED_NAMES {
            return Err(DenyListError::TooLong(source));
        }
        let mut list = Self {
            source,
            names: NameTable::with_capacity(count),
            rules: Vec::new(),
        };
        for (line, entry) in entries(text) {
            match entry.parse() {
                Ok(Pattern {
                    hosts: Hosts::Exact(name),
                    ports: Ports::ALL,
                }) => {
                    if list.line_of(&name).is_none() {
                        list.names.insert(name.as_str().as_bytes(), line);
                    }
                }
                Ok(pattern) => list
                    .rules
                    .push(Rule::new(Action::Deny, pattern, list.origin(line))),
                Err(error) => {
                    let entry = entry.chars().take(80).collect();
                    return Err(DenyListError::Entry {
                        origin: list.origin(line),
                        entry,
                        error,
                    });
                }
            }
        }
        Ok(list)
    }

    /// How many distinct entries the list has.
    pub fn entries(&self) -> usize {
        self.names.len() + self.rules.len()
    }

    pub(crate) fn line_of(&self, name: &Domain) -> Option<u32> {
        self.names.get(name.as_str().as_bytes()).next()
    }

    pub(crate) fn origin(&self, line: u32) -> Origin {
        Origin {
            source: self.source.clone(),
            line: Some(line),
        }
    }
}

fn entries(text: &str) -> impl Iterator<Item = (u32, &str)> {
    let is_address = |word: &str| {
        word.split('%')
            .next()
            .is_some_and(|address| address.parse::<IpAddr>().is_ok())
    };
    let is_boilerplate = move |name: &str| {
        BOILERPLATE
            .iter()
            .any(|known| known.eq_ignore_ascii_case(name))
            || name.starts_with("ip6-")
            || is_address(name)
    };
    (1..)
        .zip(text.trim_start_matches('\u{feff}').lines())
        .flat_map(|(number, line)| line.split('\r').map(move |line| (number, line)))
        .flat_map(move |(number, line)| {
            let line = line
                .split_once('#')
                .map_or(line, |(before, _)| before)
                .trim();
            let (whole, names) = match line.split_once([' ', '\t']) {
                Some((first, names)) if is_address(first) => ("", names),
                _ => (line, ""),
            };
            let names = names
                .split_whitespace()
                .filter(move |name| !is_boilerplate(name));
            names
                .chain((!whole.is_empty()).then_some(whole))
                .map(move |entry| (number, entry))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_hosts_entries_are_read_as_people_save_them() {
        let text = "\u{feff}# list\r\n127.0.0.1 localhost\r\n\r\n0.0.0.0\tA.example  b.example # two\r\n C.example. \r\n*.d.example";
        let list = DenyList::parse("list", text).unwrap();
        let line = |name: &str| match name.parse().unwrap() {
            crate::Host::Name(name) => list.line_of(&name),
            crate::Host::Address(_) => unreachable!(),
        };
        assert_eq!(
            ["a.example", "b.example", "c.example", "localhost"].map(line),
            [Some(4), Some(4), Some(5), None]
        );
        assert_eq!(list.entries(), 4);
        assert_eq!(
            DenyList::parse("list", "# old Mac\ra.example\rb.example")
                .unwrap()
                .entries(),
            2
        );
    }

    #[test]
    fn a_bad_entry_names_its_line() {
        let error = DenyList::parse("list", "a.example\n||b.example^\n")
            .unwrap_err()
            .to_string();
        assert!(error.starts_with("list:2: bad entry"), "{error}");
    }

    #[test]
    fn a_list_past_the_limit_is_refused() {
        assert!(matches!(
            DenyList::parse("list", &"a\n".repeat(MAX_LISTED_NAMES + 1)),
            Err(DenyListError::TooLong(_))
        ));
    }
}
