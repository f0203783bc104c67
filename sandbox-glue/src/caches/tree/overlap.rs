//! Keeps a run's new folders from hiding what an overlapping run wrote.
//!
//! The kernel makes a folder opaque when it is renamed into place, and some kernels do so for every
//! new folder. That is harmless until another run's layer comes to lie beneath it.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use super::walk::{Next, Visitor, walk};
use super::{Cursor, Need, Pace, is_folder, marks};

/// Leaves a folder of `upper` opaque only if it replaced something in `seen`, whose top comes first.
pub(crate) fn hide_only_what_was_seen(upper: &Path, seen: &[PathBuf]) -> io::Result<()> {
    let mut unhiding = Unhiding {
        upper: Cursor::open(upper, Need::Change)?,
        seen: Vec::new(),
    };
    for layer in seen {
        match fs::open(layer, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Ok(opened) => unhiding.seen.push(opened),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
            Err(error) => return Err(error.into()),
        }
    }
    walk(&mut unhiding, &mut Pace::unlimited())
}

struct Unhiding {
    upper: Cursor,
    seen: Vec<OwnedFd>,
}

impl Visitor for Unhiding {
    fn cursor(&self) -> &Cursor {
        &self.upper
    }

    fn visit(&mut self, name: &OsStr, found: &Stat, _: &mut Pace) -> io::Result<Next> {
        if !is_folder(found) {
            return Ok(Next::Beside);
        }
        self.upper.enter(name)?;
        if marks::is_opaque(&self.upper)? && !self.may_have_been_seen() {
            marks::make_transparent(&self.upper)?;
        }
        Ok(Next::Inside)
    }

    fn leave(&mut self) -> io::Result<()> {
        self.upper.leave().map(drop)
    }
}

impl Unhiding {
    fn may_have_been_seen(&self) -> bool {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        for layer in &self.seen {
            let path = self.upper.path();
            let opened = fs::openat2(layer, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
            match opened.and_then(fs::fstat) {
                Ok(found) => return !marks::is_whiteout(&found),
                Err(Errno::NOENT) => {}
                // What is on the way there hides the layers beneath.
                Err(Errno::NOTDIR | Errno::LOOP) => return false,
                Err(_) => return true,
            }
        }
        false
    }
}
