//! PyPI's listing as HTML. The page is written anew, with nothing but the links that stay.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::rc::Rc;

use html_escape::encode_double_quoted_attribute as escape;
use html5gum::emitters::callback::{CallbackEmitter, CallbackEvent};
use html5gum::{IoReader, Span, Tokenizer};
use percent_encoding::percent_decode_str;
use url::Url;

use super::ListingError;

pub(super) const MEDIA_TYPE: &str = "text/html; charset=utf-8";
pub(super) const START: &str = "<!DOCTYPE html>\n<html><body>\n";
pub(super) const END: &str = "</body></html>\n";
/// No standard has this attribute, but some mirrors write it and uv reads it.
pub(super) const UPLOAD_TIME: &str = "data-upload-time";
/// A link has about five attributes.
const MAX_ATTRIBUTES: usize = 32;
const MAX_BETWEEN_TAGS: usize = 1 << 20;

/// The link to one file.
pub(super) struct Link {
    pub(super) file_name: String,
    pub(super) href: String,
    /// The attributes whose names start with `data-`.
    pub(super) data: BTreeMap<String, String>,
}

#[derive(Default)]
struct Tag {
    name: Vec<u8>,
    attributes: Vec<(String, String)>,
}

/// `keep` gets each link, and the URL that it is relative to.
pub(super) fn filter(
    page: &Url,
    source: impl Read,
    out: &mut impl Write,
    mut keep: impl FnMut(&Link, &Url) -> bool,
) -> Result<(), ListingError> {
    let mut base = None;
    out.write_all(START.as_bytes())?;
    for tag in start_tags(source) {
        let tag = tag?;
        let Some(href) = tag.attribute("href") else {
            continue;
        };
        if tag.name == b"base" && base.is_none() {
            base = page.join(href).ok();
            writeln!(out, r#"<base href="{}">"#, escape(href))?;
        } else if tag.name == b"a" {
            let link = Link::new(href, &tag);
            if keep(&link, base.as_ref().unwrap_or(page)) {
                link.write(out)?;
            }
        }
    }
    Ok(out.write_all(END.as_bytes())?)
}

/// The tokenizer holds each token whole, so it is given only so much after the last tag.
struct Rationed<R> {
    source: R,
    ration: Rc<Cell<usize>>,
}

impl<R: Read> Read for Rationed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let Some(left) = self.ration.get().checked_sub(count) else {
            let why = "a tag or a text in it is too long";
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        };
        self.ration.set(left);
        Ok(count)
    }
}

fn start_tags(source: impl Read) -> impl Iterator<Item = io::Result<Tag>> {
    let ration = Rc::new(Cell::new(MAX_BETWEEN_TAGS));
    let source = Rationed {
        source,
        ration: ration.clone(),
    };
    let mut tag = Tag::default();
    let emitter = CallbackEmitter::new(move |event: CallbackEvent<'_>, _: Span<()>| {
        let has_room = tag.attributes.len() < MAX_ATTRIBUTES;
        match event {
            CallbackEvent::OpenStartTag { name } => {
                tag.name = name.to_vec();
                tag.attributes.clear();
            }
            CallbackEvent::AttributeName { name } if has_room => {
                let name = String::from_utf8_lossy(name).into_owned();
                tag.attributes.push((name, String::new()));
            }
            CallbackEvent::AttributeValue { value } if has_room => {
                let (_name, own) = tag.attributes.last_mut()?;
                *own = String::from_utf8_lossy(value).into_owned();
            }
            CallbackEvent::CloseStartTag { .. } => {
                ration.set(MAX_BETWEEN_TAGS);
                return Some(std::mem::take(&mut tag));
            }
            _ => {}
        }
        None
    });
    Tokenizer::new_with_emitter(IoReader::new(source), emitter)
}

impl Tag {
    fn attribute(&self, wanted: &str) -> Option<&str> {
        let (_name, value) = self.attributes.iter().find(|(name, _)| name == wanted)?;
        Some(value)
    }
}

impl Link {
    /// Clients take the file's name from its URL, and not from the link's text.
    fn new(href: &str, tag: &Tag) -> Self {
        let path = href.split(['?', '#']).next().unwrap_or_default();
        let last = path.rsplit('/').next().unwrap_or_default();
        let is_data = |name: &str| {
            let is_plain = |c: char| c.is_ascii_lowercase() || c == '-';
            name.starts_with("data-") && name.chars().all(is_plain)
        };
        let data = tag.attributes.iter().filter(|(name, _)| is_data(name));
        Self {
            file_name: percent_decode_str(last).decode_utf8_lossy().into_owned(),
            href: href.to_owned(),
            data: data.cloned().collect(),
        }
    }

    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        write!(out, r#"<a href="{}""#, escape(&self.href))?;
        for (name, value) in &self.data {
            write!(out, r#" {name}="{}""#, escape(value))?;
        }
        writeln!(out, ">{}</a><br>", escape(&self.file_name))
    }
}
