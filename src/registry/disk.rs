//! Finds the files at a place of settings. Only "not found" counts as absence.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use crate::files::{means_absent, read_bytes};

const MAX_SETTINGS_BYTES: u64 = 4 << 20;
const MAX_FILES_IN_FOLDER: usize = 1000;

/// A file with its content, or a path that could not be read.
pub(super) struct Found {
    pub(super) path: PathBuf,
    pub(super) content: Result<Vec<u8>>,
}

/// The file at `path`, or the files in the folder at `path`, in order.
pub(super) fn files_at(path: &Path) -> Vec<Found> {
    let mut found = Vec::new();
    if add_file(path, &mut found) == Kind::Folder {
        match entries(path) {
            Ok(entries) => {
                for entry in entries {
                    add_file(&entry, &mut found);
                }
            }
            Err(error) => found.push(Found {
                path: path.to_owned(),
                content: Err(error.into()),
            }),
        }
    }
    found
}

#[derive(PartialEq, Eq)]
enum Kind {
    Folder,
    Other,
}

fn add_file(path: &Path, found: &mut Vec<Found>) -> Kind {
    let content = match path.metadata() {
        Ok(metadata) if metadata.is_dir() => return Kind::Folder,
        Ok(metadata) if metadata.is_file() => read_bytes(path, MAX_SETTINGS_BYTES),
        Ok(_) if is_switched_off(path) => return Kind::Other,
        // Opening a pipe could wait for ever.
        Ok(_) => Err(anyhow!("it is not a regular file")),
        Err(error) if means_absent(&error) => {
            return Kind::Other;
        }
        Err(error) => Err(error.into()),
    };
    found.push(Found {
        path: path.to_owned(),
        content,
    });
    Kind::Other
}

/// People switch a file of settings off by naming `/dev/null`, or by linking to it.
fn is_switched_off(path: &Path) -> bool {
    path.canonicalize()
        .is_ok_and(|real| real == Path::new("/dev/null"))
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = Vec::new();
    for entry in folder.read_dir()? {
        if entries.len() == MAX_FILES_IN_FOLDER {
            let cause = format!("it has more than {MAX_FILES_IN_FOLDER} files");
            return Err(io::Error::other(cause));
        }
        entries.push(entry?.path());
    }
    entries.sort();
    Ok(entries)
}
