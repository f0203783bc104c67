//! `pylock.toml`, as PEP 751 defines it.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::entries::{Entries, LeftOutReason, Lockfile, is_web};
use super::error::{Format, LockfileError};
use super::tables::{Distribution, Document, web_files};

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    #[serde(default)]
    version: String,
    index: Option<String>,
    vcs: Option<IgnoredAny>,
    archive: Option<Distribution>,
    sdist: Option<Distribution>,
    #[serde(default)]
    wheels: Vec<Distribution>,
}

pub(super) fn recognises(document: &Document<'_>) -> bool {
    document.get("lock-version").is_some()
}

pub(super) fn read(document: Document<'_>) -> Result<Lockfile, LockfileError> {
    Format::Pylock.check_version(document.text("lock-version").unwrap_or_default(), 1..=1)?;
    let mut entries = Entries::new(Format::Pylock);
    for package in document.read::<File>()?.packages {
        add(&mut entries, &package);
    }
    Ok(entries.finish())
}

fn add(entries: &mut Entries, package: &Package) {
    let files = web_files(package.sdist.as_ref(), &package.wheels);
    let index = package.index.as_deref().filter(|index| is_web(index));
    if package.vcs.is_some() {
        entries.leave_out(&package.name, LeftOutReason::NotFromRegistry);
    } else if let [url] = web_files(package.archive.as_ref(), &[])[..] {
        entries.add_by_url(&package.name, &package.version, url);
    } else if index.is_some() || !files.is_empty() {
        entries.add(&package.name, &package.version, &files, index);
    }
}
