//! `package-lock.json` and `npm-shrinkwrap.json`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::entries::{Entries, LeftOutReason, Lockfile};
use super::error::{Format, LockfileError};
use super::json::Document;
use super::node::{self, Source};

/// Versions 2 and later list each package by the folder that it is installed in.
#[derive(Deserialize)]
struct Folders {
    packages: Option<BTreeMap<String, Folder>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Folder {
    /// The real name, if the folder has an alias.
    name: Option<String>,
    version: Option<String>,
    /// Some releases of npm wrote `false` here.
    #[serde(default)]
    resolved: Value,
    integrity: Option<IgnoredAny>,
    #[serde(default)]
    link: bool,
    #[serde(default)]
    in_bundle: bool,
}

/// Version 1 is a tree.
#[derive(Deserialize)]
struct Tree {
    /// A version, `npm:NAME@VERSION` for an alias, or some other source.
    version: Option<String>,
    #[serde(default)]
    resolved: Value,
    integrity: Option<IgnoredAny>,
    #[serde(default)]
    bundled: bool,
    #[serde(default)]
    dependencies: BTreeMap<String, Tree>,
}

pub(super) fn read(document: &Document) -> Result<Lockfile, LockfileError> {
    Format::Npm.check_version(&document.version, 1..=4)?;
    let mut entries = Entries::new(Format::Npm);
    // Version 2 has both forms, and npm reads only the newer.
    match document.read::<Folders>()?.packages {
        Some(folders) => {
            for (path, folder) in &folders {
                add_folder(&mut entries, path, folder);
            }
        }
        None => add_dependencies(&mut entries, &document.read()?),
    }
    Ok(entries.finish())
}

fn add_folder(entries: &mut Entries, path: &str, folder: &Folder) {
    // Any other folder is the project or one of its workspaces.
    let path = format!("/{path}");
    let Some((_, installed_as)) = path.rsplit_once("/node_modules/") else {
        return;
    };
    let resolved = folder.resolved.as_str().filter(|url| !url.is_empty());
    // What the project itself bundles is marked too, but is fetched and so has a hash.
    let comes_with_parent = folder.in_bundle && resolved.is_none() && folder.integrity.is_none();
    if folder.link || comes_with_parent {
        return;
    }
    let name = folder.name.as_deref().unwrap_or(installed_as);
    let version = folder.version.as_deref().unwrap_or_default();
    add(entries, name, version, resolved);
}

/// The JSON parser bounds the depth.
fn add_dependencies(entries: &mut Entries, tree: &Tree) {
    for (installed_as, child) in &tree.dependencies {
        let resolved = child.resolved.as_str().filter(|url| !url.is_empty());
        let comes_with_parent = child.bundled && resolved.is_none() && child.integrity.is_none();
        if !comes_with_parent {
            let version = child.version.as_deref().unwrap_or_default();
            let alias = version.strip_prefix("npm:").map(node::split_name);
            let (name, version) = alias.unwrap_or((installed_as, version));
            add(entries, name, version, resolved);
        }
        add_dependencies(entries, child);
    }
}

fn add(entries: &mut Entries, name: &str, version: &str, resolved: Option<&str>) {
    match resolved.map(Source::of) {
        None | Some(Source::Url | Source::Registry) => node::add(entries, name, version, resolved),
        Some(Source::Local) => {}
        Some(Source::Other) => entries.leave_out(name, LeftOutReason::NotFromRegistry),
    }
}
