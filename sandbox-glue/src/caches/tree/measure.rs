//! Finds how much of the disk a tree takes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::path::Path;

use rustix::fs::Stat;
use rustix::io::Errno;

use super::walk::{Next, Visitor, walk};
use super::{Cursor, Need, Pace, is_folder};

/// The unit of `st_blocks`.
const BLOCK: u64 = 512;
/// An empty file takes an inode and a name, so a great many of them must reach a cap too.
const LEAST_SIZE: u64 = 256;
/// Beyond this many, a file with several names counts once for each.
const MAX_REMEMBERED: usize = 1 << 21;

/// The bytes under `root`.
pub(crate) fn measure(root: &Path, pace: &mut Pace) -> io::Result<u64> {
    let mut measuring = Measuring {
        cursor: Cursor::open(root, Need::Read)?,
        bytes: 0,
        linked: HashSet::new(),
    };
    walk(&mut measuring, pace)?;
    Ok(measuring.bytes)
}

struct Measuring {
    cursor: Cursor,
    bytes: u64,
    /// The inodes with several names that have been counted.
    linked: HashSet<u64>,
}

impl Visitor for Measuring {
    fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    fn visit(&mut self, name: &OsStr, found: &Stat, _: &mut Pace) -> io::Result<Next> {
        let mut size = found.st_blocks as u64 * BLOCK;
        if !is_folder(found) && found.st_nlink > 1 {
            if self.linked.contains(&found.st_ino) {
                size = 0;
            } else if self.linked.len() < MAX_REMEMBERED {
                self.linked.insert(found.st_ino);
            }
        }
        self.bytes = self.bytes.saturating_add(size.max(LEAST_SIZE));
        if !is_folder(found) {
            return Ok(Next::Beside);
        }
        match self.cursor.enter(name) {
            Ok(()) => Ok(Next::Inside),
            Err(error) if has_gone(&error) => Ok(Next::Beside),
            Err(error) => Err(error),
        }
    }

    fn leave(&mut self) -> io::Result<()> {
        self.cursor.leave().map(drop)
    }
}

/// A running command can remove or replace a folder at any time.
fn has_gone(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
    )
}
