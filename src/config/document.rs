//! Parses TOML and JSON into one kind of tree, in which each value knows its line.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use outgate_matcher::Origin;
use toml_edit::{Item, TableLike, TomlError};

use super::node::{Node, Value};

/// How far ahead a JSON key or string is looked for. It bounds the work for one that has escapes.
const JSON_LOOKAHEAD: usize = 4096;

pub(super) struct Document {
    pub(super) path: PathBuf,
    pub(super) root: Node,
}

/// A file's text, which can tell the line of each position in it.
struct Text<'a> {
    name: Arc<str>,
    content: &'a str,
    line_ends: Vec<usize>,
}

impl Document {
    pub(super) fn toml(path: &Path, content: &str) -> Result<Self> {
        let text = Text::new(path, content);
        let parsed =
            toml_edit::Document::parse(text.content).map_err(|error| text.toml_error(&error))?;
        Ok(Self {
            path: path.to_owned(),
            root: text.node("", 0, text.toml_table(parsed.as_table(), 0)),
        })
    }

    pub(super) fn json(path: &Path, content: &str) -> Result<Self> {
        let text = Text::new(path, content);
        let parsed = serde_json::from_str(text.content)
            .map_err(|error| anyhow!("{}:{}: not valid JSON: {error}", text.name, error.line()))?;
        Ok(Self {
            path: path.to_owned(),
            root: text.json_value("the file", &parsed, &mut 0),
        })
    }

    /// The first entry that is not `permitted`, by its section or as `section.key`, and its name.
    pub(super) fn first_key_outside(&self, permitted: &[&str]) -> Result<Option<(String, &Node)>> {
        for section in self.root.entries()? {
            if permitted.contains(&section.key.as_str()) {
                continue;
            }
            for entry in section.entries()? {
                let key = format!("{}.{}", section.key, entry.key);
                if !permitted.contains(&key.as_str()) {
                    return Ok(Some((key, entry)));
                }
            }
        }
        Ok(None)
    }
}

impl<'a> Text<'a> {
    fn new(path: &Path, content: &'a str) -> Self {
        let content = content.trim_start_matches('\u{feff}');
        Self {
            name: path.to_string_lossy().into(),
            content,
            line_ends: content
                .match_indices('\n')
                .map(|(position, _)| position)
                .collect(),
        }
    }

    fn origin(&self, position: usize) -> Origin {
        let lines_before = self.line_ends.partition_point(|&end| end < position);
        Origin {
            source: self.name.clone(),
            line: Some(lines_before as u32 + 1),
        }
    }

    fn node(&self, key: &str, position: usize, value: Value) -> Node {
        Node {
            key: key.to_owned(),
            origin: self.origin(position),
            value,
        }
    }

    fn toml_error(&self, error: &TomlError) -> anyhow::Error {
        let position = error.span().map_or(0, |span| span.start);
        let hint = if self.is_in_a_key(position) {
            " (a rule is written in quotes, and only once)"
        } else {
            ""
        };
        let message = error.message().trim_end();
        anyhow!("{}: not valid TOML: {message}{hint}", self.origin(position))
    }

    /// Whether `position` comes before the `=` of a line that is not a table's header.
    fn is_in_a_key(&self, position: usize) -> bool {
        let before = &self.content[..self.content.floor_char_boundary(position)];
        let line_so_far = before.rsplit('\n').next().unwrap_or(before);
        !line_so_far.contains('=') && !line_so_far.trim_start().starts_with('[')
    }

    /// `position` stands in for whatever has no position of its own.
    fn toml_table(&self, table: &dyn TableLike, position: usize) -> Value {
        let mut entries = Vec::new();
        for (key, item) in table.iter() {
            let span = table.key(key).and_then(toml_edit::Key::span);
            let position = span.map_or(position, |span| span.start);
            entries.push(self.node(key, position, self.toml_item(key, item, position)));
        }
        Value::Table(entries)
    }

    fn toml_item(&self, key: &str, item: &Item, position: usize) -> Value {
        match item {
            Item::Value(value) => self.toml_value(key, value, position).value,
            Item::Table(table) => self.toml_table(table, position),
            Item::ArrayOfTables(tables) => {
                let mut items = Vec::new();
                for table in tables {
                    items.push(self.node(key, position, self.toml_table(table, position)));
                }
                Value::List(items)
            }
            Item::None => Value::Other,
        }
    }

    fn toml_value(&self, key: &str, value: &toml_edit::Value, position: usize) -> Node {
        let position = value.span().map_or(position, |span| span.start);
        let value = match value {
            toml_edit::Value::String(text) => Value::Text(text.value().clone()),
            toml_edit::Value::Boolean(flag) => Value::Flag(*flag.value()),
            toml_edit::Value::Integer(number) => Value::Integer(*number.value()),
            toml_edit::Value::Array(items) => {
                let items = items
                    .iter()
                    .map(|item| self.toml_value(key, item, position));
                Value::List(items.collect())
            }
            toml_edit::Value::InlineTable(table) => self.toml_table(table, position),
            _ => Value::Other,
        };
        self.node(key, position, value)
    }

    /// The JSON parser keeps no positions. So `cursor` moves through the text, and each key and
    /// string is looked for after the one before it.
    fn json_value(&self, key: &str, value: &serde_json::Value, cursor: &mut usize) -> Node {
        if let serde_json::Value::String(text) = value {
            self.move_past(text, cursor);
        }
        let position = *cursor;
        let value = match value {
            serde_json::Value::String(text) => Value::Text(text.clone()),
            serde_json::Value::Bool(flag) => Value::Flag(*flag),
            serde_json::Value::Number(number) => {
                number.as_i64().map_or(Value::Other, Value::Integer)
            }
            serde_json::Value::Array(items) => {
                let mut nodes = Vec::new();
                for item in items {
                    nodes.push(self.json_value(key, item, cursor));
                }
                Value::List(nodes)
            }
            serde_json::Value::Object(entries) => {
                let mut nodes = Vec::new();
                for (key, value) in entries {
                    self.move_past(key, cursor);
                    nodes.push(self.json_value(key, value, cursor));
                }
                Value::Table(nodes)
            }
            _ => Value::Other,
        };
        self.node(key, position, value)
    }

    fn move_past(&self, string: &str, cursor: &mut usize) {
        let quoted = format!("\"{string}\"");
        let ahead = &self.content[*cursor..];
        let ahead = &ahead[..ahead.floor_char_boundary(JSON_LOOKAHEAD)];
        if let Some(distance) = ahead.find(&quoted) {
            *cursor += distance + quoted.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(content: &str) -> String {
        Document::toml(Path::new("policy"), content)
            .err()
            .unwrap()
            .to_string()
    }

    #[test]
    fn an_error_in_a_key_says_how_rules_are_written() {
        for content in ["*.example.com = 'allow'", "'a' = 'allow'\n'a' = 'deny'"] {
            assert!(
                error(content).contains("in quotes, and only once"),
                "{content}"
            );
        }
    }

    #[test]
    fn an_error_in_a_value_gets_no_advice_about_keys() {
        assert!(!error("'a' = [").contains("only once"));
    }
}
