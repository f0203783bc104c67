//! TOML, as cargo, uv, poetry and bun use it.

use std::ops::Range;

use anyhow::{Context as _, Result, anyhow};
use toml_edit::{Item, TableLike, Value};

use super::{Entry, Parsed, check_depth, text};

struct Walk<'a> {
    text: &'a str,
    keys: Vec<String>,
    /// Where keys and strings are written. A `#` in them starts no comment.
    taken: Vec<Range<usize>>,
    /// How many inline tables and arrays the walk is in. A value in one has no line of its own.
    inline_depth: usize,
    parsed: Parsed,
}

pub(super) fn parse(text: &str) -> Result<Parsed> {
    let document = toml_edit::Document::parse(text).map_err(|error| {
        let position = error.span().map_or(0, |span| span.start);
        anyhow!(
            "line {} is not valid TOML",
            text::line_number(text, position)
        )
    })?;
    let mut walk = Walk {
        text,
        keys: Vec::new(),
        taken: Vec::new(),
        inline_depth: 0,
        parsed: Parsed::default(),
    };
    walk.table(document.as_table())?;
    walk.parsed.comments = text::hash_comments(text, walk.taken);
    Ok(walk.parsed)
}

impl Walk<'_> {
    fn table(&mut self, table: &dyn TableLike) -> Result<()> {
        check_depth(self.keys.len())?;
        for (name, item) in table.iter() {
            if let Some(span) = table.key(name).and_then(|key| key.span()) {
                self.taken.push(span);
            }
            self.keys.push(name.to_owned());
            self.item(item)?;
            self.keys.pop();
        }
        Ok(())
    }

    fn item(&mut self, item: &Item) -> Result<()> {
        match item {
            Item::None => {}
            Item::Value(value) => self.value(value)?,
            Item::Table(table) => self.table(table)?,
            Item::ArrayOfTables(tables) => {
                for (index, table) in tables.iter().enumerate() {
                    self.keys.push(index.to_string());
                    self.table(table)?;
                    self.keys.pop();
                }
            }
        }
        Ok(())
    }

    fn value(&mut self, value: &Value) -> Result<()> {
        match value {
            Value::String(string) => self.add(string.value().clone(), value.span())?,
            Value::Integer(number) => self.add(number.value().to_string(), value.span())?,
            Value::InlineTable(table) => {
                self.inline_depth += 1;
                self.table(table)?;
                self.inline_depth -= 1;
            }
            Value::Array(items) => {
                self.inline_depth += 1;
                for (index, item) in items.iter().enumerate() {
                    self.keys.push(index.to_string());
                    self.value(item)?;
                    self.keys.pop();
                }
                self.inline_depth -= 1;
            }
            Value::Float(_) | Value::Boolean(_) | Value::Datetime(_) => {}
        }
        Ok(())
    }

    fn add(&mut self, value: String, span: Option<Range<usize>>) -> Result<()> {
        let span = span.context("a value has no position")?;
        let mut whole = None;
        if self.inline_depth == 0 {
            let line_break = self.text[..span.start].rfind('\n');
            whole = Some(line_break.map_or(0, |position| position + 1)..span.end);
        }
        self.taken.push(span.clone());
        self.parsed.add(Entry {
            keys: self.keys.clone(),
            value,
            span,
            whole,
        })
    }
}
