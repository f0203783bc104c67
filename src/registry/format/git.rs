//! git's settings.

use anyhow::{Context as _, Result, anyhow, ensure};
use gix_config::parse::{EventRef, Events};

use super::{Entry, Parsed, text};

/// The events come in the file's order and cover all of it, so their lengths give their positions.
pub(super) fn parse(text: &str) -> Result<Parsed> {
    let events = Events::from_str(text)
        .map_err(|error| anyhow!("line {} is not valid for git", error.line_number()))?;
    let mut parsed = Parsed::default();
    let mut section = Vec::new();
    let mut name = 0..0;
    let mut value_start = None;
    let mut written_value = Vec::new();
    let mut end = 0;
    for event in events.iter() {
        let start = end;
        end += length_of(event, text.get(start..).unwrap_or_default())?;
        match event {
            EventRef::Comment { .. } => parsed.comments.push(text::trimmed(text, start..end)),
            EventRef::SectionHeader {
                name,
                subsection_name,
                ..
            } => {
                section = vec![name.to_string().to_lowercase()];
                if let Some(subsection) = subsection_name {
                    section.push(subsection.to_string());
                }
            }
            EventRef::SectionValueName(_) => name = start..end,
            EventRef::ValueNotDone(part) => {
                value_start.get_or_insert(start);
                written_value.extend_from_slice(part);
            }
            EventRef::Value(part) | EventRef::ValueDone(part) => {
                written_value.extend_from_slice(part);
                let mut keys = section.clone();
                keys.push(text[name.clone()].to_lowercase());
                parsed.add(Entry {
                    keys,
                    value: gix_config::value::normalize(written_value.as_slice()).to_string(),
                    span: value_start.take().unwrap_or(start)..end,
                    whole: Some(name.start..end),
                })?;
                written_value.clear();
            }
            _ => {}
        }
    }
    Ok(parsed)
}

/// How much of `rest` the event stands for.
fn length_of(event: EventRef<'_>, rest: &str) -> Result<usize> {
    if matches!(event, EventRef::SectionHeader { .. }) {
        return header_length(rest).context("a section's header has no end");
    }
    let mut written = Vec::new();
    event.write_to(&mut written)?;
    ensure!(
        rest.as_bytes().starts_with(&written),
        "a value has no position"
    );
    Ok(written.len())
}

/// A header is the one event that may be written in several ways.
fn header_length(rest: &str) -> Option<usize> {
    let mut end = rest.find(['"', ']'])?;
    if rest[end..].starts_with('"') {
        end += text::quoted_length(&rest[end..])?;
    }
    Some(end + rest[end..].find(']')? + 1)
}
