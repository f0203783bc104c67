//! Small questions about open files, which several modules ask.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;

use rustix::fs::FileType;

/// A path that leads to the very file that is `opened`, whatever has become of its name.
pub(crate) fn path_to(opened: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", opened.as_fd().as_raw_fd()).into()
}

pub(crate) fn is_folder(opened: impl AsFd) -> rustix::io::Result<bool> {
    let found = rustix::fs::fstat(opened)?;
    Ok(FileType::from_raw_mode(found.st_mode).is_dir())
}

pub(crate) fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ]
}
