//! `uv.lock`.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::entries::{Entries, LeftOutReason, Lockfile, is_web};
use super::error::{Format, LockfileError};
use super::tables::{Distribution, Document, web_files};

#[derive(Deserialize)]
struct File {
    #[serde(default, alias = "distribution")]
    package: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    /// A local package may work its version out when it is built.
    #[serde(default)]
    version: String,
    source: Source,
    sdist: Option<Distribution>,
    #[serde(default)]
    wheels: Vec<Distribution>,
}

/// With none of these, the package is local.
#[derive(Deserialize)]
struct Source {
    /// A URL, or a path for `--find-links`.
    registry: Option<String>,
    url: Option<String>,
    git: Option<IgnoredAny>,
}

pub(super) fn recognises(document: &Document<'_>) -> bool {
    // In Cargo.lock, a package's source is a string.
    let first = document.get("package").and_then(|packages| packages.get(0));
    let source = first.and_then(|package| package.get_ref().get("source"));
    let has_table_as_source = source.is_some_and(|source| source.get_ref().is_table());
    let is_for_python = document.get("requires-python").is_some() || has_table_as_source;
    document.get("version").is_some() && is_for_python
}

pub(super) fn read(document: Document<'_>) -> Result<Lockfile, LockfileError> {
    Format::Uv.check_version(document.text("version").unwrap_or_default(), 1..=1)?;
    let mut entries = Entries::new(Format::Uv);
    for package in document.read::<File>()?.package {
        add(&mut entries, &package);
    }
    Ok(entries.finish())
}

fn add(entries: &mut Entries, package: &Package) {
    let source = &package.source;
    if let Some(registry) = source.registry.as_deref() {
        let index = is_web(registry).then_some(registry);
        let files = web_files(package.sdist.as_ref(), &package.wheels);
        if index.is_some() || !files.is_empty() {
            entries.add(&package.name, &package.version, &files, index);
        }
    } else if let Some(url) = &source.url {
        entries.add_by_url(&package.name, &package.version, url);
    } else if source.git.is_some() {
        entries.leave_out(&package.name, LeftOutReason::NotFromRegistry);
    }
}
