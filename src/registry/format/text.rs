//! What the readers of several formats need from a text.

use std::ops::Range;

/// One line, without the white space around it.
pub(super) struct Line<'a> {
    pub(super) text: &'a str,
    /// Where `text` is in the file.
    pub(super) span: Range<usize>,
    /// The same with its indentation and its line break.
    pub(super) whole: Range<usize>,
}

/// `bytes` as text, with `?` for each byte that is not UTF-8.
pub(super) fn of_same_length(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '?'));
    }
    text
}

pub(super) fn lines(text: &str) -> Vec<Line<'_>> {
    let mut lines = Vec::new();
    let mut start = 0;
    while start < text.len() {
        let rest = &text[start..];
        let length = match rest.find(['\r', '\n']) {
            Some(end) if rest[end..].starts_with("\r\n") => end + 2,
            Some(end) => end + 1,
            None => rest.len(),
        };
        let whole = start..start + length;
        let span = trimmed(text, whole.clone());
        lines.push(Line {
            text: &text[span.clone()],
            span,
            whole,
        });
        start += length;
    }
    lines
}

/// `range` without the white space at its ends.
pub(super) fn trimmed(text: &str, range: Range<usize>) -> Range<usize> {
    let part = &text[range.clone()];
    let start = range.end - part.trim_start().len();
    start..start + part.trim().len()
}

/// The stretches of `0..length` that none of `taken` covers.
pub(super) fn gaps(mut taken: Vec<Range<usize>>, length: usize) -> Vec<Range<usize>> {
    taken.sort_by_key(|range| range.start);
    let mut gaps = Vec::new();
    let mut done = 0;
    for range in taken {
        if range.start > done {
            gaps.push(done..range.start);
        }
        done = done.max(range.end);
    }
    gaps.push(done..length);
    gaps
}

/// The `#` comments of a text in which the keys and values are at `taken`.
pub(super) fn hash_comments(text: &str, taken: Vec<Range<usize>>) -> Vec<Range<usize>> {
    let mut comments = Vec::new();
    for gap in gaps(taken, text.len()) {
        for line in lines(&text[gap.clone()]) {
            if let Some(hash) = line.text.find('#') {
                comments.push(gap.start + line.span.start + hash..gap.start + line.span.end);
            }
        }
    }
    comments
}

/// The length of the string that `text` starts with, with both of its quotes. A backslash escapes.
pub(super) fn quoted_length(text: &str) -> Option<usize> {
    let mut characters = text.char_indices();
    let (_, quote) = characters.next()?;
    while let Some((position, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if character == quote {
            return Some(position + 1);
        }
    }
    None
}

/// `text` with each backslash taken for an escape of the character after it.
pub(super) fn without_backslashes(text: &str) -> String {
    let mut plain = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => plain.push(characters.next().unwrap_or('\\')),
            _ => plain.push(character),
        }
    }
    plain
}

/// A JSON string, which most other formats read in the same way.
pub(super) fn quoted(value: &str) -> String {
    serde_json::Value::from(value).to_string()
}

/// The number of the line that `position` is on.
pub(super) fn line_number(text: &str, position: usize) -> usize {
    let before = text.bytes().take(position);
    before.filter(|&byte| byte == b'\n').count() + 1
}
