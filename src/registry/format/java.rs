//! Java's properties, in a file or on a JVM's command line.

use anyhow::{Context as _, Result};

use super::{Entry, Parsed, text};

const SPACES: [char; 3] = [' ', '\t', '\u{c}'];

/// Follows `java.util.Properties.load`.
pub(super) fn parse_properties(text: &str) -> Result<Parsed> {
    let mut parsed = Parsed::default();
    let mut lines = text::lines(text).into_iter();
    while let Some(first) = lines.next() {
        if first.text.is_empty() {
            continue;
        }
        if first.text.starts_with(['#', '!']) {
            parsed.comments.push(first.span);
            continue;
        }
        let start = first.span.start;
        let mut whole = first.whole;
        while is_continued(&text[whole.clone()])
            && let Some(next) = lines.next()
        {
            whole.end = next.whole.end;
        }
        let written = text[start..whole.end].trim_end_matches(['\r', '\n']);
        let (key, rest) = written.split_at(key_length(written));
        let rest = rest.trim_start_matches(SPACES);
        let rest = rest.strip_prefix(['=', ':']).unwrap_or(rest);
        let value = rest.trim_start_matches(SPACES);
        let end = start + written.len();
        let bad_escape = || format!("line {} has a bad escape", text::line_number(text, start));
        parsed.add(Entry {
            keys: vec![unescaped(key).with_context(bad_escape)?],
            value: unescaped(value).with_context(bad_escape)?,
            span: end - value.len()..end,
            whole: Some(whole),
        })?;
    }
    Ok(parsed)
}

/// Whether the last of these lines ends in a backslash that is not itself escaped.
fn is_continued(lines: &str) -> bool {
    let lines = lines.strip_suffix('\n').unwrap_or(lines);
    let lines = lines.strip_suffix('\r').unwrap_or(lines);
    let backslashes = lines.len() - lines.trim_end_matches('\\').len();
    backslashes % 2 == 1
}

fn key_length(line: &str) -> usize {
    let mut characters = line.char_indices();
    while let Some((position, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if character == '=' || character == ':' || SPACES.contains(&character) {
            return position;
        }
    }
    line.len()
}

fn unescaped(mut written: &str) -> Option<String> {
    let mut plain = String::new();
    while let Some((before, after)) = written.split_once('\\') {
        plain.push_str(before);
        let mut characters = after.chars();
        let escaped = characters.next();
        written = characters.as_str();
        match escaped {
            None => {}
            Some('\r' | '\n') => written = written.trim_start(),
            Some('n') => plain.push('\n'),
            Some('r') => plain.push('\r'),
            Some('t') => plain.push('\t'),
            Some('f') => plain.push('\u{c}'),
            Some('u') => {
                let (digits, rest) = written.split_at_checked(4)?;
                let code = u32::from_str_radix(digits, 16).ok()?;
                plain.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER));
                written = rest;
            }
            Some(other) => plain.push(other),
        }
    }
    plain.push_str(written);
    Some(plain)
}

/// Finds each `-Dname=value` among words that may be quoted.
pub(super) fn parse_options(text: &str) -> Result<Parsed> {
    let mut parsed = Parsed::default();
    let mut end = 0;
    while !text[end..].trim_start().is_empty() {
        let start = text.len() - text[end..].trim_start().len();
        end = start + word_length(&text[start..]);
        let word = text[start..end].trim_start_matches(['"', '\'']);
        if let Some(option) = word.strip_prefix("-D")
            && let Some((name, rest)) = option.split_once('=')
        {
            let value = rest.trim_matches(['"', '\'']);
            let value_start = end - rest.trim_start_matches(['"', '\'']).len();
            parsed.add(Entry {
                keys: vec![name.to_owned()],
                value: value.to_owned(),
                span: value_start..value_start + value.len(),
                whole: Some(start..end),
            })?;
        }
    }
    Ok(parsed)
}

fn word_length(text: &str) -> usize {
    let mut open_quote = None;
    for (position, character) in text.char_indices() {
        if open_quote == Some(character) {
            open_quote = None;
        } else if open_quote.is_none() && matches!(character, '"' | '\'') {
            open_quote = Some(character);
        } else if open_quote.is_none() && character.is_whitespace() {
            return position;
        }
    }
    text.len()
}
