//! Lowers a view to what Landlock is to grant.
//!
//! Landlock is the second layer behind the mounts. It closes what a read-only mount leaves open,
//! which is the machine's Unix sockets and FIFOs. It also keeps a secret hidden if the secret
//! appears during the run, or is replaced from outside, which detaches the mount that masks it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::secrets::Secrets;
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
    pub(crate) secrets: Secrets,
    /// Paths under a closed secret that the command may read after all.
    #[serde(with = "wire::Paths")]
    pub(crate) reopened: Vec<PathBuf>,
}

/// The grants for a sandbox whose mounts already show `view`.
pub(super) fn behind_mounts(view: &View) -> Grants {
    let mut grants = Grants::starting_from(view);
    for (path, location) in view.differences() {
        match location.shown {
            Shown::Hidden if location.found == Found::Nothing => grants.secrets.close(&path),
            Shown::Hidden | Shown::Redacted(_) => grants.secrets.mask(&path),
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
        let secret = folder.root.join("a/b");
        assert!(grants.secrets.at(&secret).is_some());
        assert!(!grants.secrets.closes(&secret));
    }

    #[test]
    fn a_secret_that_does_not_exist_yet_is_closed() {
        let folder = Folder::new();
        let grants = behind_mounts(&folder.view(&[("a/later", HIDE)]));
        assert!(grants.secrets.closes(&folder.root.join("a/later")));
        assert!(!grants.secrets.closes(&folder.root.join("a")));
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
