//! Parses YAML into the same tree as TOML and JSON, with its aliases and merge keys resolved.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use outgate_matcher::Origin;
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use super::document::Document;
use super::node::{Node, Value};

const MAX_DEPTH: usize = 16;
/// An alias copies what it names, so a small file could otherwise fill the memory.
const MAX_TREE_BYTES: usize = 128 << 20;
const MERGE_KEY: &str = "<<";
const NULLS: [&str; 5] = ["", "~", "null", "Null", "NULL"];

struct Reader<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// Where the last event was.
    origin: Origin,
    /// Each anchor's value, and its size in bytes.
    anchors: HashMap<usize, (Value, usize)>,
    tree_bytes: usize,
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Document> {
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader {
        text,
        events: Parser::new_from_str(text),
        origin: Origin {
            source: Arc::from(path.to_string_lossy()),
            line: Some(1),
        },
        anchors: HashMap::new(),
        tree_bytes: 0,
    };
    let mut root = None;
    loop {
        match reader.next()? {
            Event::StreamEnd => break,
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
            event => {
                let node = reader.node("the file", event, 0)?;
                if !matches!(node.value, Value::Other) {
                    ensure!(root.is_none(), node.error("a second YAML document begins"));
                    root = Some(node);
                }
            }
        }
    }
    let Some(root) = root else {
        bail!("{} is empty", path.display());
    };
    let path = path.to_owned();
    Ok(Document { path, root })
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>> {
        match self.events.next() {
            Some(Ok((event, span))) => {
                self.origin.line = Some(span.start.line() as u32);
                Ok(event)
            }
            Some(Err(error)) => {
                self.origin.line = Some(error.marker().line() as u32);
                let mut message = format!("not valid YAML: {}", error.info());
                if self.character_at(&error) == Some('*') {
                    message.push_str("; put a value that starts with `*` in quotes");
                }
                Err(self.error(&message))
            }
            None => Err(self.error("not valid YAML: it ends too soon")),
        }
    }

    fn character_at(&self, error: &ScanError) -> Option<char> {
        let marker = error.marker();
        let line = self.text.lines().nth(marker.line().checked_sub(1)?)?;
        line.chars().nth(marker.col())
    }

    /// Reads the value that starts with `event`.
    fn node(&mut self, key: &str, event: Event<'a>, depth: usize) -> Result<Node> {
        ensure!(depth <= MAX_DEPTH, self.error("it is nested too deeply"));
        let origin = self.origin.clone();
        let bytes_before = self.tree_bytes;
        self.grow(size_of::<Node>() + key.len())?;
        let (value, anchor) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, _) if NULLS.contains(&&*text) => {
                (Value::Other, anchor)
            }
            Event::Scalar(text, _, anchor, _) => {
                self.grow(text.len())?;
                (Value::Text(text.into_owned()), anchor)
            }
            Event::SequenceStart(anchor, _) => (self.list(key, depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.table(depth)?, anchor),
            Event::Alias(anchor) => (self.copy_of(anchor)?, 0),
            _ => return Err(self.error("not valid YAML: a value is missing")),
        };
        // The parser numbers anchors from 1.
        if anchor > 0 {
            let bytes = self.tree_bytes - bytes_before;
            self.grow(bytes)?;
            self.anchors.insert(anchor, (value.clone(), bytes));
        }
        let key = key.to_owned();
        Ok(Node { key, origin, value })
    }

    fn list(&mut self, key: &str, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Value::List(items)),
                event => items.push(self.node(key, event, depth + 1)?),
            }
        }
    }

    fn table(&mut self, depth: usize) -> Result<Value> {
        let mut entries = Vec::new();
        let mut merged = None;
        let mut keys = HashSet::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                Event::Scalar(key, ..) => key.into_owned(),
                _ => return Err(self.error("a key must be plain text")),
            };
            let origin = self.origin.clone();
            let event = self.next()?;
            let mut entry = self.node(&key, event, depth + 1)?;
            entry.origin = origin;
            if key == MERGE_KEY {
                ensure!(merged.is_none(), entry.error("\"<<\" is set twice"));
                merged = Some(entries_to_merge(&entry, &keys)?);
            } else if keys.insert(key) {
                entries.push(entry);
            } else {
                return Err(entry.error(format_args!("{:?} is set twice", entry.key)));
            }
        }
        // A table's own keys override those that it merges in.
        for entry in merged.unwrap_or_default() {
            if keys.insert(entry.key.clone()) {
                entries.push(entry);
            }
        }
        Ok(Value::Table(entries))
    }

    fn copy_of(&mut self, anchor: usize) -> Result<Value> {
        let Some(&(_, bytes)) = self.anchors.get(&anchor) else {
            return Err(self.error("an alias cannot stand inside what it names"));
        };
        self.grow(bytes)?;
        Ok(self.anchors[&anchor].0.clone())
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.tree_bytes += bytes;
        ensure!(
            self.tree_bytes <= MAX_TREE_BYTES,
            self.error("the file is too large once its aliases are copied")
        );
        Ok(())
    }

    fn error(&self, message: &str) -> anyhow::Error {
        anyhow!("{}: {message}", self.origin)
    }
}

/// The entries that the `<<` at `node` brings in. `earlier_keys` stand before it in its table.
///
/// Smokescreen's parser lets a `<<` override those, and YAML itself does not. So the file could
/// mean either.
fn entries_to_merge(node: &Node, earlier_keys: &HashSet<String>) -> Result<Vec<Node>> {
    let mut merged = Vec::new();
    for table in node.one_or_many() {
        merged.extend_from_slice(table.entries()?);
    }
    if let Some(entry) = merged
        .iter()
        .find(|entry| earlier_keys.contains(&entry.key))
    {
        return Err(node.error(format_args!(
            "{:?} is set both before this `<<` and by it; put the `<<` first",
            entry.key
        )));
    }
    Ok(merged)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Node> {
        Ok(parse(Path::new("acl"), text)?.root)
    }

    fn error(text: &str) -> String {
        read(text).err().unwrap().to_string()
    }

    #[test]
    fn a_tables_own_key_overrides_a_merged_one() {
        let root = read("a: &a {x: one, y: two}\nb:\n  <<: *a\n  x: own\n").unwrap();
        assert_eq!(root.get("b.x").unwrap().text().unwrap(), "own");
        assert_eq!(root.get("b.y").unwrap().text().unwrap(), "two");
    }

    #[test]
    fn a_repeated_key_is_refused_with_its_line() {
        assert_eq!(error("a: [x]\n\na: [y]\n"), "acl:3: \"a\" is set twice");
    }

    #[test]
    fn aliases_cannot_fill_the_memory() {
        let mut text = format!("a0: &a0 {}\n", "x".repeat(1 << 20));
        for level in 1..40 {
            let below = level - 1;
            text += &format!("a{level}: &a{level} [*a{below}, *a{below}]\n");
        }
        assert!(error(&text).contains("too large"));
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(error(&"- ".repeat(100_000)).contains("too deeply"));
    }
}
