//! The XML of Maven's settings.

use std::ops::Range;

use anyhow::{Context as _, Result, ensure};
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::{Entry, Parsed, check_depth, text};

/// The elements whose children are the items of a list.
const LISTS: &[&str] = &[
    "servers",
    "mirrors",
    "proxies",
    "profiles",
    "repositories",
    "pluginRepositories",
    "httpHeaders",
];

/// An element that has begun and not yet ended.
struct Open {
    key: String,
    start_tag: Range<usize>,
    value: String,
    children: usize,
}

#[derive(Default)]
struct Walk {
    open: Vec<Open>,
    parsed: Parsed,
}

pub(super) fn parse(text: &str) -> Result<Parsed> {
    let mut reader = Reader::from_str(text);
    let mut walk = Walk::default();
    loop {
        let start = usize::try_from(reader.buffer_position())?;
        let invalid = || format!("line {} is not valid XML", text::line_number(text, start));
        let event = reader.read_event().ok().with_context(invalid)?;
        let span = start..usize::try_from(reader.buffer_position())?;
        let written = &text[span.clone()];
        match event {
            Event::Start(tag) => walk.begin(&tag, span)?,
            Event::End(_) => walk.end(span)?,
            Event::Text(_) | Event::GeneralRef(_) => {
                walk.add_text(&unescape(written).ok().with_context(invalid)?)?;
            }
            Event::CData(_) => {
                let inside = written.trim_start_matches("<![CDATA[");
                walk.add_text(inside.trim_end_matches("]]>"))?;
            }
            Event::Comment(_) => walk.parsed.comments.push(span),
            Event::Eof => break,
            _ => {}
        }
    }
    ensure!(walk.open.is_empty(), "an XML element has no end");
    Ok(walk.parsed)
}

impl Walk {
    fn begin(&mut self, tag: &BytesStart<'_>, start_tag: Range<usize>) -> Result<()> {
        let mut key = String::from_utf8_lossy(tag.local_name().as_ref().as_ref()).into_owned();
        if let Some(parent) = self.open.last_mut() {
            if LISTS.contains(&parent.key.as_str()) {
                key = parent.children.to_string();
            }
            parent.children += 1;
        }
        self.open.push(Open {
            key,
            start_tag,
            value: String::new(),
            children: 0,
        });
        check_depth(self.open.len())
    }

    fn add_text(&mut self, text: &str) -> Result<()> {
        match self.open.last_mut() {
            Some(element) => element.value.push_str(text),
            None => ensure!(
                text.trim().is_empty(),
                "it has text outside any XML element"
            ),
        }
        Ok(())
    }

    /// An element that holds others is an entry too, with no value, so that it can be removed whole.
    fn end(&mut self, end_tag: Range<usize>) -> Result<()> {
        let below_the_root = self.open.iter().skip(1);
        let keys = below_the_root.map(|open| open.key.clone()).collect();
        let element = self.open.pop().context("an XML element has no start")?;
        if self.open.is_empty() {
            return Ok(());
        }
        let mut entry = Entry {
            keys,
            value: String::new(),
            span: end_tag.start..end_tag.start,
            whole: Some(element.start_tag.start..end_tag.end),
        };
        if element.children == 0 {
            element.value.trim().clone_into(&mut entry.value);
            entry.span.start = element.start_tag.end;
        }
        self.parsed.add(entry)
    }
}
