//! The formats that have one setting on each line.
//!
//! Each is one manager's own dialect, and is read here as that manager reads it.

use std::ops::Range;

use anyhow::Result;

use super::{Entry, Parsed, text};

/// The setting on one line.
pub(super) struct Assignment {
    key: String,
    value: String,
    /// Where the value is in the line. Anything after it is a comment.
    span: Range<usize>,
}

/// `read_line` gives `None` for a line that sets nothing.
pub(super) fn parse(text: &str, read_line: fn(&str) -> Option<Assignment>) -> Result<Parsed> {
    let mut parsed = Parsed::default();
    for line in text::lines(text) {
        if line.text.is_empty() {
            continue;
        }
        if line.text.starts_with(['#', ';']) {
            parsed.comments.push(line.span);
            continue;
        }
        let Some(Assignment { key, value, span }) = read_line(line.text) else {
            parsed.comments.push(line.span);
            continue;
        };
        let span = line.span.start + span.start..line.span.start + span.end;
        if span.end < line.span.end {
            parsed.comments.push(span.end..line.span.end);
        }
        parsed.add(Entry {
            keys: vec![key],
            value,
            span,
            whole: Some(line.whole),
        })?;
    }
    Ok(parsed)
}

/// `key = value`. Either may be quoted, and `;` or `#` ends a value that is not.
pub(super) fn npmrc(line: &str) -> Option<Assignment> {
    let equals = line.find('=')?;
    let key = unquoted(line[..equals].trim());
    // This is another format's line, whose value happens to end in Base64's padding.
    if key.contains(' ') {
        return None;
    }
    let mut span = text::trimmed(line, equals + 1..line.len());
    let written = &line[span.clone()];
    let value;
    if let Some(length) = quoted_word_length(written) {
        span.end = span.start + length;
        value = unquoted(&written[..length]);
    } else {
        span = text::trimmed(
            line,
            span.start..span.start + length_before_comment(written),
        );
        value = line[span.clone()].replace(r"\;", ";").replace(r"\#", "#");
    }
    Some(Assignment {
        key: key.trim_end_matches("[]").to_owned(),
        value,
        span,
    })
}

fn length_before_comment(value: &str) -> usize {
    let mut marks = value.match_indices([';', '#']).map(|(mark, _)| mark);
    let first_unescaped = marks.find(|&mark| !value[..mark].ends_with('\\'));
    first_unescaped.unwrap_or(value.len())
}

/// `key value` or `key: value`. Either may be quoted.
pub(super) fn yarnrc(line: &str) -> Option<Assignment> {
    let key_end = quoted_word_length(line).or(line.find([' ', '\t']))?;
    let written = line[key_end..].trim_start_matches([':', ' ', '\t']);
    let start = line.len() - written.len();
    let length = quoted_word_length(written).or(written.find(" #"));
    let span = text::trimmed(line, start..start + length.unwrap_or(written.len()));
    Some(Assignment {
        key: unquoted(line[..key_end].trim_end_matches(':')),
        value: unquoted(&line[span.clone()]),
        span,
    })
}

pub(super) fn go_env(line: &str) -> Option<Assignment> {
    let (key, value) = line.split_once('=')?;
    Some(Assignment {
        key: key.to_owned(),
        value: value.to_owned(),
        span: key.len() + 1..line.len(),
    })
}

/// A list has no keys, so all but its comments counts as structure.
pub(super) fn url_list(text: &str) -> Parsed {
    let mut parsed = Parsed::default();
    for line in text::lines(text) {
        if line.text.starts_with('#') {
            parsed.comments.push(line.span);
        }
    }
    parsed
}

fn quoted_word_length(text: &str) -> Option<usize> {
    if !text.starts_with(['"', '\'']) {
        return None;
    }
    text::quoted_length(text)
}

/// npm and Yarn both read a quoted word as JSON.
fn unquoted(word: &str) -> String {
    serde_json::from_str(word).unwrap_or_else(|_| word.trim_matches(['"', '\'']).to_owned())
}
