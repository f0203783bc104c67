//! Tells what a view lets the command do with one path. Nothing is enforced by these answers.

use std::path::{Path, PathBuf};

use super::{Fixture, Found, Location, Shown, View};
use crate::{Level, Purpose};

/// What the command finds at a path and under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing<'a> {
    /// The machine's own file, which it can change.
    Writable,
    /// The machine's own file, which it cannot change.
    ReadOnly,
    /// Nothing of what the machine has there.
    Hidden,
    /// This content, in place of a file that may hold secrets.
    Redacted(&'a [u8]),
    /// A cache or a stand-in, whose writes go to another folder.
    Cache,
    /// A writable folder that has none of the machine's entries.
    Private,
    /// A device that it can use, or `/proc`.
    Usable,
    /// The folder of devices, which has only some of the machine's.
    Devices,
    /// The folder of pseudo-terminals.
    Terminals,
    /// A read-only file or link that the sandbox provides.
    Provided,
}

impl View {
    /// What the command finds at the resolved `path`, and the highest folder from which that holds.
    pub fn standing(&self, path: &Path) -> (Standing<'_>, PathBuf) {
        let mut standing = self.root.standing().unwrap_or(Standing::ReadOnly);
        let mut start = PathBuf::from("/");
        let mut so_far = start.clone();
        for (name, location) in path.iter().skip(1).zip(self.locations_to(path)) {
            so_far.push(name);
            if let Some(own) = location.standing()
                && own != standing
            {
                standing = own;
                start.clone_from(&so_far);
            }
        }
        (standing, start)
    }

    /// Whether the command can use what the machine has at the resolved `path`, or a cache's copy.
    ///
    /// A change that is put back at the end counts as refused.
    pub fn allows(&self, purpose: Purpose, path: &Path, level: Level) -> bool {
        let has_mounts = level != Level::Landlock;
        let can_write = |path: &Path| match self.standing(path).0 {
            Standing::Writable | Standing::Usable => true,
            Standing::Cache | Standing::Terminals => has_mounts,
            _ => false,
        };
        let folder = path.parent().unwrap_or(path);
        match purpose {
            Purpose::Connect => self.sockets.iter().any(|socket| socket == path),
            Purpose::Look | Purpose::Read => match self.standing(path).0 {
                Standing::Hidden | Standing::Redacted(_) => false,
                Standing::Private | Standing::Devices => false,
                Standing::Terminals => has_mounts,
                _ => true,
            },
            Purpose::Create => can_write(folder),
            Purpose::Remove | Purpose::Replace => {
                let is_mount_point = has_mounts && self.is_pinned(path);
                can_write(folder) && can_write(path) && !is_mount_point
            }
            Purpose::AskToWrite
            | Purpose::Modify
            | Purpose::ModifyOrCreate
            | Purpose::ChangeAttributes => can_write(path),
        }
    }

    fn is_pinned(&self, path: &Path) -> bool {
        let depth = path.iter().count().saturating_sub(2);
        let location = self.locations_to(path).nth(depth);
        location.is_some_and(|location| location.pinned)
    }
}

impl Location {
    /// Gives `None` if the folder above decides.
    fn standing(&self) -> Option<Standing<'_>> {
        Some(match &self.shown {
            Shown::Inherited => return None,
            // The command can create what is not there yet, if the folder allows that.
            Shown::Hidden if self.found == Found::Nothing => return None,
            Shown::Hidden => Standing::Hidden,
            Shown::Machine { writable: true } => Standing::Writable,
            Shown::Machine { writable: false } => Standing::ReadOnly,
            Shown::Redacted(content) => Standing::Redacted(content),
            Shown::Cache { .. } | Shown::StandIn(_) => Standing::Cache,
            Shown::Private(_) => Standing::Private,
            Shown::Fixture(Fixture::Device(_) | Fixture::Proc) => Standing::Usable,
            Shown::Fixture(Fixture::Folder) => Standing::Devices,
            Shown::Fixture(Fixture::Terminals) => Standing::Terminals,
            Shown::Fixture(Fixture::File(_) | Fixture::Symlink(_)) => Standing::Provided,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lower::fixture::Folder;
    use crate::{Access, Effect, Rank};

    const WRITE: Effect = Effect::Access(Access::Write, Rank::User);
    const PROTECT: Effect = Effect::Access(Access::DenyWrite, Rank::User);
    const HIDE: Effect = Effect::Access(Access::DenyRead, Rank::User);

    #[test]
    fn a_path_stands_as_the_closest_folder_that_differs() {
        let folder = Folder::new();
        let view = folder.view(&[("a", WRITE), ("a/b/c", HIDE)]);
        let standing = |path| view.standing(&folder.root.join(path));
        assert_eq!(standing("x"), (Standing::ReadOnly, "/".into()));
        assert_eq!(
            standing("a/b/x"),
            (Standing::Writable, folder.root.join("a"))
        );
        assert_eq!(
            standing("a/b/c/x/y"),
            (Standing::Hidden, folder.root.join("a/b/c"))
        );
    }

    #[test]
    fn a_folder_that_holds_a_protected_path_cannot_be_moved_where_there_are_mounts() {
        let folder = Folder::new();
        let view = folder.view(&[("a", WRITE), ("a/b/c", PROTECT)]);
        let can_remove = |path, level| view.allows(Purpose::Remove, &folder.root.join(path), level);
        assert!(can_remove("a/b/other", Level::Full));
        assert!(!can_remove("a/b", Level::Full));
        assert!(can_remove("a/b", Level::Landlock));
        assert!(!can_remove("a/b/c", Level::Landlock));
    }
}
