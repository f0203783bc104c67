//! PyPI's listing: each file of each release, as the JSON of PEP 691 or as HTML.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Seek, Write};

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::html::{self, Link};
use super::json::{Commas, Json};
use super::{Entry, Keep, Listing, ListingError, MAX_ENTRIES, PYPI_JSON, parse_date};
use crate::request::python_readings;

/// One item of `files`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    filename: String,
    url: String,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
    upload_time: Option<String>,
    requires_python: Option<String>,
    /// This and the next are each a boolean, or else what their attribute in HTML would hold.
    #[serde(default)]
    yanked: Value,
    #[serde(default)]
    core_metadata: Value,
}

pub(super) fn filter(
    listing: &Listing,
    mut json: Json<impl Read + Seek>,
    out: &mut impl Write,
    keep: Keep<'_>,
) -> Result<&'static str, ListingError> {
    if json.peek()? != Some(b'{') {
        filter_html(listing, json.into_rest(), out, keep)?;
        Ok(html::MEDIA_TYPE)
    } else if listing.client_reads_json {
        filter_json(listing, &mut json, out, keep)?;
        Ok(PYPI_JSON)
    } else {
        convert_to_html(listing, &mut json, out, keep)?;
        Ok(html::MEDIA_TYPE)
    }
}

fn filter_html(
    listing: &Listing,
    source: impl Read,
    out: &mut impl Write,
    keep: Keep<'_>,
) -> Result<(), ListingError> {
    let mut has_own_files = false;
    let mut has_others_files = false;
    html::filter(&listing.url, source, out, |link, base| {
        let Some(entry) = entry_of(listing, link, base) else {
            has_others_files |= !python_readings(&link.file_name).is_empty();
            return false;
        };
        has_own_files = true;
        keep(&entry)
    })?;
    // A folder for `--find-links` would otherwise be emptied without a word.
    if has_others_files && !has_own_files {
        return Err(ListingError::OtherPackage);
    }
    Ok(())
}

fn filter_json(
    listing: &Listing,
    json: &mut Json<impl Read + Seek>,
    out: &mut impl Write,
    keep: Keep<'_>,
) -> Result<(), ListingError> {
    let mut versions = None;
    out.write_all(b"{")?;
    json.open(b'{')?;
    while let Some(key) = json.next_key()? {
        match key.text.as_str() {
            "files" if versions.is_some() => return Err(ListingError::Repeated("files")),
            "files" => versions = Some(copy_files(listing, json, out, keep)?),
            "versions" => {
                json.skip()?;
                continue;
            }
            _ => {
                json.skip()?;
                json.copy(key.start..json.position(), out)?;
            }
        }
        out.write_all(b",")?;
    }
    json.end()?;
    out.write_all(br#""versions":"#)?;
    serde_json::to_writer(&mut *out, &versions.ok_or(ListingError::OtherPackage)?)?;
    Ok(out.write_all(b"}")?)
}

/// Returns the versions that still have a file.
fn copy_files(
    listing: &Listing,
    json: &mut Json<impl Read + Seek>,
    out: &mut impl Write,
    keep: Keep<'_>,
) -> Result<BTreeSet<Box<str>>, ListingError> {
    let mut versions = BTreeSet::new();
    let mut commas = Commas::default();
    out.write_all(br#""files":["#)?;
    json.open(b'[')?;
    while json.next_item()? {
        let start = json.position();
        let link = json.read::<File>()?.into_link();
        if let Some(entry) = entry_of(listing, &link, &listing.url)
            && keep(&entry)
        {
            versions.insert(entry.release.version.as_str().into());
            commas.write(out)?;
            json.copy(start..json.position(), out)?;
        }
        if versions.len() > MAX_ENTRIES {
            return Err(ListingError::TooLarge);
        }
    }
    out.write_all(b"]")?;
    Ok(versions)
}

/// Only the JSON has dates, so it is asked for even when the client reads HTML alone.
fn convert_to_html(
    listing: &Listing,
    json: &mut Json<impl Read + Seek>,
    out: &mut impl Write,
    keep: Keep<'_>,
) -> Result<(), ListingError> {
    let mut has_files = false;
    out.write_all(html::START.as_bytes())?;
    json.open(b'{')?;
    while let Some(key) = json.next_key()? {
        if key.text != "files" {
            json.skip()?;
            continue;
        }
        has_files = true;
        json.open(b'[')?;
        while json.next_item()? {
            let link = json.read::<File>()?.into_link();
            if entry_of(listing, &link, &listing.url).is_some_and(|entry| keep(&entry)) {
                link.write(out)?;
            }
        }
    }
    json.end()?;
    if !has_files {
        return Err(ListingError::OtherPackage);
    }
    Ok(out.write_all(html::END.as_bytes())?)
}

/// Returns `None` for a file that is no wheel or source distribution of this package.
fn entry_of(listing: &Listing, link: &Link, base: &Url) -> Option<Entry> {
    let mut readings = python_readings(&link.file_name).into_iter();
    Some(Entry {
        release: readings.find(|release| release.name == listing.name)?,
        file: base.join(&link.href).ok(),
        published: link
            .data
            .get(html::UPLOAD_TIME)
            .and_then(|at| parse_date(at)),
    })
}

impl File {
    fn into_link(self) -> Link {
        let mut href = self.url;
        if let Some(hash) = best_hash(&self.hashes)
            && !href.contains('#')
        {
            href = format!("{href}#{hash}");
        }
        let yanked = match self.yanked {
            Value::Bool(true) => Some(String::new()),
            Value::String(reason) => Some(reason),
            _ => None,
        };
        let metadata = match self.core_metadata {
            Value::Null | Value::Bool(false) => None,
            other => {
                let hashes = serde_json::from_value(other).unwrap_or_default();
                Some(best_hash(&hashes).unwrap_or_else(|| "true".to_owned()))
            }
        };
        let attributes = [
            (html::UPLOAD_TIME, self.upload_time),
            ("data-requires-python", self.requires_python),
            ("data-yanked", yanked),
            ("data-core-metadata", metadata),
        ];
        let mut data = BTreeMap::new();
        for (name, value) in attributes {
            data.extend(value.map(|value| (name.to_owned(), value)));
        }
        Link {
            file_name: self.filename,
            href,
            data,
        }
    }
}

/// HTML has room for one hash, in the form `sha256=...`.
fn best_hash(hashes: &BTreeMap<String, String>) -> Option<String> {
    let (kind, value) = hashes.get_key_value("sha256").or(hashes.last_key_value())?;
    Some(format!("{kind}={value}"))
}
