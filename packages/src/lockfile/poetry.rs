//! `poetry.lock`, which names each file but gives no URL for it.

use serde::Deserialize;

use super::entries::{Entries, LeftOutReason, Lockfile};
use super::error::{Format, LockfileError};
use super::tables::Document;

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    package: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    /// The default index's packages have none.
    source: Option<Source>,
}

#[derive(Deserialize)]
struct Source {
    /// Poetry 1.0 wrote none for an index.
    #[serde(rename = "type")]
    kind: Option<String>,
    url: String,
}

pub(super) fn recognises(document: &Document<'_>) -> bool {
    metadata(document, "content-hash").is_some()
}

pub(super) fn read(document: Document<'_>) -> Result<Lockfile, LockfileError> {
    if let Some(version) = metadata(&document, "lock-version") {
        Format::Poetry.check_version(version, 1..=2)?;
    }
    let mut entries = Entries::new(Format::Poetry);
    for package in document.read::<File>()?.package {
        let name = &package.name;
        let version = &package.version;
        let Some(source) = &package.source else {
            entries.add(name, version, &[], None);
            continue;
        };
        match source.kind.as_deref() {
            None | Some("legacy") => entries.add(name, version, &[], Some(&source.url)),
            Some("url") => entries.add_by_url(name, version, &source.url),
            Some("directory" | "file") => {}
            Some(_) => entries.leave_out(name, LeftOutReason::NotFromRegistry),
        }
    }
    Ok(entries.finish())
}

fn metadata<'a>(document: &'a Document<'_>, key: &str) -> Option<&'a str> {
    document.get("metadata")?.get(key)?.get_ref().as_str()
}
