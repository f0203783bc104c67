//! The file that the audit log is appended to.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::files::{FileIdentity, Stamp};

pub(super) struct LogFile {
    path: PathBuf,
    file: File,
    /// The file ends in half a line, which the next write must end.
    is_torn: bool,
}

pub(super) struct WriteFailure<'a> {
    pub(super) error: io::Error,
    pub(super) unwritten: &'a [u8],
}

impl LogFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = open_to_append(path, OFlags::empty())?;
        let path = if file.metadata()?.is_file() {
            path.canonicalize()?
        } else {
            path.to_owned()
        };
        Ok(Self {
            path,
            file,
            is_torn: false,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// If the file has been renamed, goes on in a new one under the old name.
    pub(super) fn follow_rotation(&mut self) {
        let Ok(current) = self.file.metadata() else {
            return;
        };
        if !current.is_file() || Stamp::of(&self.path).identity == Some(FileIdentity::of(&current))
        {
            return;
        }
        // A symlink or a FIFO in the file's place could be the confined command's doing.
        if let Ok(new) = open_to_append(&self.path, OFlags::NOFOLLOW | OFlags::NONBLOCK)
            && new.metadata().is_ok_and(|metadata| metadata.is_file())
        {
            self.file = new;
        }
    }

    pub(super) fn append<'a>(&mut self, lines: &'a [u8]) -> Result<(), WriteFailure<'a>> {
        let mut unwritten = lines;
        if self.is_torn {
            self.write_some(b"\n")
                .map_err(|error| WriteFailure { error, unwritten })?;
        }
        while !unwritten.is_empty() {
            let count = self
                .write_some(unwritten)
                .map_err(|error| WriteFailure { error, unwritten })?;
            unwritten = &unwritten[count..];
        }
        Ok(())
    }

    fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        let last = bytes[..count].last().ok_or(io::ErrorKind::WriteZero)?;
        self.is_torn = *last != b'\n';
        Ok(count)
    }
}

fn open_to_append(path: &Path, flags: OFlags) -> io::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(flags.bits().cast_signed())
        .open(path)
}
