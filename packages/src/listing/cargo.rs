//! cargo's listing: one line of JSON for each release, with its date in `pubtime`.

use std::io::{BufRead, BufReader, Read, Write};

use serde::Deserialize;

use super::{Entry, Keep, Listing, ListingError, parse_date};
use crate::{Ecosystem, Name, Release, Version};

/// A line names every feature and dependency, and the longest real ones are under 2 MB.
const MAX_LINE: u64 = 16 << 20;

#[derive(Deserialize)]
struct Line {
    name: String,
    vers: String,
    #[serde(default)]
    cksum: String,
    #[serde(default)]
    pubtime: serde_json::Value,
}

pub(super) fn filter(
    listing: &Listing,
    source: impl Read,
    out: &mut impl Write,
    keep: Keep<'_>,
) -> Result<&'static str, ListingError> {
    let mut source = BufReader::new(source);
    let mut line = Vec::new();
    let mut has_entries = false;
    let mut has_other_lines = false;
    while (&mut source).take(MAX_LINE).read_until(b'\n', &mut line)? > 0 {
        if line.len() as u64 == MAX_LINE {
            return Err(ListingError::TooLarge);
        }
        let text = line.trim_ascii();
        if let Some(entry) = entry_of(text, listing) {
            has_entries = true;
            if keep(&entry) {
                out.write_all(text)?;
                out.write_all(b"\n")?;
            }
        } else if !text.is_empty() {
            // cargo too passes over a line that it cannot read.
            has_other_lines = true;
        }
        line.clear();
    }
    if has_other_lines && !has_entries {
        return Err(ListingError::OtherPackage);
    }
    Ok("text/plain")
}

fn entry_of(text: &[u8], listing: &Listing) -> Option<Entry> {
    let line: Line = serde_json::from_slice(text).ok()?;
    let release = Release {
        name: Name::parse(Ecosystem::Cargo, &line.name).ok()?,
        version: Version::parse(Ecosystem::Cargo, &line.vers).ok()?,
    };
    if release.name != listing.name {
        return None;
    }
    let downloads = listing.downloads.as_ref();
    Some(Entry {
        file: downloads.and_then(|template| template.expand(&release, &line.cksum)),
        published: line.pubtime.as_str().and_then(parse_date),
        release,
    })
}
