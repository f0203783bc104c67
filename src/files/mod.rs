//! Reads files whose size outgate does not control, notices when they change, and replaces them.

mod cache;

use std::borrow::Cow;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use rustix::fs::OFlags;

pub(crate) use self::cache::{Content, FileCache, Moment, Stamps, is_absent};

/// What changes when a file does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp {
    pub(crate) identity: Option<FileIdentity>,
    pub(crate) size: u64,
    changed: (i64, i64),
    /// Why the file cannot be looked at, although it may be there.
    failure: Option<ErrorKind>,
}

/// Tells one file from another, whatever their names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileIdentity {
    device: u64,
    inode: u64,
}

impl Stamp {
    pub(crate) const ABSENT: Self = Self {
        identity: None,
        size: 0,
        changed: (0, 0),
        failure: None,
    };

    pub(crate) fn of(path: &Path) -> Self {
        match path.metadata() {
            Ok(metadata) => Self::from(&metadata),
            Err(error) if means_absent(&error) => Self::ABSENT,
            Err(error) => Self {
                failure: Some(error.kind()),
                ..Self::ABSENT
            },
        }
    }
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        Self {
            identity: Some(FileIdentity::of(metadata)),
            size: metadata.size(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
            failure: None,
        }
    }
}

impl FileIdentity {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }
}

/// Whether `error` says that nothing is at a path. Any other error leaves that open.
pub(crate) fn means_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Opens a file for reading. If it is a FIFO, this does not wait for a writer.
pub(crate) fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed())
        .open(path)
}

/// Text as UTF-8, or as its byte order mark says. A byte that fits neither becomes U+FFFD.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let (text, _encoding, _has_errors) = encoding_rs::UTF_8.decode(bytes);
    text
}

/// Reads a UTF-8 file of at most `limit` bytes.
pub(crate) fn read_text(path: &Path, limit: u64) -> Result<String> {
    into_text(path, read_bytes(path, limit)?)
}

/// `bytes` are what the UTF-8 file at `path` holds.
pub(crate) fn into_text(path: &Path, bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes)
        .with_context(|| format!("cannot read {}: it is not UTF-8", path.display()))
}

/// Reads a file of at most `limit` bytes.
pub(crate) fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let failed = || format!("cannot read {}", path.display());
    let file = File::open(path).with_context(failed)?;
    read_within(&file, limit).with_context(failed)
}

/// The same for a path at which somebody else could have put a pipe or a device.
pub(crate) fn read_regular(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = || {
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        read_within(&open_without_waiting(path)?, limit)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Reads an open file of at most `limit` bytes.
pub(crate) fn read_within(file: &File, limit: u64) -> Result<Vec<u8>> {
    let too_large = || format!("it is larger than the limit of {} MiB", limit >> 20);
    let length = file.metadata()?.len();
    ensure!(length <= limit, too_large());
    // A pipe or a device has no length, so the reading is limited too.
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, too_large());
    Ok(bytes)
}

/// Puts a new file at `path`. A reader finds either the old one or all of the new one.
pub(crate) fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    file.as_file()
        .set_permissions(PermissionsExt::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// SHA-256, in hex.
pub(crate) fn digest(bytes: &[u8]) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
