//! A position in a tree. It holds one descriptor, however deep it is.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, Stat, Timespec, Timestamps,
};
use rustix::io::Errno;

use crate::descriptors::path_to;

const FOLDER: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// What a job does to the folders that it enters. Their modes allow it until it leaves them.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    Read,
    Change,
}

pub(crate) struct Cursor {
    folder: OwnedFd,
    need: Need,
    /// The present folder, as it was found.
    found: Stat,
    /// The same for the folders above it, the root first.
    above: Vec<Stat>,
    /// The way from the root.
    path: PathBuf,
}

impl Need {
    fn rights(self) -> Mode {
        match self {
            Self::Read => Mode::RUSR | Mode::XUSR,
            Self::Change => Mode::RWXU,
        }
    }
}

impl Cursor {
    /// The way to `root` must be out of every command's reach.
    pub(crate) fn open(root: &Path, need: Need) -> io::Result<Self> {
        let (folder, found) = open_up(need, |flags| fs::openat(CWD, root, flags, Mode::empty()))?;
        Ok(Self {
            folder,
            need,
            found,
            above: Vec::new(),
            path: PathBuf::new(),
        })
    }

    pub(crate) fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        let (folder, found) = open_up(self.need, |flags| {
            let same_mount = ResolveFlags::NO_XDEV;
            fs::openat2(&self.folder, name, flags, Mode::empty(), same_mount)
        })?;
        self.above.push(self.found);
        self.folder = folder;
        self.found = found;
        self.path.push(name);
        Ok(())
    }

    /// Goes up one folder, and gives the name of the one that it left.
    pub(crate) fn leave(&mut self) -> io::Result<OsString> {
        let expected = *self.above.last().ok_or(io::ErrorKind::InvalidInput)?;
        let parent = fs::openat(&self.folder, "..", FOLDER, Mode::empty())?;
        if !is_same_file(&fs::fstat(&parent)?, &expected) {
            return Err(io::Error::other("a folder was moved meanwhile"));
        }
        self.restore_mode()?;
        let name = self.path.file_name().unwrap_or_default().to_owned();
        self.above.pop();
        self.folder = parent;
        self.found = expected;
        self.path.pop();
        Ok(name)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(&self.folder)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    pub(crate) fn look(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        match fs::statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(found) => Ok(Some(found)),
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Gives the present folder the mode and the time with which `other` found its own.
    pub(super) fn copy_mode_and_time_of(&mut self, other: &Self) -> io::Result<()> {
        let model = &other.found;
        if self.found.st_mode != model.st_mode {
            fs::fchmod(&self.folder, mode_of(model) | self.need.rights())?;
            self.found.st_mode = model.st_mode;
        }
        let time = Timespec {
            tv_sec: model.st_mtime as _,
            tv_nsec: model.st_mtime_nsec as _,
        };
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        Ok(fs::futimens(&self.folder, &times)?)
    }

    fn restore_mode(&self) -> io::Result<()> {
        if !allows(&self.found, self.need) {
            fs::fchmod(&self.folder, mode_of(&self.found))?;
        }
        Ok(())
    }
}

impl AsFd for Cursor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

/// A job that stops early still leaves the modes as they were.
impl Drop for Cursor {
    fn drop(&mut self) {
        while self.leave().is_ok() {}
        let _ = self.restore_mode();
    }
}

/// Opens a folder, and widens its mode if that lacks what the job needs. Gives it as it was found.
fn open_up(
    need: Need,
    open: impl Fn(OFlags) -> rustix::io::Result<OwnedFd>,
) -> io::Result<(OwnedFd, Stat)> {
    match open(FOLDER) {
        Ok(folder) => {
            let found = fs::fstat(&folder)?;
            if !allows(&found, need) {
                fs::fchmod(&folder, mode_of(&found) | need.rights())?;
            }
            Ok((folder, found))
        }
        Err(Errno::ACCESS) => {
            // A mode cannot be changed by name without following a link, so the folder is pinned.
            let pinned = open(FOLDER | OFlags::PATH)?;
            let found = fs::fstat(&pinned)?;
            fs::chmod(path_to(&pinned), mode_of(&found) | need.rights())?;
            Ok((fs::openat(&pinned, ".", FOLDER, Mode::empty())?, found))
        }
        Err(error) => Err(error.into()),
    }
}

pub(super) fn allows(folder: &Stat, need: Need) -> bool {
    mode_of(folder).contains(need.rights())
}

pub(super) fn mode_of(found: &Stat) -> Mode {
    Mode::from_raw_mode(found.st_mode)
}

pub(crate) fn is_folder(found: &Stat) -> bool {
    FileType::from_raw_mode(found.st_mode).is_dir()
}

pub(super) fn is_same_file(one: &Stat, other: &Stat) -> bool {
    one.st_dev == other.st_dev && one.st_ino == other.st_ino
}
