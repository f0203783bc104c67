//! The marks by which a rootless overlay records what was removed.
//!
//! A file system without extended attributes has whiteouts, and none of the other marks.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{self, FileType, Stat, XattrFlags};
use rustix::io::Errno;

/// Nothing beneath a folder with this mark shows through it.
const OPAQUE: &str = "user.overlay.opaque";
/// Without this mark, a folder that only one layer has would list its whiteouts as entries.
const ORIGIN: &str = "user.overlay.origin";
/// The kernel's limit on a value, and on a list of names.
const MAX_ATTRIBUTE: usize = 64 << 10;

/// A whiteout stands where a file or folder was removed, and hides what is beneath it.
pub(super) fn is_whiteout(found: &Stat) -> bool {
    FileType::from_raw_mode(found.st_mode).is_char_device() && found.st_rdev == 0
}

pub(super) fn is_opaque(folder: impl AsFd) -> io::Result<bool> {
    let mut value = [0];
    match fs::fgetxattr(folder, OPAQUE, &mut value[..]) {
        Ok(_) => Ok(value == *b"y"),
        Err(Errno::NODATA | Errno::NOTSUP | Errno::RANGE) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn make_opaque(folder: impl AsFd) -> io::Result<()> {
    match fs::fsetxattr(folder, OPAQUE, b"y", XattrFlags::empty()) {
        Ok(()) | Err(Errno::NOTSUP) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn make_transparent(folder: impl AsFd) -> io::Result<()> {
    Ok(fs::fremovexattr(folder, OPAQUE)?)
}

pub(super) fn expect_whiteouts(folder: impl AsFd) -> io::Result<()> {
    match fs::fsetxattr(folder, ORIGIN, b"", XattrFlags::CREATE) {
        Ok(()) | Err(Errno::EXIST | Errno::NOTSUP) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Copies a folder's marks and the command's own attributes, apart from whether it is opaque.
pub(super) fn copy_attributes(from: impl AsFd, to: impl AsFd) -> io::Result<()> {
    let mut names = Vec::with_capacity(MAX_ATTRIBUTE);
    match fs::flistxattr(&from, rustix::buffer::spare_capacity(&mut names)) {
        Ok(_) | Err(Errno::NOTSUP) => {}
        Err(error) => return Err(error.into()),
    }
    for name in names.split(|byte| *byte == 0) {
        if !name.starts_with(b"user.") || name == OPAQUE.as_bytes() {
            continue;
        }
        let mut value = Vec::with_capacity(MAX_ATTRIBUTE);
        fs::fgetxattr(&from, name, rustix::buffer::spare_capacity(&mut value))?;
        match fs::fsetxattr(&to, name, &value, XattrFlags::empty()) {
            // The two folders' attributes may not fit in one, which must not stop every merge.
            Ok(()) | Err(Errno::NOSPC) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
