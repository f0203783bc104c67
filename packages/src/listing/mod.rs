//! Reads a registry's list of a package's releases, and writes it again without some of them.
//!
//! A listing can be far larger than the memory that it may take. So it is read as a stream, and the
//! parts that stay are copied from where they are.

mod cargo;
mod html;
mod json;
mod npm;
mod pypi;
#[cfg(test)]
mod tests;

use std::io::{self, BufWriter, Read, Seek, Write};

use jiff::Timestamp;
use url::Url;

use self::json::Json;
use crate::request::DownloadTemplate;
use crate::{Ecosystem, Name, Release};

/// The media type of PEP 691.
pub const PYPI_JSON: &str = "application/vnd.pypi.simple.v1+json";
/// No real package comes near this many entries.
const MAX_ENTRIES: usize = 1_000_000;
/// None of the registries is older, so an earlier date is a mirror's way of giving none.
const YEAR_2000: i64 = 946_684_800;

/// What it takes to understand one listing.
#[derive(Clone, Debug)]
pub struct Listing {
    /// The package that it should be about.
    pub name: Name,
    /// Where it came from. The URLs in it may be relative.
    pub url: Url,
    /// Where the files are, if this is one of cargo's and that is known.
    pub downloads: Option<DownloadTemplate>,
    /// Whether one of PyPI's may stay JSON. Otherwise it becomes HTML.
    pub client_reads_json: bool,
}

/// One release in a listing, or for PyPI one of its files.
#[derive(Debug)]
pub struct Entry {
    /// The release.
    pub release: Release,
    /// The URL of the file.
    pub file: Option<Url>,
    /// When it was published.
    pub published: Option<Timestamp>,
}

/// Why a document cannot be judged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ListingError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not the JSON that was expected")]
    NotJson,
    #[error("it has `{0}` twice")]
    Repeated(&'static str),
    #[error("it is not this package's listing")]
    OtherPackage,
    #[error("it has over {MAX_ENTRIES} entries, or one that is too long or too deep")]
    TooLarge,
}

/// serde's own words could quote the document, which may hold a token.
impl From<serde_json::Error> for ListingError {
    fn from(error: serde_json::Error) -> Self {
        if error.is_io() {
            Self::Io(error.into())
        } else {
            Self::NotJson
        }
    }
}

/// Says whether an entry stays.
type Keep<'a> = &'a mut dyn FnMut(&Entry) -> bool;

impl Listing {
    /// Copies the listing from `source` to `out` with the entries that `keep` wants. An entry whose
    /// version cannot be read is left out, because no rule could be applied to it.
    ///
    /// Returns the media type of what it wrote.
    pub fn filter(
        &self,
        source: impl Read + Seek,
        out: impl Write,
        mut keep: impl FnMut(&Entry) -> bool,
    ) -> Result<&'static str, ListingError> {
        let mut out = BufWriter::new(out);
        let media_type = match self.name.ecosystem() {
            Ecosystem::Npm => npm::filter(self, Json::new(source)?, &mut out, &mut keep)?,
            Ecosystem::PyPi => pypi::filter(self, Json::new(source)?, &mut out, &mut keep)?,
            Ecosystem::Cargo => cargo::filter(self, source, &mut out, &mut keep)?,
        };
        out.flush()?;
        Ok(media_type)
    }
}

/// Fails unless `source` is empty or one JSON value. That shows that it is no package's file.
pub fn check_json(source: impl Read + Seek) -> Result<(), ListingError> {
    let mut json = Json::new(source)?;
    if json.peek()?.is_some() {
        json.skip()?;
    }
    json.end()
}

/// Reads a date of RFC 3339. Some mirrors leave the zone out, and mean UTC.
fn parse_date(text: &str) -> Option<Timestamp> {
    let date = text.parse().or_else(|_| format!("{text}Z").parse());
    date.ok()
        .filter(|date: &Timestamp| date.as_second() >= YEAR_2000)
}
