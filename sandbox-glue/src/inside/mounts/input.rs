//! Makes a file that was redirected to standard input read-only, where Landlock does not.
//!
//! The inherited descriptor is on the machine's own mount, which may be writable. Through
//! `/proc/self/fd/0`, the command could open the file again for writing.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use rustix::fs::{Access, OFlags, StatVfsMountFlags};

use super::calls::{READ_ONLY, copy_restricted, open};
use crate::descriptors::path_to;

const LINK: &str = "/proc/self/fd/0";

pub(in crate::inside) struct ReopenedInput {
    inherited: File,
    reopened: File,
}

impl ReopenedInput {
    /// Gives `None` if standard input can stay as it is.
    pub(super) fn install() -> io::Result<Option<Self>> {
        let mut inherited = File::from(rustix::stdio::stdin().try_clone_to_owned()?);
        if !could_gain_writing(&inherited)? {
            return Ok(None);
        }
        let mut reopened = reopen(&inherited).map_err(|error| {
            io::Error::other(format!(
                "{error}; give it through a pipe, as with `cat FILE |`"
            ))
        })?;
        reopened.seek(SeekFrom::Start(inherited.stream_position()?))?;
        rustix::stdio::dup2_stdin(&reopened)?;
        Ok(Some(Self {
            inherited,
            reopened,
        }))
    }

    /// The next program to read the inherited descriptor goes on where the command stopped.
    pub(in crate::inside) fn pass_position_back(mut self) {
        if let Ok(position) = self.reopened.stream_position() {
            let _ = self.inherited.seek(SeekFrom::Start(position));
        }
    }
}

fn could_gain_writing(input: &File) -> io::Result<bool> {
    let metadata = input.metadata()?;
    let holds_data = metadata.is_file() || metadata.file_type().is_block_device();
    // A shell's here-document is a file that has been removed already.
    if !holds_data || metadata.nlink() == 0 {
        return Ok(false);
    }
    // An enclosing sandbox has done this already, and its mount has no path.
    let mount_flags = rustix::fs::fstatvfs(input)?.f_flag;
    if metadata.is_file() && mount_flags.contains(StatVfsMountFlags::RDONLY) {
        return Ok(false);
    }
    let is_read_only = rustix::fs::fcntl_getfl(input)? & OFlags::RWMODE == OFlags::RDONLY;
    let is_owned = metadata.uid() == rustix::process::geteuid().as_raw();
    Ok(is_read_only && (is_owned || rustix::fs::access(LINK, Access::WRITE_OK).is_ok()))
}

fn reopen(input: &File) -> io::Result<File> {
    let mount = copy_restricted(&open(&std::fs::read_link(LINK)?)?, READ_ONLY)?;
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let path = path_to(&mount);
    let reopened = File::from(rustix::fs::open(path, flags, rustix::fs::Mode::empty())?);
    let wanted = input.metadata()?;
    let found = reopened.metadata()?;
    if wanted.dev() != found.dev() || wanted.ino() != found.ino() {
        return Err(io::Error::other("another file has taken its path"));
    }
    Ok(reopened)
}
