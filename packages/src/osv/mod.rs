//! Reads advisories in the OSV format.
//!
//! Where a record is unclear about versions, it is taken to mean more of them, and never fewer.

mod range;
mod spelling;
#[cfg(test)]
mod tests;

use serde::Deserialize;

use self::range::Range;
use crate::printable::printable;
use crate::{Advisory, Ecosystem, End, Name, Span};

/// The size of the largest record that is read.
pub const MAX_BYTES: usize = 16 << 20;
/// A record may give this many versions and events for the registries that outgate knows.
const MAX_VERSIONS: usize = 100_000;
const MAX_ID: usize = 128;

/// What one record says about npm, PyPI and cargo. A withdrawn record says nothing.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Record {
    /// Each package that it warns of, once.
    pub advisories: Vec<(Name, Advisory)>,
    /// The names in it that no package of their registry can have. They are safe to print.
    pub invalid_names: Vec<String>,
}

/// Why text is no OSV record. Each message is safe to print after the file's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum OsvError {
    #[error("it is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it gives more than {MAX_VERSIONS} versions")]
    TooManyVersions,
    #[error("it is not an OSV record, which is one JSON object")]
    NotAnObject,
    #[error("it is not a valid OSV record: {0}")]
    Malformed(String),
    #[error("its id is not 1 to {MAX_ID} printable ASCII characters")]
    Id,
    #[error("it has version {0} of the OSV format, and outgate reads version 1")]
    UnknownVersion(String),
}

/// Any list may be `null`.
#[derive(Deserialize)]
struct Document {
    schema_version: Option<String>,
    id: String,
    withdrawn: Option<String>,
    affected: Option<Vec<Affected>>,
}

#[derive(Deserialize)]
struct Affected {
    /// An entry about a git repository has none.
    package: Option<Package>,
    versions: Option<Vec<String>>,
    ranges: Option<Vec<Range>>,
}

#[derive(Deserialize)]
struct Package {
    ecosystem: String,
    name: String,
}

/// Reads one record.
pub fn read(text: &str) -> Result<Record, OsvError> {
    let document = Document::parse(text)?;
    let mut record = Record::default();
    if document.withdrawn.is_some_and(|time| !time.is_empty()) {
        return Ok(record);
    }
    let mut positions = foldhash::HashMap::default();
    let mut count = 0;
    for affected in document.affected.iter().flatten() {
        let Some(package) = &affected.package else {
            continue;
        };
        let Some(ecosystem) = package.ecosystem() else {
            continue;
        };
        let Ok(name) = Name::parse(ecosystem, package.name.trim()) else {
            record.invalid_names.push(printable(&package.name));
            continue;
        };
        count += affected.count();
        if count > MAX_VERSIONS {
            return Err(OsvError::TooManyVersions);
        }
        let next = record.advisories.len();
        let position = *positions.entry(name.clone()).or_insert(next);
        if position == next {
            record.advisories.push((name, harmless(&document.id)));
        }
        affected.add_to(&mut record.advisories[position].1, ecosystem);
    }
    for (_, advisory) in &mut record.advisories {
        if advisory.versions.is_empty() && advisory.spans.is_empty() {
            advisory.spans.push(EVERY_VERSION);
        }
    }
    Ok(record)
}

const EVERY_VERSION: Span = Span {
    introduced: None,
    end: End::Open,
};

fn harmless(id: &str) -> Advisory {
    Advisory {
        id: id.into(),
        versions: Vec::new(),
        spans: Vec::new(),
    }
}

impl Document {
    fn parse(text: &str) -> Result<Self, OsvError> {
        if text.len() > MAX_BYTES {
            return Err(OsvError::TooLarge);
        }
        let text = text.trim_start_matches('\u{feff}');
        // serde would also take a list, as the fields in their order.
        if !text.trim_start().starts_with('{') {
            return Err(OsvError::NotAnObject);
        }
        let mut document: Self = serde_json::from_str(text)
            .map_err(|error| OsvError::Malformed(printable(&error.to_string())))?;
        if let Some(version) = &document.schema_version
            && version.trim().split('.').next() != Some("1")
        {
            return Err(OsvError::UnknownVersion(printable(version)));
        }
        let id = document.id.trim();
        let is_printable = id.chars().all(|c| matches!(c, ' '..='~'));
        if id.is_empty() || id.len() > MAX_ID || !is_printable {
            return Err(OsvError::Id);
        }
        document.id = id.to_owned();
        Ok(document)
    }
}

impl Package {
    /// The URL of another registry of the same kind may follow a colon.
    fn ecosystem(&self) -> Option<Ecosystem> {
        let kind = self.ecosystem.split(':').next()?.trim();
        if kind.eq_ignore_ascii_case("crates.io") {
            return Some(Ecosystem::Cargo);
        }
        kind.parse().ok()
    }
}

impl Affected {
    fn count(&self) -> usize {
        let events: usize = self.ranges.iter().flatten().map(Range::count).sum();
        events + self.versions.as_ref().map_or(0, Vec::len)
    }

    fn add_to(&self, advisory: &mut Advisory, ecosystem: Ecosystem) {
        for text in self.versions.iter().flatten() {
            match spelling::version(ecosystem, text) {
                Some(version) => advisory.versions.push(version),
                None if spelling::is_range(text) => advisory.spans.push(EVERY_VERSION),
                // PyPI has old releases with such versions. No rule admits those in any case.
                None => {}
            }
        }
        for range in self.ranges.iter().flatten() {
            advisory.spans.append(&mut range.spans(ecosystem));
        }
    }
}
