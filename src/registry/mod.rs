//! What each package manager needs: where its settings and caches are, and how to ask it for its hosts.
//!
//! outgate ships no list of registries. It asks the manager once, and keeps the answer until the
//! manager's settings change.

mod managers;
mod secret_names;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use self::managers::MANAGERS;
pub(crate) use self::managers::Manager;
pub(crate) use self::secret_names::looks_secret;
use crate::context::Context;
use crate::files::digest;

pub(crate) fn all() -> impl Iterator<Item = &'static Manager> {
    MANAGERS.iter()
}

pub(crate) fn names() -> Vec<&'static str> {
    all().map(|manager| manager.name).collect()
}

pub(crate) fn find(name: &str) -> Option<&'static Manager> {
    all().find(|manager| manager.name.eq_ignore_ascii_case(name))
}

/// The settings files of every manager, whether or not they exist.
pub(crate) fn settings_files(context: &Context) -> Vec<PathBuf> {
    all()
        .flat_map(|manager| manager.settings_files(context))
        .collect()
}

/// Whether a variable configures some package manager.
pub(crate) fn is_setting(variable: &str) -> bool {
    all().any(|manager| manager.reads(variable))
}

/// Whether a variable is the project's doing. Inside `npm run`, npm has turned the project's own
/// `.npmrc` into variables.
pub(crate) fn is_from_project(variable: &str, context: &Context) -> bool {
    let is_inside_npm = || {
        context.variable("npm_lifecycle_event").is_some()
            || context.variable("npm_execpath").is_some()
    };
    variable.starts_with("npm_") && is_inside_npm()
}

impl Manager {
    pub(crate) fn settings_files(&self, context: &Context) -> Vec<PathBuf> {
        self.settings
            .iter()
            .flat_map(|place| context.all_paths(place))
            .collect()
    }

    /// Changes when the user-level settings do. It is part of the stored format.
    pub(crate) fn fingerprint(&self, context: &Context) -> String {
        let mut bytes = Vec::new();
        for path in self.settings_files(context) {
            for file in files_at(&path) {
                bytes.extend(file.as_os_str().as_encoded_bytes());
                bytes.extend(std::fs::read(&file).unwrap_or_default());
            }
        }
        let mut variables = BTreeSet::new();
        for (name, value) in context.variables() {
            let name = name.to_string_lossy();
            let value = value.to_string_lossy();
            let can_name_a_host = value.contains("://") || name.contains("CHANNEL");
            if can_name_a_host && self.reads(&name) && !is_from_project(&name, context) {
                variables.insert(format!("\0{name}={value}"));
            }
        }
        for variable in variables {
            bytes.extend(variable.bytes());
        }
        digest(&bytes)
    }

    fn reads(&self, variable: &str) -> bool {
        self.variables.iter().any(|prefix| {
            let start = variable.get(..prefix.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(prefix))
        })
    }
}

/// The file at `path`, or the files in the folder at `path`, in order.
pub(crate) fn files_at(path: &Path) -> Vec<PathBuf> {
    let Ok(metadata) = path.metadata() else {
        return Vec::new();
    };
    if metadata.is_file() {
        return vec![path.to_owned()];
    }
    let entries = path.read_dir().into_iter().flatten().flatten();
    let mut files: Vec<_> = entries
        .map(|entry| entry.path())
        .filter(|file| file.is_file())
        .collect();
    files.sort();
    files
}
