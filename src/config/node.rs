//! A value in a settings file. Its errors name the file, the line and the likely fix.

use std::fmt::Display;

use anyhow::{Error, Result};
use outgate_matcher::{Action, Origin, Pattern, Rule};

use crate::output::printable;
use crate::settings::{Author, Choice, PathAction, PathRule, Reach};

/// Only this much of an unknown word is compared with the known ones.
const MAX_COMPARED: usize = 64;

#[derive(Clone)]
pub(super) struct Node {
    /// The key that the value stands under. An item of a list has its list's key.
    pub(super) key: String,
    pub(super) origin: Origin,
    pub(super) value: Value,
}

#[derive(Clone)]
pub(super) enum Value {
    Text(String),
    Flag(bool),
    List(Vec<Node>),
    Table(Vec<Node>),
    Integer(i64),
    /// A fraction, a date or null. No setting that is read here takes one.
    Other,
}

impl Node {
    pub(super) fn entries(&self) -> Result<&[Self]> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => Err(self.expected("a table")),
        }
    }

    pub(super) fn items(&self) -> Result<&[Self]> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err(self.expected("a list, like [\"one\", \"two\"]")),
        }
    }

    pub(super) fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.expected("text in quotes")),
        }
    }

    pub(super) fn flag(&self) -> Result<bool> {
        match self.value {
            Value::Flag(flag) => Ok(flag),
            _ => Err(self.expected("true or false, without quotes")),
        }
    }

    /// The entry with exactly this key, if this is a table that has one.
    pub(super) fn entry(&self, key: &str) -> Option<&Self> {
        let Value::Table(entries) = &self.value else {
            return None;
        };
        entries.iter().find(|entry| entry.key == key)
    }

    /// The entry at a dotted path.
    pub(super) fn get(&self, path: &str) -> Option<&Self> {
        let mut node = self;
        for key in path.split('.') {
            node = node.entry(key)?;
        }
        Some(node)
    }

    /// The entries of the table at a dotted path, or none if nothing is there.
    pub(super) fn entries_at(&self, path: &str) -> Result<&[Self]> {
        self.get(path).map_or(Ok(&[]), Self::entries)
    }

    /// The items of the list at a dotted path, or none if nothing is there.
    pub(super) fn items_at(&self, path: &str) -> Result<&[Self]> {
        self.get(path).map_or(Ok(&[]), Self::items)
    }

    /// A list's items, or the node itself if it is not a list.
    pub(super) fn one_or_many(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Whether the value asks for nothing.
    pub(super) fn is_blank(&self) -> bool {
        match &self.value {
            Value::Flag(flag) => !flag,
            Value::List(nodes) | Value::Table(nodes) => nodes.is_empty(),
            Value::Text(_) | Value::Integer(_) | Value::Other => false,
        }
    }

    /// What the text stands for among `options`. Case and surrounding spaces do not matter.
    pub(super) fn one_of<T: Copy>(&self, options: &[(&str, T)]) -> Result<T> {
        let text = self.text()?.trim();
        if let Some((_, value)) = options
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(text))
        {
            return Ok(*value);
        }
        let words: Vec<_> = options.iter().map(|(word, _)| *word).collect();
        let advice = suggest(text, &words);
        Err(self.error(format_args!("`{}` cannot be {text:?}; {advice}", self.key)))
    }

    pub(super) fn choice<T: Choice>(&self) -> Result<T> {
        self.one_of(T::WORDS)
    }

    pub(super) fn parse<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> Result<T> {
        let text = self.text()?.trim();
        parse(text).map_err(|error| {
            self.error(format_args!(
                "bad entry {text:?} in `{}`: {error}",
                self.key
            ))
        })
    }

    /// Parses each item of a list of texts.
    pub(super) fn parse_items<T, E: Display>(
        &self,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>> {
        let items = self.items()?.iter();
        items.map(|item| item.parse(&parse)).collect()
    }

    /// Parses `text`, which stands at this node, as the hosts and ports of a rule.
    pub(super) fn pattern(&self, text: &str) -> Result<Pattern> {
        text.parse()
            .map_err(|error| self.error(format_args!("bad rule {text:?}: {error}")))
    }

    /// The network rule that `text` stands for at this node.
    pub(super) fn rule(&self, action: Action, text: &str) -> Result<Rule> {
        Ok(Rule::new(action, self.pattern(text)?, self.origin.clone()))
    }

    /// The rule about a path that `text` stands for at this node.
    pub(super) fn path_rule(&self, action: PathAction, text: &str) -> Result<PathRule> {
        let path = text.trim();
        if path.is_empty() {
            return Err(self.error("a path cannot be empty; `.` is the project"));
        }
        Ok(PathRule {
            path: path.to_owned(),
            start: None,
            action,
            origin: self.origin.clone(),
            author: Author::File,
            reach: Reach::default(),
        })
    }

    /// The message may quote a key, and a line break in that must not start a line of its own.
    pub(super) fn error(&self, message: impl Display) -> Error {
        Error::msg(printable(&format!("{}: {message}", self.origin)))
    }

    /// The error for a key that is none of `known`.
    pub(super) fn unknown(&self, known: &[&str]) -> Error {
        let advice = suggest(&self.key, known);
        self.error(format_args!("unknown key `{}`; {advice}", self.key))
    }

    /// The error for a restriction in another tool's settings that has no counterpart here.
    pub(super) fn cannot_honour(&self) -> Error {
        self.error(format_args!(
            "outgate cannot honour `{}`, and ignoring it could widen access; \
             remove it from a copy of the file",
            self.key
        ))
    }

    fn expected(&self, what: &str) -> Error {
        self.error(format_args!("`{}` must be {what}", self.key))
    }
}

/// Names the known word that `found` looks like a misspelling of, or else all of them.
fn suggest(found: &str, known: &[&str]) -> String {
    match likely_meant(found, known) {
        Some(word) => format!("did you mean `{word}`?"),
        None => format!("expected one of: {}", known.join(", ")),
    }
}

/// The known word that `found` looks like a misspelling of.
pub(super) fn likely_meant<'a>(found: &str, known: &[&'a str]) -> Option<&'a str> {
    let found = found.to_lowercase();
    let found = &found[..found.floor_char_boundary(MAX_COMPARED)];
    let distance = |word: &str| strsim::damerau_levenshtein(found, &word.to_lowercase());
    let closest = *known.iter().min_by_key(|word| distance(word))?;
    (distance(closest) <= 1 + closest.len() / 4).then_some(closest)
}
