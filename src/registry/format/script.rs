//! Finds the string literals in Gradle's init scripts and in `apt.conf`.
//!
//! A script is a program, so this only scans it. A literal's keys are a number for each pair of
//! braces around it, and then the name before it.

use std::ops::Range;

use anyhow::Result;

use super::{Entry, Parsed, check_depth, text};

#[derive(Default)]
struct Scan {
    blocks: Vec<String>,
    blocks_seen: usize,
    /// The name that a literal would get if it came next.
    name: String,
    /// The first name in the statement, which is what the statement assigns to.
    subject: String,
    parsed: Parsed,
}

/// These declare a variable, and are not its name.
const DECLARATIONS: &[&str] = &["def", "val", "var", "final", "String"];
/// A literal that is longer than this is no name for the next one.
const MAX_NAME_BYTES: usize = 200;

pub(super) fn parse(text: &str) -> Result<Parsed> {
    let mut scan = Scan::default();
    let mut position = 0;
    while let Some(first) = text[position..].chars().next() {
        let rest = &text[position..];
        let length;
        if let Some(comment) = comment_length(rest) {
            length = comment;
            scan.parsed.comments.push(position..position + length);
        } else if let Some((literal, value)) = literal(rest) {
            length = literal;
            scan.add(value, position..position + length)?;
        } else if first.is_alphanumeric() || first == '_' {
            let word = word(rest);
            length = word.len();
            scan.word(word, position)?;
        } else {
            length = first.len_utf8();
            scan.punctuation(first)?;
        }
        position += length;
    }
    Ok(scan.parsed)
}

fn comment_length(rest: &str) -> Option<usize> {
    if rest.starts_with("/*") {
        return Some(rest.find("*/").map_or(rest.len(), |end| end + 2));
    }
    if rest.starts_with("//") || rest.starts_with('#') {
        return Some(rest.find(['\r', '\n']).unwrap_or(rest.len()));
    }
    None
}

/// The length and the value of the literal that `rest` starts with.
fn literal(rest: &str) -> Option<(usize, String)> {
    for quotes in ["\"\"\"", "'''"] {
        if let Some(inside) = rest.strip_prefix(quotes) {
            let (value, _) = inside.split_once(quotes)?;
            return Some((value.len() + 2 * quotes.len(), value.to_owned()));
        }
    }
    if !rest.starts_with(['"', '\'']) {
        return None;
    }
    let length = text::quoted_length(rest)?;
    let inside = &rest[1..length - 1];
    // A lone quote, as in a regular expression, must not swallow the lines after it.
    if inside.contains('\n') {
        return None;
    }
    Some((length, text::without_backslashes(inside)))
}

/// A name with its qualifiers, or a URL that is not quoted.
fn word(rest: &str) -> &str {
    let is_in_a_name = |c: char| c.is_alphanumeric() || "_.:-".contains(c);
    let mut end = rest.find(|c| !is_in_a_name(c)).unwrap_or(rest.len());
    if rest[..end].ends_with(':') && rest[end..].starts_with("//") {
        let ends_a_url = |c: char| c.is_whitespace() || c == ';';
        end = rest.find(ends_a_url).unwrap_or(rest.len());
    }
    &rest[..end]
}

impl Scan {
    fn word(&mut self, word: &str, start: usize) -> Result<()> {
        if word.contains("://") {
            return self.add(word.to_owned(), start..start + word.len());
        }
        word.trim_end_matches(':').clone_into(&mut self.name);
        if self.subject.is_empty() && !DECLARATIONS.contains(&word) {
            self.subject.clone_from(&self.name);
        }
        Ok(())
    }

    fn punctuation(&mut self, mark: char) -> Result<()> {
        match mark {
            '{' => {
                self.blocks_seen += 1;
                self.blocks.push(self.blocks_seen.to_string());
                self.end_statement();
            }
            '}' => {
                self.blocks.pop();
                self.end_statement();
            }
            ';' => self.end_statement(),
            // The value may be on the next line, so the name is kept.
            '\n' => self.subject.clear(),
            // What follows `?:` is a default for the statement's subject.
            '?' => self.name.clone_from(&self.subject),
            ')' => self.name.clear(),
            _ => {}
        }
        check_depth(self.blocks.len())
    }

    fn end_statement(&mut self) {
        self.name.clear();
        self.subject.clear();
    }

    fn add(&mut self, value: String, span: Range<usize>) -> Result<()> {
        let mut keys = self.blocks.clone();
        keys.push(std::mem::take(&mut self.name));
        // As in `setProperty("name", "value")`.
        if value.len() <= MAX_NAME_BYTES && !value.contains("://") {
            self.name.clone_from(&value);
        }
        self.parsed.add(Entry {
            keys,
            value,
            span,
            whole: None,
        })
    }
}
