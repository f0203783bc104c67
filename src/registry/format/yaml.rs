//! YAML, as Yarn, pnpm, conda and RubyGems use it.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context as _, Result, anyhow, bail};
use saphyr_parser::{Event, Parser, ScalarStyle};

use super::{Entry, Parsed, check_depth, text};

/// A mapping or a sequence that has begun and not yet ended.
enum Open {
    /// It holds the key whose value comes next, or `None` if a key comes next.
    Mapping(Option<String>),
    /// It holds the number of the next item.
    Sequence(usize),
}

#[derive(Clone)]
struct Scalar {
    value: String,
    span: Range<usize>,
}

#[derive(Default)]
struct Walk {
    open: Vec<Open>,
    anchors: HashMap<usize, Scalar>,
    /// Where the scalars are written. A `#` in them starts no comment.
    taken: Vec<Range<usize>>,
    /// An alias copies its anchor's value, so their sizes need a bound of their own.
    aliased_bytes: usize,
    parsed: Parsed,
}

const MAX_ALIASED_BYTES: usize = 1 << 20;

pub(super) fn parse(text: &str) -> Result<Parsed> {
    // The parser counts characters, and not bytes.
    let positions: Vec<usize> = text.char_indices().map(|(start, _)| start).collect();
    let position = |index: usize| positions.get(index).copied().unwrap_or(text.len());
    let mut walk = Walk::default();
    for event in Parser::new_from_str(text) {
        let (event, span) =
            event.map_err(|error| anyhow!("line {} is not valid YAML", error.marker().line()))?;
        match event {
            Event::Scalar(value, style, anchor, _) => {
                let reported = position(span.start.index())..position(span.end.index());
                let previous_end = walk.taken.last().map_or(0, |previous| previous.end);
                let mut span = reported.start..reported.start;
                if !value.is_empty() {
                    span = exact_span(text, style, reported, previous_end)
                        .context("a value has no position")?;
                    walk.taken.push(span.clone());
                }
                let value = value.into_owned();
                let scalar = Scalar { value, span };
                // The parser numbers anchors from 1.
                if anchor > 0 {
                    walk.anchors.insert(anchor, scalar.clone());
                }
                walk.scalar(scalar)?;
            }
            Event::Alias(anchor) => walk.alias(anchor)?,
            Event::MappingStart(..) => walk.begin(Open::Mapping(None))?,
            Event::SequenceStart(..) => walk.begin(Open::Sequence(0))?,
            Event::MappingEnd | Event::SequenceEnd => {
                walk.open.pop();
                walk.move_on();
            }
            _ => {}
        }
    }
    walk.parsed.comments = text::hash_comments(text, walk.taken);
    Ok(walk.parsed)
}

/// The parser's span takes in any anchor, tag and comment, and leaves out a block's header.
fn exact_span(
    text: &str,
    style: ScalarStyle,
    reported: Range<usize>,
    previous_end: usize,
) -> Option<Range<usize>> {
    let is_block = matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
    let mut written = &text[reported.clone()];
    while !is_block && written.starts_with(['&', '!']) {
        written = written[written.find(char::is_whitespace)?..].trim_start();
    }
    let start = reported.end - written.len();
    match style {
        ScalarStyle::Plain => Some(start..reported.end),
        ScalarStyle::DoubleQuoted | ScalarStyle::SingleQuoted
            if !written.starts_with(['"', '\'']) =>
        {
            None
        }
        ScalarStyle::DoubleQuoted => Some(start..start + text::quoted_length(&text[start..])?),
        ScalarStyle::SingleQuoted => Some(start..start + single_quoted_length(&text[start..])?),
        ScalarStyle::Literal | ScalarStyle::Folded => {
            let header = previous_end + text.get(previous_end..reported.end)?.find(['|', '>'])?;
            Some(text::trimmed(text, header..reported.end))
        }
    }
}

/// Inside single quotes, a quote is written twice.
fn single_quoted_length(text: &str) -> Option<usize> {
    let mut end = 0;
    while text[end..].starts_with('\'') {
        end += text[end + 1..].find('\'')? + 2;
    }
    Some(end)
}

impl Walk {
    fn begin(&mut self, collection: Open) -> Result<()> {
        if matches!(self.open.last(), Some(Open::Mapping(None))) {
            bail!("it has a key that is not text");
        }
        self.open.push(collection);
        check_depth(self.open.len())
    }

    /// A secret may be written at an anchor, under a key that does not give it away.
    fn alias(&mut self, anchor: usize) -> Result<()> {
        let Some(scalar) = self.anchors.get(&anchor).cloned() else {
            self.move_on();
            return Ok(());
        };
        self.aliased_bytes += scalar.value.len();
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            bail!("its aliases stand for more than {MAX_ALIASED_BYTES} bytes");
        }
        self.scalar(scalar)
    }

    fn scalar(&mut self, scalar: Scalar) -> Result<()> {
        if let Some(Open::Mapping(key @ None)) = self.open.last_mut() {
            *key = Some(scalar.value);
            return Ok(());
        }
        // A key with no value reads as a tilde that is written nowhere.
        let is_null = scalar.span.is_empty() || scalar.value == "~";
        if self.open.is_empty() && !is_null {
            bail!("it is not a YAML mapping");
        }
        if !is_null {
            self.parsed.add(Entry {
                keys: self.open.iter().map(Open::key).collect(),
                value: scalar.value,
                span: scalar.span,
                whole: None,
            })?;
        }
        self.move_on();
        Ok(())
    }

    /// Notes that a value has ended.
    fn move_on(&mut self) {
        match self.open.last_mut() {
            Some(Open::Mapping(key)) => *key = None,
            Some(Open::Sequence(index)) => *index += 1,
            None => {}
        }
    }
}

impl Open {
    fn key(&self) -> String {
        match self {
            Self::Mapping(key) => key.clone().unwrap_or_default(),
            Self::Sequence(index) => index.to_string(),
        }
    }
}
