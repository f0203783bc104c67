//! The folder in which the indexes are kept.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::files;

/// Beyond this many, the indexes that were made longest ago are removed. So is whatever a killed
/// run has left.
pub(super) const MAX_INDEXES: usize = 64;

pub(super) fn path_for(store: &Path, source: &Path) -> PathBuf {
    store.join(files::digest(source.as_os_str().as_encoded_bytes()))
}

/// Puts a whole index at `path` in one step, so runs that overlap need no lock.
pub(super) fn save(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700).create(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    let file = file.persist(path)?;
    remove_oldest(folder);
    Ok(file)
}

/// Another run may be doing the same, so a failure here is of no concern.
fn remove_oldest(folder: &Path) {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if let Ok(time) = entry.metadata().and_then(|metadata| metadata.modified()) {
            files.push((Reverse(time), entry.path()));
        }
    }
    files.sort();
    for (_, path) in files.iter().skip(MAX_INDEXES) {
        let _ = fs::remove_file(path);
    }
}
