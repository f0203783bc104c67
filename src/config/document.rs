//! TOML and JSON as one kind of tree, whose errors name the file, the line and the likely fix.

use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::ValueEnum;
use outgate_matcher::Origin;

pub(super) struct Document {
    pub(super) path: PathBuf,
    pub(super) root: Node,
}

#[derive(Clone)]
pub(super) struct Node {
    /// The key that the value stands under; an item of a list has its list's.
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
    /// A number, a date or null, which no setting that is read here takes.
    Other,
}

pub(crate) fn read_text(path: &Path, limit: u64) -> Result<String> {
    let too_large = || anyhow!("it is larger than the limit of {} MiB", limit >> 20);
    let read = || {
        let (file, mut text) = (std::fs::File::open(path)?, String::new());
        ensure!(file.metadata()?.len() <= limit, too_large());
        file.take(limit + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= limit, too_large());
        Ok(text)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Finds the line of a position in a text.
struct Lines<'a> {
    source: Arc<str>,
    text: &'a str,
    ends: Vec<usize>,
}

impl<'a> Lines<'a> {
    fn new(path: &Path, text: &'a str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        Self {
            source: path.to_string_lossy().into(),
            text,
            ends: text.match_indices('\n').map(|(at, _)| at).collect(),
        }
    }

    fn origin(&self, position: usize) -> Origin {
        Origin {
            source: self.source.clone(),
            line: Some(self.ends.partition_point(|&end| end < position) as u32 + 1),
        }
    }

    fn toml_table(&self, table: &dyn toml_edit::TableLike, at: usize) -> Value {
        let entry = |(key, item): (&str, &toml_edit::Item)| {
            let at = table
                .key(key)
                .and_then(toml_edit::Key::span)
                .map_or(at, |span| span.start);
            let node = |at, value| Node {
                key: key.to_owned(),
                origin: self.origin(at),
                value,
            };
            match item {
                toml_edit::Item::Value(value) => Node {
                    origin: self.origin(at),
                    ..self.toml_value(key, value, at)
                },
                toml_edit::Item::Table(table) => node(at, self.toml_table(table, at)),
                toml_edit::Item::ArrayOfTables(tables) => node(
                    at,
                    Value::List(
                        tables
                            .iter()
                            .map(|table| node(at, self.toml_table(table, at)))
                            .collect(),
                    ),
                ),
                toml_edit::Item::None => node(at, Value::Other),
            }
        };
        Value::Table(table.iter().map(entry).collect())
    }

    fn toml_value(&self, key: &str, value: &toml_edit::Value, at: usize) -> Node {
        let at = value.span().map_or(at, |span| span.start);
        let value = match value {
            toml_edit::Value::String(text) => Value::Text(text.value().clone()),
            toml_edit::Value::Boolean(flag) => Value::Flag(*flag.value()),
            toml_edit::Value::Array(items) => Value::List(
                items
                    .iter()
                    .map(|it| self.toml_value(key, it, at))
                    .collect(),
            ),
            toml_edit::Value::InlineTable(table) => self.toml_table(table, at),
            _ => Value::Other,
        };
        Node {
            key: key.to_owned(),
            origin: self.origin(at),
            value,
        }
    }

    /// The parser keeps no positions, so each key and string is looked for after the one before.
    fn json(&self, key: &str, value: &serde_json::Value, cursor: &mut usize) -> Node {
        let seek = |text: &str, cursor: &mut usize| {
            let (quoted, ahead) = (format!("\"{text}\""), &self.text[*cursor..]);
            let ahead = &ahead[..ahead.floor_char_boundary(4096)];
            *cursor += ahead.find(&quoted).map_or(0, |found| found + quoted.len());
        };
        if let serde_json::Value::String(text) = value {
            seek(text, cursor);
        }
        let origin = self.origin(*cursor);
        let value = match value {
            serde_json::Value::String(text) => Value::Text(text.clone()),
            serde_json::Value::Bool(flag) => Value::Flag(*flag),
            serde_json::Value::Array(items) => {
                Value::List(items.iter().map(|it| self.json(key, it, cursor)).collect())
            }
            serde_json::Value::Object(entries) => {
                let entry = |(key, value): (&String, _)| {
                    seek(key, cursor);
                    self.json(key, value, cursor)
                };
                Value::Table(entries.iter().map(entry).collect())
            }
            _ => Value::Other,
        };
        Node {
            key: key.to_owned(),
            origin,
            value,
        }
    }
}

impl Document {
    pub(super) fn toml(path: &Path, text: String) -> Result<Self> {
        let lines = Lines::new(path, &text);
        let parsed = toml_edit::Document::parse(lines.text).map_err(|error| {
            let origin = lines.origin(error.span().map_or(0, |span| span.start));
            let hint = if error.message().contains("key") {
                " (a rule is written in quotes, and only once)"
            } else {
                ""
            };
            anyhow!(
                "{origin}: not valid TOML: {}{hint}",
                error.message().trim_end()
            )
        })?;
        let root = Node {
            key: String::new(),
            origin: lines.origin(0),
            value: lines.toml_table(parsed.as_table(), 0),
        };
        Ok(Self {
            path: path.to_owned(),
            root,
        })
    }

    pub(super) fn json(path: &Path, text: String) -> Result<Self> {
        let lines = Lines::new(path, &text);
        let parsed = serde_json::from_str(lines.text);
        let parsed = parsed.map_err(|error| {
            anyhow!("{}:{}: not valid JSON: {error}", lines.source, error.line())
        })?;
        Ok(Self {
            path: path.to_owned(),
            root: lines.json("the file", &parsed, &mut 0),
        })
    }
}

impl Node {
    pub(super) fn error(&self, message: impl Display) -> Error {
        anyhow!("{}: {message}", self.origin)
    }

    fn expected(&self, what: &str) -> Error {
        self.error(format_args!("`{}` must be {what}", self.key))
    }

    /// The error for a key that is none of `known`.
    pub(super) fn unknown(&self, known: &[&str]) -> Error {
        self.error(format_args!(
            "unknown key `{}`; {}",
            self.key,
            suggest(&self.key, known)
        ))
    }

    pub(super) fn entries(&self) -> Result<&[Self]> {
        let Value::Table(entries) = &self.value else {
            return Err(self.expected("a table"));
        };
        Ok(entries)
    }

    /// The entry at a dotted path.
    pub(super) fn get(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, |node, key| {
            node.entries().ok()?.iter().find(|entry| entry.key == key)
        })
    }

    pub(super) fn items(&self) -> Result<&[Self]> {
        let Value::List(items) = &self.value else {
            return Err(self.expected("a list, like [\"one\", \"two\"]"));
        };
        Ok(items)
    }

    /// A list's items, or the node itself if it is no list.
    pub(super) fn one_or_many(&self) -> &[Self] {
        self.items().unwrap_or(std::slice::from_ref(self))
    }

    pub(super) fn text(&self) -> Result<&str> {
        let Value::Text(text) = &self.value else {
            return Err(self.expected("text in quotes"));
        };
        Ok(text)
    }

    pub(super) fn flag(&self) -> Result<bool> {
        let Value::Flag(flag) = self.value else {
            return Err(self.expected("true or false, without quotes"));
        };
        Ok(flag)
    }

    /// Whether the value asks for nothing.
    pub(super) fn is_blank(&self) -> bool {
        matches!(&self.value, Value::Flag(false))
            || matches!(&self.value, Value::List(it) | Value::Table(it) if it.is_empty())
    }

    /// The text, which must be one of `words` in any case.
    pub(super) fn word<'w>(&self, words: &[&'w str]) -> Result<&'w str> {
        let text = self.text()?.trim();
        let found = words
            .iter()
            .copied()
            .find(|word| word.eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            self.error(format_args!(
                "`{}` cannot be {text:?}; {}",
                self.key,
                suggest(text, words)
            ))
        })
    }

    pub(super) fn choice<T: ValueEnum>(&self) -> Result<T> {
        let words: Vec<_> = T::value_variants().iter().map(crate::cli::word).collect();
        T::from_str(
            self.word(&words.iter().map(String::as_str).collect::<Vec<_>>())?,
            false,
        )
        .map_err(|e| self.error(e))
    }

    /// Reads each item of a list of texts.
    pub(super) fn each<T, E: Display>(
        &self,
        read: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>> {
        let item = |item: &Self| {
            let text = item.text()?.trim();
            read(text).map_err(|error| {
                item.error(format_args!(
                    "bad entry {text:?} in `{}`: {error}",
                    self.key
                ))
            })
        };
        self.items()?.iter().map(item).collect()
    }

    /// Parses `text`, which stands at this node, as a rule.
    pub(super) fn pattern(&self, text: &str) -> Result<outgate_matcher::Pattern> {
        FromStr::from_str(text)
            .map_err(|error| self.error(format_args!("bad rule {text:?}: {error}")))
    }
}

fn suggest(found: &str, known: &[&str]) -> String {
    let found = found.to_lowercase();
    let distance = |word: &&&str| {
        strsim::damerau_levenshtein(
            &found[..found.floor_char_boundary(64)],
            &word.to_lowercase(),
        )
    };
    match known
        .iter()
        .min_by_key(distance)
        .filter(|word| distance(word) <= 1 + word.len() / 4)
    {
        Some(word) => format!("did you mean `{word}`?"),
        None => format!("expected one of: {}", known.join(", ")),
    }
}
