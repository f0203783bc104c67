//! Folders that are held open, so that no link can lead the keeper out of them.
//!
//! The keeper is not confined, and another run's command can swap any folder for a link meanwhile.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::descriptors::path_to;

const OWNERS_RIGHTS: u32 = 0o700;
const AS_A_FOLDER: OFlags = OFlags::PATH
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

pub(super) struct Folder {
    opened: File,
    /// Where it was when it was opened.
    path: PathBuf,
}

/// A name in a held folder. Nothing need be there.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) folder: &'a Folder,
    pub(super) name: &'a OsStr,
}

impl Folder {
    /// Gives `None` if there is no folder at `path`. A link on the way is an error.
    pub(super) fn at(path: &Path) -> io::Result<Option<Self>> {
        let flags = AS_A_FOLDER.difference(OFlags::NOFOLLOW);
        match rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Ok(opened) => Ok(Some(Self {
                opened: opened.into(),
                path: path.to_owned(),
            })),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    pub(super) fn entry<'a>(&'a self, name: &'a OsStr) -> Entry<'a> {
        Entry { folder: self, name }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn names(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
        let entries = self.held_path().read_dir()?;
        Ok(entries.map(|entry| Ok(entry?.file_name())))
    }

    pub(super) fn set_mode(&self, mode: u32) -> io::Result<()> {
        fs::set_permissions(self.held_path(), Permissions::from_mode(mode))
    }

    /// Gives the user all rights to it, if it is theirs.
    pub(super) fn open_up(&self) -> io::Result<()> {
        let found = self.opened.metadata()?;
        let is_the_users = found.uid() == rustix::process::geteuid().as_raw();
        if is_the_users && found.mode() & OWNERS_RIGHTS != OWNERS_RIGHTS {
            self.set_mode(found.mode() | OWNERS_RIGHTS)?;
        }
        Ok(())
    }

    fn held_path(&self) -> PathBuf {
        path_to(&self.opened)
    }
}

impl Entry<'_> {
    /// The path by which the user knows it.
    pub(super) fn path(self) -> PathBuf {
        self.folder.path.join(self.name)
    }

    /// The path to use in calls. Only its last step can be a link, which a call must not follow.
    pub(super) fn held_path(self) -> PathBuf {
        self.folder.held_path().join(self.name)
    }

    pub(super) fn look(self) -> io::Result<Option<Metadata>> {
        look(&self.held_path())
    }

    pub(super) fn open_folder(self) -> io::Result<Folder> {
        let opened =
            rustix::fs::openat(&self.folder.opened, self.name, AS_A_FOLDER, Mode::empty())?;
        Ok(Folder {
            opened: opened.into(),
            path: self.path(),
        })
    }

    pub(super) fn make_folder(self) -> io::Result<Folder> {
        fs::create_dir(self.held_path())?;
        let folder = self.open_folder()?;
        // The command can give the folder above a default ACL that takes the owner's rights away.
        folder.open_up()?;
        Ok(folder)
    }
}

/// Gives `None` if nothing is at `path`.
pub(super) fn look(path: &Path) -> io::Result<Option<Metadata>> {
    match path.symlink_metadata() {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) => match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Ok(None),
            _ => Err(error),
        },
    }
}

/// Gives the user all rights to a folder of theirs. Anything else at `path` is left alone.
pub(super) fn open_up(path: &Path) -> io::Result<()> {
    let folder = match rustix::fs::open(path, AS_A_FOLDER, Mode::empty()) {
        Err(Errno::NOTDIR) => return Ok(()),
        opened => Folder {
            opened: opened?.into(),
            path: path.to_owned(),
        },
    };
    folder.open_up()
}
