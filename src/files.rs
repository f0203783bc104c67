//! Reading files whose size outgate does not control, and noticing when they change.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};

/// What changes when a file does. A file that is not there has the default stamp.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Stamp {
    pub(crate) identity: Option<FileIdentity>,
    pub(crate) size: u64,
    changed: (i64, i64),
}

/// Tells one file from another, whatever their names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileIdentity {
    device: u64,
    inode: u64,
}

impl Stamp {
    pub(crate) fn of(path: &Path) -> Self {
        let Ok(metadata) = path.metadata() else {
            return Self::default();
        };
        Self {
            identity: Some(FileIdentity::of(&metadata)),
            size: metadata.size(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl FileIdentity {
    pub(crate) fn of(metadata: &std::fs::Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }
}

/// Reads a UTF-8 file of at most `limit` bytes.
pub(crate) fn read_text(path: &Path, limit: u64) -> Result<String> {
    String::from_utf8(read_bytes(path, limit)?)
        .with_context(|| format!("cannot read {}: it is not UTF-8", path.display()))
}

/// Reads a file of at most `limit` bytes.
pub(crate) fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    read_within(path, limit).with_context(|| format!("cannot read {}", path.display()))
}

fn read_within(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let too_large = || format!("it is larger than the limit of {} MiB", limit >> 20);
    let file = File::open(path)?;
    ensure!(file.metadata()?.len() <= limit, too_large());
    // A pipe or a device has no length, so the reading is limited too.
    let mut bytes = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, too_large());
    Ok(bytes)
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
