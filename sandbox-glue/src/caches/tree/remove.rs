//! Removes trees.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Stat};
use rustix::io::Errno;

use super::walk::{Next, Visitor, walk};
use super::{Cursor, Need, Pace, is_folder};

/// Removes whatever is at `path`. The way there must be out of every command's reach.
pub(crate) fn remove(path: &Path, pace: &mut Pace) -> io::Result<()> {
    match fs::rmdir(path) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(Errno::NOTDIR) => Ok(fs::unlink(path)?),
        Err(_) => {
            walk(&mut Removal(&mut Cursor::open(path, Need::Change)?), pace)?;
            Ok(fs::rmdir(path)?)
        }
    }
}

/// Removes whatever has this name in the cursor's folder.
pub(crate) fn remove_entry(cursor: &mut Cursor, name: &OsStr, pace: &mut Pace) -> io::Result<()> {
    let Some(found) = cursor.look(name)? else {
        return Ok(());
    };
    let mut removal = Removal(cursor);
    if let Next::Inside = removal.visit(name, &found, pace)? {
        walk(&mut removal, pace)?;
        removal.leave()?;
    }
    Ok(())
}

struct Removal<'a>(&'a mut Cursor);

impl Visitor for Removal<'_> {
    fn cursor(&self) -> &Cursor {
        self.0
    }

    fn visit(&mut self, name: &OsStr, found: &Stat, _: &mut Pace) -> io::Result<Next> {
        if is_folder(found) {
            self.0.enter(name)?;
            return Ok(Next::Inside);
        }
        fs::unlinkat(&self.0, name, AtFlags::empty())?;
        Ok(Next::Beside)
    }

    fn leave(&mut self) -> io::Result<()> {
        let name = self.0.leave()?;
        Ok(fs::unlinkat(&self.0, name, AtFlags::REMOVEDIR)?)
    }
}

/// Removes each link under `root` that leads to its own place under `other`.
pub(crate) fn remove_links_into(root: &Path, other: &Path, pace: &mut Pace) -> io::Result<()> {
    let cursor = Cursor::open(root, Need::Change)?;
    walk(&mut LinkRemoval { cursor, other }, pace)
}

struct LinkRemoval<'a> {
    cursor: Cursor,
    other: &'a Path,
}

impl Visitor for LinkRemoval<'_> {
    fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    fn visit(&mut self, name: &OsStr, found: &Stat, _: &mut Pace) -> io::Result<Next> {
        if is_folder(found) {
            self.cursor.enter(name)?;
            return Ok(Next::Inside);
        }
        if FileType::from_raw_mode(found.st_mode).is_symlink() {
            let target = fs::readlinkat(&self.cursor, name, Vec::new())?;
            let own_place = self.other.join(self.cursor.path()).join(name);
            if target.as_bytes() == own_place.as_os_str().as_encoded_bytes() {
                fs::unlinkat(&self.cursor, name, AtFlags::empty())?;
            }
        }
        Ok(Next::Beside)
    }

    fn leave(&mut self) -> io::Result<()> {
        self.cursor.leave().map(drop)
    }
}
