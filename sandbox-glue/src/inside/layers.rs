//! Where a project's writes to its caches are kept.
//!
//! Two overlays must never share a layer. So the store has numbered slots, each with a layer for
//! every cache, and a run locks the lowest slot that is free.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

const MAX_SLOTS: usize = 256;
/// The longest name that a file can have.
const MAX_NAME: usize = 255;
/// Holds overlayfs's scratch folders, which keep nothing between runs.
const SCRATCH: &str = ".work";

pub(super) struct Slot {
    path: PathBuf,
    /// The folders that this run made on the way to the slot, innermost first.
    made: Vec<PathBuf>,
    _lock: File,
}

impl Slot {
    pub(super) fn claim(store: &Path) -> io::Result<Self> {
        let made = store
            .ancestors()
            .take_while(|folder| !folder.exists())
            .map(Path::to_owned)
            .collect();
        let mut failure = io::Error::other("too many runs at once");
        for number in 0..MAX_SLOTS {
            let path = store.join(number.to_string());
            let lock = match create_and_open(&path) {
                Ok(lock) => lock,
                Err(error) if is_being_tidied(&error) => {
                    failure = error;
                    continue;
                }
                Err(error) => {
                    return Err(io::Error::other(format!("cannot make {path:?}: {error}")));
                }
            };
            match lock.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => continue,
                Err(TryLockError::Error(error)) => return Err(error),
            }
            let was_removed = lock.metadata()?.nlink() == 0;
            if was_removed {
                continue;
            }
            // What a killed run left there would keep the overlay from mounting.
            let _ = fs::remove_dir_all(path.join(SCRATCH));
            return Ok(Self {
                path,
                made,
                _lock: lock,
            });
        }
        Err(failure)
    }

    pub(super) fn into_path(self) -> PathBuf {
        self.path
    }

    /// Removes everything but what the command wrote. Only an empty folder can be removed this way.
    pub(super) fn tidy(&self) {
        let _ = fs::remove_dir_all(self.path.join(SCRATCH));
        for layer in self.path.read_dir().into_iter().flatten().flatten() {
            let _ = fs::remove_dir(layer.path());
        }
        let slot_and_store = self.path.ancestors().take(2);
        for folder in slot_and_store.chain(self.made.iter().map(AsRef::as_ref)) {
            let _ = fs::remove_dir(folder);
        }
    }
}

fn create_and_open(folder: &Path) -> io::Result<File> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    File::open(folder)
}

/// Another run may be removing the same empty folders just now.
fn is_being_tidied(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists
    )
}

/// Makes the layer for `cache` in `slot`.
pub(super) fn make_layer(slot: &Path, cache: &Path) -> io::Result<PathBuf> {
    let layer = slot.join(layer_name(cache));
    fs::create_dir_all(&layer)?;
    Ok(layer)
}

/// Makes the scratch folder that an overlay needs beside its layer.
pub(super) fn make_scratch(slot: &Path, cache: &Path) -> io::Result<PathBuf> {
    make_layer(&slot.join(SCRATCH), cache)
}

/// The end of the cache's path, with `%` for each `/`. This is part of the stored format.
fn layer_name(cache: &Path) -> OsString {
    let mut name = cache.as_os_str().as_bytes().to_vec();
    for byte in &mut name {
        if *byte == b'/' {
            *byte = b'%';
        }
    }
    let start = name.len().saturating_sub(MAX_NAME);
    OsStr::from_bytes(&name[start..]).to_owned()
}
