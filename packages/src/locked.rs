//! The releases that lockfiles name.

use foldhash::HashMap;
use url::Url;

use crate::{Name, Release};

/// One entry of a lockfile that comes from a registry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LockedRelease {
    /// The package under its real name, whatever alias the project has for it.
    pub release: Release,
    /// Where the lockfile says its files are. These have no login and no fragment.
    pub files: Vec<Url>,
    /// The index that the lockfile says it came from. This has no login either.
    pub index: Option<Url>,
}

/// The entries of some lockfiles, ready for lookup.
#[derive(Debug, Default)]
pub struct Locked {
    entries: Vec<LockedRelease>,
    /// Positions in `entries`.
    by_name: HashMap<Name, Vec<usize>>,
}

impl Locked {
    /// Every entry.
    pub fn entries(&self) -> &[LockedRelease] {
        &self.entries
    }

    /// The entries for one package.
    pub fn of<'a>(&'a self, name: &Name) -> impl Iterator<Item = &'a LockedRelease> + use<'a> {
        let positions = self.by_name.get(name).into_iter().flatten();
        positions.map(|&position| &self.entries[position])
    }
}

impl FromIterator<LockedRelease> for Locked {
    fn from_iter<I: IntoIterator<Item = LockedRelease>>(entries: I) -> Self {
        let mut locked = Self::default();
        for entry in entries {
            let positions = locked.by_name.entry(entry.release.name.clone());
            positions.or_default().push(locked.entries.len());
            locked.entries.push(entry);
        }
        locked
    }
}
