//! Reads the YAML of a lockfile as tables of text.

use std::borrow::Cow;

use saphyr_parser::{Event, Parser};

use super::error::LockfileError;
use super::limits;

/// No lockfile comes near this, and a deeper tree could overflow the stack when it is dropped.
const MAX_DEPTH: usize = 32;

pub(super) enum Node<'a> {
    Text(Cow<'a, str>),
    Table(Vec<(Cow<'a, str>, Node<'a>)>),
    /// No list holds anything that matters here.
    List,
}

/// A table or a list that has begun and not yet ended.
struct Open<'a> {
    node: Node<'a>,
    /// The key whose value comes next.
    key: Option<Cow<'a, str>>,
}

/// Gives each document in `text`.
pub(super) fn parse(text: &str) -> Result<Vec<Node<'_>>, LockfileError> {
    limits::check_marks(text, limits::YAML_MARKS)?;
    let mut documents = Vec::new();
    let mut open: Vec<Open<'_>> = Vec::new();
    for event in Parser::new_from_str(text) {
        let (event, span) =
            event.map_err(|error| LockfileError::at_line(error.marker().line(), error.info()))?;
        let fault = |reason| LockfileError::at_line(span.start.line(), reason);
        let complete = match event {
            Event::Scalar(text, ..) => Some(Node::Text(text)),
            Event::MappingStart(..) | Event::SequenceStart(..) if open.len() == MAX_DEPTH => {
                return Err(fault("it is nested too deeply"));
            }
            Event::MappingStart(..) => {
                open.push(Open::new(Node::Table(Vec::new())));
                None
            }
            Event::SequenceStart(..) => {
                open.push(Open::new(Node::List));
                None
            }
            Event::MappingEnd | Event::SequenceEnd => open.pop().map(|ended| ended.node),
            Event::Alias(_) => return Err(fault("no package manager writes a YAML alias")),
            _ => None,
        };
        match (complete, open.last_mut()) {
            (Some(node), Some(parent)) => parent.add(node).map_err(fault)?,
            (Some(node), None) => documents.push(node),
            (None, _) => {}
        }
    }
    Ok(documents)
}

impl<'a> Open<'a> {
    fn new(node: Node<'a>) -> Self {
        Self { node, key: None }
    }

    fn add(&mut self, node: Node<'a>) -> Result<(), &'static str> {
        let Node::Table(pairs) = &mut self.node else {
            return Ok(());
        };
        match (self.key.take(), node) {
            (Some(key), value) => pairs.push((key, value)),
            (None, Node::Text(key)) => self.key = Some(key),
            (None, _) => return Err("a key is not text"),
        }
        Ok(())
    }
}

impl Node<'_> {
    /// The keys and values, if this is a table.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (&str, &Self)> {
        let pairs = match self {
            Self::Table(pairs) => pairs.as_slice(),
            Self::Text(_) | Self::List => &[],
        };
        pairs.iter().map(|(key, value)| (key.as_ref(), value))
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let (_, value) = self.pairs().find(|(own, _)| *own == key)?;
        Some(value)
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        match self.get(key)? {
            Self::Text(text) => Some(text),
            Self::Table(_) | Self::List => None,
        }
    }
}
