//! The paths that Landlock is to keep unreadable, as a tree.
//!
//! A sandbox has hundreds of them, and nearly all share their folders.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The secrets at and under one path. Only the root's methods are called, with absolute paths.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Secrets {
    /// Whether the path must not be readable at all.
    pub(crate) is_closed: bool,
    /// The entries that are secrets, or that lie on the way to one.
    pub(crate) entries: BTreeMap<OsString, Secrets>,
}

impl Secrets {
    pub(super) fn close(&mut self, secret: &Path) {
        self.add(secret).is_closed = true;
    }

    /// Adds a secret that a mount covers. The mask is readable, and whatever replaces it is not.
    pub(super) fn mask(&mut self, secret: &Path) {
        self.add(secret);
    }

    /// Gives `None` if there is no secret at or under `path`.
    pub(crate) fn at(&self, path: &Path) -> Option<&Self> {
        names_in(path).try_fold(self, |folder, name| folder.entries.get(name))
    }

    /// Whether `path` is closed, or lies in a closed folder.
    pub(super) fn closes(&self, path: &Path) -> bool {
        let mut steps = path.ancestors().filter_map(|step| self.at(step));
        steps.any(|step| step.is_closed)
    }

    fn add(&mut self, path: &Path) -> &mut Self {
        let mut secrets = self;
        for name in names_in(path) {
            secrets = secrets.entries.entry(name.to_owned()).or_default();
        }
        secrets
    }
}

fn names_in(path: &Path) -> impl Iterator<Item = &OsStr> {
    debug_assert!(path.is_absolute());
    path.iter().skip(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_folder_closes_what_is_in_it_and_nothing_else() {
        let mut secrets = Secrets::default();
        secrets.close(Path::new("/a/b"));
        secrets.mask(Path::new("/a/c"));
        for path in ["/a/b", "/a/b/x/y", "/a//b/"] {
            assert!(secrets.closes(Path::new(path)), "{path}");
        }
        for path in ["/", "/a", "/a/bb", "/a/c", "/b"] {
            assert!(!secrets.closes(Path::new(path)), "{path}");
        }
    }

    #[test]
    fn a_mask_does_not_open_a_closed_path() {
        let mut secrets = Secrets::default();
        secrets.close(Path::new("/a"));
        secrets.mask(Path::new("/a"));
        assert!(secrets.closes(Path::new("/a")));
    }
}
