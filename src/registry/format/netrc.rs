//! `.netrc`, and apt's `auth.conf`.
//!
//! An entry's keys are its machine's number, that machine's name, and `login` or `password`.

use std::ops::Range;

use anyhow::{Result, bail};

use super::{Entry, Parsed, text};

struct Words<'a> {
    text: &'a str,
    /// The end of the last word.
    position: usize,
}

#[derive(Default)]
struct Machine {
    /// The `default` machine has an empty name.
    name: String,
    whole: Range<usize>,
    fields: Vec<Entry>,
}

pub(super) fn parse(text: &str) -> Result<Parsed> {
    let mut parsed = Parsed::default();
    let mut machines: Vec<Machine> = Vec::new();
    let mut words = Words { text, position: 0 };
    while let Some(span) = words.next() {
        let keyword = text[span.clone()].to_ascii_lowercase();
        if keyword.starts_with('#') {
            parsed.comments.push(span.start..words.skip_line());
        } else if keyword == "macdef" {
            parsed.comments.push(span.start..words.skip_paragraph());
        } else if keyword == "default" {
            machines.push(Machine {
                whole: span,
                ..Machine::default()
            });
        } else if keyword == "machine"
            && let Some(name) = words.next()
        {
            machines.push(Machine {
                whole: span.start..name.end,
                name: unquoted(&text[name]),
                fields: Vec::new(),
            });
        } else if let Some(machine) = machines.last_mut()
            && let Some(value) = words.next()
        {
            machine.whole.end = value.end;
            match keyword.as_str() {
                "login" | "user" => machine.add("login", text, value),
                "password" => machine.add("password", text, value),
                // No manager reads any other field, such as `account`.
                _ => parsed.comments.push(span.start..value.end),
            }
        } else {
            let line = text::line_number(text, span.start);
            bail!("line {line} is not part of a machine's login");
        }
    }
    for (number, machine) in machines.into_iter().enumerate() {
        for mut field in machine.fields {
            field
                .keys
                .splice(..0, [number.to_string(), machine.name.clone()]);
            // Half a login would still be sent, so a machine goes as a whole.
            field.whole = Some(machine.whole.clone());
            parsed.add(field)?;
        }
    }
    Ok(parsed)
}

impl Machine {
    fn add(&mut self, key: &str, text: &str, span: Range<usize>) {
        self.fields.push(Entry {
            keys: vec![key.to_owned()],
            value: unquoted(&text[span.clone()]),
            span,
            whole: None,
        });
    }
}

impl Words<'_> {
    fn next(&mut self) -> Option<Range<usize>> {
        let rest = self.text[self.position..].trim_start();
        if rest.is_empty() {
            return None;
        }
        let mut length = rest.find(char::is_whitespace).unwrap_or(rest.len());
        if rest.starts_with('"') {
            length = text::quoted_length(rest).unwrap_or(length);
        }
        let start = self.text.len() - rest.len();
        self.position = start + length;
        Some(start..self.position)
    }

    /// Moves to the end of the line, and gives that position.
    fn skip_line(&mut self) -> usize {
        let rest = &self.text[self.position..];
        self.position += rest.find(['\r', '\n']).unwrap_or(rest.len());
        self.position
    }

    /// Moves to the next empty line, and gives that position.
    fn skip_paragraph(&mut self) -> usize {
        for line in self.text[self.position..].split_inclusive('\n') {
            let starts_a_line = self.text[..self.position].ends_with('\n');
            if starts_a_line && line.trim().is_empty() {
                break;
            }
            self.position += line.len();
        }
        self.position
    }
}

fn unquoted(word: &str) -> String {
    let inside = word
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    inside.map_or(word.to_owned(), text::without_backslashes)
}
