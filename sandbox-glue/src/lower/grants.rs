//! Lowers a view to what Landlock is to grant.
//!
//! Landlock is the second layer behind the mounts. It closes what a read-only mount leaves open,
//! which is the machine's Unix sockets and FIFOs. It also keeps a secret hidden if the secret
//! appears during the run, or is replaced from outside, which detaches the mount that masks it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::view::{Fixture, Found, Location, Shown};
use crate::{View, wire};

/// Everything is readable apart from the secrets, and nothing else is allowed unless it is listed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Grants {
    pub(crate) writable_root: bool,
    /// The command may change these, and everything under them.
    #[serde(with = "wire::Paths")]
    pub(crate) writable: Vec<PathBuf>,
    /// The command may read, write and control these, but not add to them.
    #[serde(with = "wire::Paths")]
    pub(crate) devices: Vec<PathBuf>,
    /// The command may connect to these.
    #[serde(with = "wire::Paths")]
    pub(crate) sockets: Vec<PathBuf>,
    /// Secrets that must not be readable at all.
    #[serde(with = "wire::PathSet")]
    pub(crate) closed: BTreeSet<PathBuf>,
    /// Secrets that a mount covers. The mask is readable, and whatever replaces it is not.
    #[serde(with = "wire::PathSet")]
    pub(crate) masked: BTreeSet<PathBuf>,
    /// Paths under a closed secret that the command may read after all.
    #[serde(with = "wire::Paths")]
    pub(crate) reopened: Vec<PathBuf>,
}

/// The grants for a sandbox whose mounts already show `view`.
pub(super) fn behind_mounts(view: &View) -> Grants {
    let mut grants = Grants::starting_from(view);
    for (path, location) in view.differences() {
        match location.shown {
            Shown::Hidden if location.found == Found::Nothing => grants.close(&path),
            Shown::Hidden | Shown::Redacted(_) => grants.mask(&path),
            _ => grants.allow_what_is_shown(&path, location),
        }
    }
    grants
}

impl Grants {
    pub(super) fn starting_from(view: &View) -> Self {
        Self {
            writable_root: view.root_is_writable(),
            sockets: view.sockets.clone(),
            ..Self::default()
        }
    }

    pub(super) fn allow_what_is_shown(&mut self, path: &Path, location: &Location) {
        match location.shown {
            Shown::Machine { writable: true }
            | Shown::Private(_)
            | Shown::Cache { .. }
            | Shown::StandIn(_) => {
                self.writable.push(path.to_owned());
            }
            Shown::Fixture(Fixture::Device(_) | Fixture::Terminals | Fixture::Proc) => {
                self.devices.push(path.to_owned());
            }
            _ => {}
        }
    }

    pub(super) fn close(&mut self, secret: &Path) {
        self.closed.insert(secret.to_owned());
    }

    pub(super) fn mask(&mut self, secret: &Path) {
        self.masked.insert(secret.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lower::fixture::Folder;
    use crate::{Access, Effect, Rank};

    const HIDE: Effect = Effect::Access(Access::DenyRead, Rank::User);

    #[test]
    fn a_secret_that_exists_is_masked() {
        let folder = Folder::new();
        let grants = behind_mounts(&folder.view(&[("a/b", HIDE)]));
        assert_eq!(grants.masked, [folder.root.join("a/b")].into());
        assert_eq!(grants.closed, [].into());
    }

    #[test]
    fn a_secret_that_does_not_exist_yet_is_closed() {
        let folder = Folder::new();
        let grants = behind_mounts(&folder.view(&[("a/later", HIDE)]));
        assert_eq!(grants.closed, [folder.root.join("a/later")].into());
    }

    #[test]
    fn a_writable_folder_gets_one_grant_whatever_is_pinned_in_it() {
        let folder = Folder::new();
        let grants = behind_mounts(&folder.view(&[
            ("a", Effect::Access(Access::Write, Rank::User)),
            ("a/b/c", Effect::Access(Access::DenyWrite, Rank::User)),
        ]));
        let in_folder = |path: &&PathBuf| path.starts_with(&folder.root);
        let writable: Vec<_> = grants.writable.iter().filter(in_folder).collect();
        assert_eq!(writable, [&folder.root.join("a")]);
    }
}
