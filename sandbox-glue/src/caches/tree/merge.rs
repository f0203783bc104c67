//! Moves one layer's entries into the layer beneath it.
//!
//! After every step, an overlay of the two shows what it showed before. So a merge that is cut short
//! loses nothing: an older entry is removed only while a newer one hides it. Whole folders are
//! moved where they can be, and no file is read.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use super::cursor::{allows, is_same_file, mode_of};
use super::walk::{Next, Visitor, walk};
use super::{Cursor, Need, Pace, is_folder, marks, remove_entry};

/// What an overlay has under the lower of the two layers.
pub(crate) enum Beneath {
    /// There may be anything, so every whiteout has to stay.
    Anything,
    /// There are only these folders, which need not exist. A plain layer has none.
    Only(Vec<PathBuf>),
}

/// Merges `upper` into `lower`, and removes it. Neither may be part of a mounted overlay.
pub(crate) fn merge(
    upper: &Path,
    lower: &Path,
    beneath: &Beneath,
    pace: &mut Pace,
) -> io::Result<()> {
    match std::fs::create_dir(lower) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let mut merging = Merging {
        upper: Cursor::open(upper, Need::Change)?,
        lower: Cursor::open(lower, Need::Change)?,
        beneath,
    };
    walk(&mut merging, pace)?;
    Ok(fs::rmdir(upper)?)
}

struct Merging<'a> {
    upper: Cursor,
    lower: Cursor,
    beneath: &'a Beneath,
}

impl Visitor for Merging<'_> {
    fn cursor(&self) -> &Cursor {
        &self.upper
    }

    fn visit(&mut self, name: &OsStr, found: &Stat, pace: &mut Pace) -> io::Result<Next> {
        let older = self.lower.look(name)?;
        if !is_folder(found) {
            self.move_file(name, found, older, pace)?;
            return Ok(Next::Beside);
        }
        if let Some(older) = older {
            self.upper.enter(name)?;
            if !is_folder(&older) {
                // The older entry has kept what is beneath it from showing through.
                marks::make_opaque(&self.upper)?;
            } else if !marks::is_opaque(&self.upper)? {
                self.lower.enter(name)?;
                marks::copy_attributes(&self.upper, &self.lower)?;
                return Ok(Next::Inside);
            }
            self.upper.leave()?;
            remove_entry(&mut self.lower, name, pace)?;
        }
        self.move_folder(name, found)?;
        Ok(Next::Beside)
    }

    fn leave(&mut self) -> io::Result<()> {
        self.lower.copy_mode_and_time_of(&self.upper)?;
        self.lower.leave()?;
        let name = self.upper.leave()?;
        Ok(fs::unlinkat(&self.upper, name, AtFlags::REMOVEDIR)?)
    }
}

impl Merging<'_> {
    fn move_file(
        &mut self,
        name: &OsStr,
        found: &Stat,
        older: Option<Stat>,
        pace: &mut Pace,
    ) -> io::Result<()> {
        if marks::is_whiteout(found) {
            if self.is_absent_beneath(name) {
                remove_entry(&mut self.lower, name, pace)?;
                return Ok(fs::unlinkat(&self.upper, name, AtFlags::empty())?);
            }
            marks::expect_whiteouts(&self.lower)?;
        }
        // Renaming a file over another name of itself does nothing.
        if older.is_some_and(|older| is_folder(&older) || is_same_file(&older, found)) {
            remove_entry(&mut self.lower, name, pace)?;
        }
        Ok(fs::renameat(&self.upper, name, &self.lower, name)?)
    }

    fn move_folder(&mut self, name: &OsStr, found: &Stat) -> io::Result<()> {
        if allows(found, Need::Change) {
            return Ok(fs::renameat(&self.upper, name, &self.lower, name)?);
        }
        // A folder must be writable in order to get another parent.
        self.upper.enter(name)?;
        let opened = rustix::io::fcntl_dupfd_cloexec(&self.upper, 0)?;
        self.upper.leave()?;
        fs::fchmod(&opened, mode_of(found) | Mode::RWXU)?;
        let moved = fs::renameat(&self.upper, name, &self.lower, name);
        fs::fchmod(&opened, mode_of(found))?;
        Ok(moved?)
    }

    fn is_absent_beneath(&self, name: &OsStr) -> bool {
        let Beneath::Only(folders) = self.beneath else {
            return false;
        };
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        folders.iter().all(|folder| {
            let path = folder.join(self.upper.path()).join(name);
            let opened = fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
            matches!(opened, Err(Errno::NOENT | Errno::NOTDIR))
        })
    }
}
