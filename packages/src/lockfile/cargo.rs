//! `Cargo.lock`.

use serde::Deserialize;

use super::entries::{Entries, LeftOutReason, Lockfile};
use super::error::{Format, LockfileError};
use super::tables::Document;

const KEYS: &[&str] = &["version", "package", "root", "metadata", "patch"];

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    package: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    /// The workspace's own packages have none.
    source: Option<String>,
}

/// Versions 1 and 2 carry no mark, so other tools' lockfiles are told apart by their extra keys.
pub(super) fn recognises(document: &Document<'_>) -> bool {
    let has_packages = document.get("package").is_some_and(|list| list.is_array());
    let has_root = document.get("root").is_some_and(|root| root.is_table());
    let metadata = document.get("metadata").and_then(|value| value.as_table());
    let mut metadata_keys = metadata.into_iter().flat_map(|table| table.keys());
    (has_packages || has_root)
        && document.keys().all(|key| KEYS.contains(&key))
        && metadata_keys.all(|key| key.get_ref().starts_with("checksum "))
}

pub(super) fn read(document: Document<'_>) -> Result<Lockfile, LockfileError> {
    if let Some(version) = document.text("version") {
        Format::Cargo.check_version(version, 1..=4)?;
    }
    let mut entries = Entries::new(Format::Cargo);
    for package in document.read::<File>()?.package {
        let Some(source) = &package.source else {
            continue;
        };
        let name = &package.name;
        match source.split_once('+') {
            Some(("sparse", index)) => entries.add(name, &package.version, &[], Some(index)),
            // This URL is a git repository, even where cargo asks a sparse index in its place.
            Some(("registry", _)) => entries.add(name, &package.version, &[], None),
            Some(("path", _)) => {}
            _ => entries.leave_out(name, LeftOutReason::NotFromRegistry),
        }
    }
    Ok(entries.finish())
}
