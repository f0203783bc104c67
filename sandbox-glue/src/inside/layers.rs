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
    fate: Fate,
    /// The folders that this run made on the way to the slot, innermost first.
    made: Vec<PathBuf>,
    _lock: File,
}

/// What becomes of the command's writes when the run ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Kept,
    Discarded,
}

impl Slot {
    pub(super) fn claim(store: &Path, fate: Fate) -> io::Result<Self> {
        let made = store
            .ancestors()
            .take_while(|folder| !folder.exists())
            .map(Path::to_owned)
            .collect();
        let mut failure = io::Error::other("too many runs at once");
        for number in 0..MAX_SLOTS {
            let path = store.join(number.to_string());
            let folder = match create_and_open(&path) {
                Ok(folder) => folder,
                Err(error) if is_being_tidied(&error) => {
                    failure = error;
                    continue;
                }
                Err(error) => {
                    return Err(io::Error::other(format!("cannot make {path:?}: {error}")));
                }
            };
            if !try_lock(&folder)? {
                continue;
            }
            // A run that was killed has left writes here which no other may see.
            if fate == Fate::Discarded && path.read_dir()?.next().is_some() {
                continue;
            }
            // What a killed run left there would keep the overlay from mounting.
            let _ = fs::remove_dir_all(path.join(SCRATCH));
            return Ok(Self {
                path,
                fate,
                made,
                _lock: folder,
            });
        }
        Err(failure)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Removes everything but the writes that are to be kept.
    pub(super) fn tidy(&self) {
        let store = self.path.parent().unwrap_or(&self.path);
        match self.fate {
            Fate::Kept => {
                let _ = fs::remove_dir_all(self.path.join(SCRATCH));
                // Only an empty folder can be removed this way.
                for layer in entries(&self.path) {
                    let _ = fs::remove_dir(layer);
                }
                let _ = fs::remove_dir(&self.path);
            }
            Fate::Discarded => {
                let _ = fs::remove_dir_all(&self.path);
                remove_abandoned_slots(store);
            }
        }
        let _ = fs::remove_dir(store);
        for folder in &self.made {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// Returns whether this process now has the slot whose folder is open.
fn try_lock(folder: &File) -> io::Result<bool> {
    match folder.try_lock() {
        // The last owner may have removed it meanwhile.
        Ok(()) => Ok(folder.metadata()?.nlink() > 0),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn remove_abandoned_slots(store: &Path) {
    for slot in entries(store) {
        if let Ok(folder) = File::open(&slot)
            && try_lock(&folder).is_ok_and(|is_ours| is_ours)
        {
            let _ = fs::remove_dir_all(slot);
        }
    }
}

/// What cannot be listed is left for a later run to tidy.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let listing = folder.read_dir().into_iter().flatten();
    listing.flatten().map(|entry| entry.path())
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
