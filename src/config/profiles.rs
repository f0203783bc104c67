//! Finds a profile by its name: the user's own file, or else a built-in one.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::document::Document;
use crate::context::Context;

const EXTENSION: &str = "toml";
const BUILT_IN: &[(&str, &str)] = &[
    ("claude", include_str!("built_in/claude.toml")),
    ("codex", include_str!("built_in/codex.toml")),
];

/// Where the user's profile of this name would be.
pub(crate) fn path_of(name: &str, context: &Context) -> Result<Option<PathBuf>> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.+".contains(c);
    ensure!(
        !name.is_empty() && !name.starts_with('.') && name.chars().all(is_plain),
        "{name:?} is no profile's name; to read a file by its path, use --config"
    );
    let folder = context.profiles_folder();
    Ok(folder.map(|folder| folder.join(name).with_added_extension(EXTENSION)))
}

/// Whether `--profile NAME` would find something.
#[cfg(target_os = "linux")]
pub(crate) fn exists(name: &str, context: &Context) -> bool {
    let own = path_of(name, context).ok().flatten();
    own.is_some_and(|path| !crate::files::is_absent(&path))
        || BUILT_IN.iter().any(|(known, _)| *known == name)
}

pub(super) fn built_in(name: &str, context: &Context) -> Result<Document> {
    let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) else {
        anyhow::bail!("there is no profile {name:?}; {}", choices(name, context));
    };
    Document::toml(Path::new(&format!("the profile {name}")), text)
}

fn choices(name: &str, context: &Context) -> String {
    let mut names: Vec<_> = BUILT_IN
        .iter()
        .map(|(name, _)| (*name).to_owned())
        .collect();
    let folder = context.profiles_folder().unwrap_or_default();
    // The list is only advice, so a folder that cannot be read adds nothing to it.
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let file = PathBuf::from(entry.file_name());
        if file.extension().is_some_and(|found| found == EXTENSION) {
            names.push(file.with_extension("").display().to_string());
        }
    }
    names.sort();
    names.dedup();
    let advice = format!("write {}/{name}.{EXTENSION}", folder.display());
    format!("{advice}, or use one of: {}", names.join(", "))
}
