//! The files as the command will see them, once symlinks are followed and conflicts are settled.
//!
//! Making a view reads the file system and changes nothing. A view is the same for every back end.

mod aliases;
mod decide;
mod standing;
mod tree;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::standing::Standing;
pub(crate) use self::tree::RuleTree;
use crate::paths::entry_in;
use crate::{Error, PathRules, Sharing, wire};

/// The files as the command will see them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct View {
    pub(crate) root: Location,
    /// The machine's Unix sockets that the command may connect to.
    #[serde(with = "wire::Paths")]
    pub(crate) sockets: Vec<PathBuf>,
    #[serde(with = "wire::Paths")]
    exposed: Vec<PathBuf>,
    /// Where the view is more closed than the rules asked for, and why.
    pub(crate) notices: Vec<String>,
}

/// A path that some rule names, or that lies on the way to one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Location {
    pub(crate) shown: Shown,
    /// What the machine has at this path.
    pub(crate) found: Found,
    /// Something protected lies at or under this path, so it must not be renamed or replaced.
    pub(crate) pinned: bool,
    pub(crate) children: BTreeMap<OsString, Location>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Found {
    #[default]
    Nothing,
    Folder,
    Symlink,
    /// A regular file, a socket, a device or a FIFO.
    File,
}

/// What the command finds at a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Shown {
    /// Whatever its folder shows there, which may be nothing.
    #[default]
    Inherited,
    /// The machine's own file or folder.
    Machine {
        writable: bool,
    },
    /// Nothing of what the machine has there, now or later.
    Hidden,
    /// A file's content without its secrets.
    Redacted(Vec<u8>),
    /// A writable folder whose writes go to a layer. If `warm`, it starts with the machine's content.
    Cache {
        warm: bool,
    },
    /// Another of the machine's folders, writable.
    StandIn(#[serde(with = "wire::OnePath")] PathBuf),
    /// An empty writable folder.
    Private(Sharing),
    Fixture(Fixture),
}

/// Something that the sandbox provides itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Fixture {
    /// A read-only folder that holds only other fixtures.
    Folder,
    /// A read-only file.
    File(Vec<u8>),
    Symlink(#[serde(with = "wire::OnePath")] PathBuf),
    /// The machine's device at the path given.
    Device(#[serde(with = "wire::OnePath")] PathBuf),
    /// The sandbox's own pseudo-terminals.
    Terminals,
    /// A `/proc` of the sandbox's own processes.
    Proc,
}

impl View {
    pub(crate) fn new(rules: PathRules) -> Result<Self, Error> {
        let mut tree = RuleTree::default();
        for (path, effect) in rules.into_vec() {
            tree.add(&path, effect);
        }
        tree.into_view()
    }

    /// The protected paths that lie in folders which the command can write.
    ///
    /// A path that does not exist cannot be mounted over, and a mount is lost when its file is
    /// replaced from outside. After the run, check these paths for both.
    pub fn exposed(&self) -> &[PathBuf] {
        &self.exposed
    }

    /// The paths whose contents the command is kept from, in whole or in part.
    pub fn hidden(&self) -> Vec<PathBuf> {
        let mut hidden = Vec::new();
        let mut waiting = vec![(PathBuf::from("/"), &self.root)];
        while let Some((path, location)) = waiting.pop() {
            for (name, child) in &location.children {
                waiting.push((path.join(name), child));
            }
            if matches!(location.shown, Shown::Hidden | Shown::Redacted(_)) {
                hidden.push(path);
            }
        }
        hidden
    }

    /// Whether the command can change the machine's own folder at `path`, which must be resolved.
    pub fn is_writable(&self, path: &Path) -> bool {
        let mut writable = self.root_is_writable();
        for location in self.locations_to(path) {
            writable = match location.shown {
                Shown::Inherited => writable,
                // The command could still create what is not there yet.
                Shown::Hidden if location.found == Found::Nothing => writable,
                Shown::Machine { writable } => writable,
                _ => false,
            };
        }
        writable
    }

    /// The location that decides what is shown at `path`, and its own path.
    pub(crate) fn closest(&self, path: &Path) -> (PathBuf, &Location) {
        let mut closest = (PathBuf::from("/"), &self.root);
        let mut so_far = PathBuf::from("/");
        for (name, location) in path.iter().skip(1).zip(self.locations_to(path)) {
            so_far.push(name);
            // A folder that is absent inherits nothing, and may be on the way to a cache.
            let is_in_machines_folder = matches!(closest.1.shown, Shown::Machine { .. });
            if location.shown != Shown::Inherited || (is_in_machines_folder && so_far == path) {
                closest = (so_far.clone(), location);
            }
        }
        closest
    }

    /// Each location that shows something other than its folder does. A folder comes before what is
    /// in it.
    pub(crate) fn differences(&self) -> Vec<(PathBuf, &Location)> {
        let around = Shown::Machine {
            writable: self.root_is_writable(),
        };
        let mut found = Vec::new();
        self.root
            .find_differences(Path::new("/"), &around, &mut found);
        found
    }

    pub(crate) fn root_is_writable(&self) -> bool {
        self.root.shown == Shown::Machine { writable: true }
    }

    /// The locations on the way to `path`, without the root, as far as rules name any.
    fn locations_to<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a Location> {
        path.iter().skip(1).scan(&self.root, |location, name| {
            *location = location.children.get(name)?;
            Some(*location)
        })
    }
}

impl Location {
    /// This location is at `path`, and `around` is what is shown there.
    fn find_differences<'a>(
        &'a self,
        path: &Path,
        around: &Shown,
        found: &mut Vec<(PathBuf, &'a Self)>,
    ) {
        for (name, child) in &self.children {
            let path = entry_in(path, name);
            let differs = match child.shown {
                Shown::Inherited => false,
                Shown::Machine { .. } => child.shown != *around,
                _ => true,
            };
            if differs {
                found.push((path.clone(), child));
                child.find_differences(&path, &child.shown, found);
            } else {
                child.find_differences(&path, around, found);
            }
        }
    }
}
