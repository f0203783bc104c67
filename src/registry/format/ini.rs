//! The INI dialect of Python's `configparser`, which pip uses.

use anyhow::{Result, bail};

use super::{Entry, Parsed, text};

pub(super) fn parse(text: &str) -> Result<Parsed> {
    let mut parsed = Parsed::default();
    let mut section = "";
    // A line that is indented further than the last key continues that key's value.
    let mut keys_indent = None;
    for (index, line) in text::lines(text).into_iter().enumerate() {
        if line.text.is_empty() {
            continue;
        }
        if line.text.starts_with(['#', ';']) {
            parsed.comments.push(line.span);
            continue;
        }
        let indent = line.span.start - line.whole.start;
        if keys_indent.is_some_and(|keys_indent| indent > keys_indent)
            && let Some(continued) = parsed.entries.last()
        {
            // pip takes each such line for one more item, so it is an entry under the same keys.
            parsed.add(Entry {
                keys: continued.keys.clone(),
                value: line.text.to_owned(),
                span: line.span,
                whole: Some(line.whole),
            })?;
        } else if let Some(header) = line.text.strip_prefix('[')
            && let Some((name, rest)) = header.split_once(']')
        {
            section = name;
            keys_indent = None;
            parsed
                .comments
                .push(line.span.end - rest.len()..line.span.end);
        } else if let Some((key, value)) = line.text.split_once(['=', ':']) {
            let value = value.trim();
            keys_indent = Some(indent);
            parsed.add(Entry {
                keys: vec![section.to_owned(), key.trim().to_owned()],
                value: value.to_owned(),
                span: line.span.end - value.len()..line.span.end,
                whole: Some(line.whole),
            })?;
        } else {
            bail!("line {} is neither a section nor a setting", index + 1);
        }
    }
    Ok(parsed)
}
