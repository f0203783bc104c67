//! Tells whether a manager's settings have changed since its hosts were discovered.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use super::{Manager, UserSettings, disk, is_from_project};
use crate::context::Context;
use crate::files::digest;

/// Corepack's stand-in is one program for every release, and this file says which one it runs.
const COREPACKS_CHOICE: &str =
    "$COREPACK_HOME/lastKnownGood.json|$XDG_CACHE_HOME/node/corepack/lastKnownGood.json";

impl Manager {
    /// Changes when the user-level settings do. It is part of the stored format.
    pub(crate) fn fingerprint(&'static self, context: &Context) -> String {
        let mut bytes = Vec::new();
        for (place, _) in self.settings {
            for path in context.all_paths(place) {
                for file in disk::files_at(&path) {
                    bytes.extend(file.path.as_os_str().as_encoded_bytes());
                    bytes.extend(file.content.unwrap_or_else(|_| b"\0unreadable".into()));
                }
            }
        }
        for variable in self.variables_with_hosts(context) {
            bytes.extend(variable.bytes());
        }
        // A stored file without this mark may list the proxy in place of the hosts behind it.
        if !UserSettings::of(self, context).proxy_targets().is_empty() {
            bytes.extend(b"\0through a proxy");
        }
        digest(&bytes)
    }

    /// Changes when `PATH` leads to another release. It is `None` if the release does not matter,
    /// or if none is installed.
    pub(crate) fn program_fingerprint(&self, context: &Context) -> Option<String> {
        let program = context.program_on_path(self.varying_program?)?;
        let program = program.canonicalize().ok()?;
        let metadata = program.metadata().ok()?;
        let stamp = format!("{program:?} {} {}", metadata.size(), metadata.mtime());
        let mut bytes = stamp.into_bytes();
        for file in disk::files_at(&context.first_path(COREPACKS_CHOICE).unwrap_or_default()) {
            bytes.extend(file.content.unwrap_or_else(|_| b"\0unreadable".into()));
        }
        Some(digest(&bytes))
    }

    fn variables_with_hosts(&self, context: &Context) -> BTreeSet<String> {
        let mut variables = BTreeSet::new();
        for (name, value) in context.variables() {
            let name = name.to_string_lossy();
            let value = value.to_string_lossy();
            let can_name_a_host = value.contains("://") || name.contains("CHANNEL");
            if can_name_a_host && self.reads(&name) && !is_from_project(&name, context) {
                variables.insert(format!("\0{name}={value}"));
            }
        }
        variables
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_settings_counts() {
        let home = tempfile::tempdir().unwrap();
        let context = Context::new("/", [("HOME", home.path())]);
        let pnpm = crate::registry::find("pnpm").unwrap();
        std::fs::create_dir_all(home.path().join(".config/pnpm")).unwrap();
        for name in [
            ".npmrc",
            ".config/pnpm/auth.ini",
            ".config/pnpm/config.yaml",
        ] {
            let before = pnpm.fingerprint(&context);
            std::fs::write(home.path().join(name), "# a comment").unwrap();
            assert_ne!(pnpm.fingerprint(&context), before, "{name}");
        }
    }
}
