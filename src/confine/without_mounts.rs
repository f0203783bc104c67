//! What the rules must add where there are no mounts, and substitutes are found through variables.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;
use outgate_sandbox::{Access, Effect, PathRules, Rank, Rules};

use super::trust;
use crate::context::{Context, has_a_colon};
use crate::registry::format::Document;
use crate::registry::{self, Role, Roots, UserSettings};

const COMMON_PLACES: &[&str] = &[
    "HOME",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
];
/// Files of the whole machine, each with the variable that leads its program to a copy.
const SYSTEM_SETTINGS: &[(&str, &str)] = &[
    ("/etc/gitconfig", "GIT_CONFIG_SYSTEM"),
    ("/etc/pip.conf", "PIP_CONFIG_FILE"),
    ("/etc/npmrc", "NPM_CONFIG_GLOBALCONFIG"),
    ("/usr/etc/npmrc", "NPM_CONFIG_GLOBALCONFIG"),
    ("/usr/local/etc/npmrc", "NPM_CONFIG_GLOBALCONFIG"),
];

pub(super) fn adjust(user_settings: &UserSettings, context: &Context, rules: &mut Rules) {
    rules.save_folder = context.save_folder();
    if let Some(state) = context.state_folder()
        && has_a_colon(&state)
    {
        tracing::warn!(
            "the command's home will lie in {state:?}, whose colon breaks lists such as PATH; \
             set XDG_STATE_HOME to a folder without one"
        );
    }
    if let Some(home) = context.home() {
        let variable = rules.variables.entry("HOME".into());
        variable.or_insert_with(|| home.into());
    }
    take_out_of_caches(user_settings, rules);
    for (file, name) in SYSTEM_SETTINGS {
        if redacted_copy(Path::new(file), &rules.paths).is_some() {
            let variable = rules.variables.entry(name.into());
            variable.or_insert_with(|| file.into());
        }
    }

    let mut names = [COMMON_PLACES, trust::VARIABLES].concat();
    for manager in registry::all() {
        names.extend(manager.place_variables());
    }
    names.sort_unstable();
    names.dedup();
    let names = names.into_iter().map(OsStr::new).map(OsStr::to_owned);
    rules.place_variables.extend(names);
}

/// A cache starts empty at this level, but cargo keeps its settings in one, and the user may have
/// asked for a file in one. A rule about writing takes these out of the cache, and so the command
/// finds the machine's own.
fn take_out_of_caches(user_settings: &UserSettings, rules: &mut Rules) {
    let sources = user_settings.sources.iter();
    let mut wanted: Vec<_> = sources
        .filter_map(|source| source.location.path())
        .map(Path::to_owned)
        .collect();
    let mut caches = Vec::new();
    for (path, effect) in rules.paths.as_slice() {
        match effect {
            Effect::Cache => caches.push(path.clone()),
            Effect::Access(Access::Read, Rank::User) => wanted.push(path.clone()),
            _ => {}
        }
    }
    for file in wanted {
        if caches.iter().any(|cache| file.starts_with(cache)) {
            rules.paths.access(file, Access::DenyWrite, Rank::Default);
        }
    }
}

/// Some managers, such as bun, heed no variable once their settings name a file of roots. Without
/// mounts that file cannot be given the run's CA, so the copies of the settings must not name it.
///
/// Returns whether any did.
pub(super) fn remove_root_settings(
    user_settings: &UserSettings,
    paths: &mut PathRules,
) -> Result<bool> {
    let mut has_removed = false;
    for source in user_settings
        .sources
        .iter()
        .filter(|source| source.is_trusted)
    {
        let mut unwanted = Vec::new();
        for (entry, role) in source.entries() {
            if matches!(role, Role::Roots(Roots::Path(_))) {
                unwanted.push(&entry.keys);
            }
        }
        if !unwanted.is_empty()
            && let Some(file) = source.location.path()
            && let Some(content) = redacted_copy(file, paths)
        {
            let copy = Document::parse(source.document.format, content)?;
            let entries = copy
                .entries
                .iter()
                .filter(|entry| unwanted.contains(&&entry.keys));
            let edits = entries.map(|entry| copy.remove(entry)).collect();
            let edited = copy.edited(edits)?;
            // An original with no secrets stays readable, because Yarn 1 fails on a closed one.
            if source.document.edited(Vec::new())? == content {
                paths.add(file, Effect::Replace(edited));
            } else {
                paths.add(file, Effect::Redact(edited));
            }
            has_removed = true;
        }
    }
    Ok(has_removed)
}

fn redacted_copy<'a>(file: &Path, paths: &'a PathRules) -> Option<&'a [u8]> {
    paths
        .as_slice()
        .iter()
        .find_map(|(path, effect)| match effect {
            Effect::Redact(content) if path == file => Some(content.as_slice()),
            _ => None,
        })
}
