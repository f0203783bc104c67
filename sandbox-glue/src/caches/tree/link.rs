//! Copies a layer that overlays are using. The copy's files are hard links.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, Stat};

use super::walk::{Next, Visitor, walk};
use super::{Cursor, Need, Pace, is_folder, marks};

/// Nothing may be at `copy`.
pub(crate) fn copy_by_links(original: &Path, copy: &Path, pace: &mut Pace) -> io::Result<()> {
    fs::mkdir(copy, Mode::RWXU)?;
    let mut copying = Copying {
        original: Cursor::open(original, Need::Read)?,
        copy: Cursor::open(copy, Need::Change)?,
    };
    walk(&mut copying, pace)
}

struct Copying {
    original: Cursor,
    copy: Cursor,
}

impl Visitor for Copying {
    fn cursor(&self) -> &Cursor {
        &self.original
    }

    fn visit(&mut self, name: &OsStr, found: &Stat, _: &mut Pace) -> io::Result<Next> {
        // The kernel makes whiteouts as links to one file, which may have all the links it can take.
        if marks::is_whiteout(found) {
            fs::mknodat(
                &self.copy,
                name,
                FileType::CharacterDevice,
                Mode::empty(),
                0,
            )?;
            return Ok(Next::Beside);
        }
        if !is_folder(found) {
            fs::linkat(&self.original, name, &self.copy, name, AtFlags::empty())?;
            return Ok(Next::Beside);
        }
        fs::mkdirat(&self.copy, name, Mode::RWXU)?;
        self.original.enter(name)?;
        self.copy.enter(name)?;
        if marks::is_opaque(&self.original)? {
            marks::make_opaque(&self.copy)?;
        }
        marks::copy_attributes(&self.original, &self.copy)?;
        Ok(Next::Inside)
    }

    fn leave(&mut self) -> io::Result<()> {
        self.copy.copy_mode_and_time_of(&self.original)?;
        self.copy.leave()?;
        self.original.leave().map(drop)
    }
}
