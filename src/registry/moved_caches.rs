//! The caches that a user's settings have moved out of their usual folders.

use std::path::{Path, PathBuf};

use super::format::Entry;
use super::setting::{self, plain_name, strip_prefix};
use super::{Location, Manager, Source, UserSettings};
use crate::context::{Context, alternatives, join};

/// A setting that has the same effect as giving `variable` the value `folder`.
pub(crate) struct MovedCache {
    pub(crate) variable: &'static str,
    pub(crate) folder: PathBuf,
}

impl MovedCache {
    /// Those of every manager. For each variable, the one that overrides the others comes first.
    pub(crate) fn all(user_settings: &UserSettings, context: &Context) -> Vec<Self> {
        let mut moved = Vec::new();
        for manager in super::all() {
            for (source, entry, _) in user_settings.trusted_entries(manager) {
                for variable in variables_for(entry, source, manager) {
                    let folder = folder_of(entry, source, context);
                    moved.extend(folder.map(|folder| Self { variable, folder }));
                }
            }
        }
        moved
    }

    /// The paths that `place` stands for because of this setting.
    pub(crate) fn paths_for(&self, place: &str) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for (start, rest) in alternatives(place) {
            if start.strip_prefix('$') == Some(self.variable) {
                paths.push(join(&self.folder, &[rest]));
            }
        }
        paths
    }
}

/// The variables that do the same as `entry`, if that moves a cache.
fn variables_for(entry: &Entry, source: &Source, manager: &Manager) -> Vec<&'static str> {
    let mut keys = entry.keys.join(".");
    if let Location::Variable(name) = &source.location
        && let mut prefixes = manager.variables.iter()
        && let Some(rest) = prefixes.find_map(|prefix| strip_prefix(name, prefix))
    {
        keys = rest.to_owned();
    }
    // The setting may be in any table, such as pip's `[global]` or `[install]`.
    let keys = format!(".{}", plain_name(&keys));
    let mut variables = Vec::new();
    for &(name, variable) in manager.cache_settings {
        if keys.ends_with(&format!(".{}", plain_name(name))) && !setting::is_switch(entry) {
            variables.push(variable);
        }
    }
    variables
}

fn folder_of(entry: &Entry, source: &Source, context: &Context) -> Option<PathBuf> {
    let value = source.expanded(&entry.value, context);
    let folder = context.user_path(&value, Path::new("")).ok()?;
    if folder.is_absolute() {
        return Some(folder);
    }
    // Yarn starts a relative path at its file. Others start it in the project, which is no cache.
    let beside_the_file = source.location.path()?.parent()?.join(folder);
    beside_the_file.is_dir().then_some(beside_the_file)
}
