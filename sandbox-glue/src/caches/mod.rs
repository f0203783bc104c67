//! Where each project's writes to its caches are kept.
//!
//! Two overlays must never share an upper folder, and a lower folder must not change while it is
//! mounted. So each run writes to a slot of its own. When the run ends, the slot is sealed as a
//! generation, which later runs stack between their own slot and the machine's cache. Generations
//! that no run holds are merged.
//!
//! Where there is no overlay, a layer is a plain folder that all the project's runs write.
//!
//! ```text
//! STORE/project             the project's path, and the store's lock      store.rs
//! STORE/NUMBER/LAYER        a slot, with one layer for each cache         slots.rs, names.rs
//! STORE/kept/FIRST-LAST     a generation, which holds layers too          generations.rs
//! STORE/plain/LAYER         a layer that takes no overlay
//! ```

mod generations;
mod inventory;
pub(crate) mod names;
pub(crate) mod programs;
pub(crate) mod slots;
pub(crate) mod store;
pub(crate) mod tree;
pub(crate) mod upkeep;

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub(crate) use self::generations::Stack;
pub use self::inventory::{Caches, Cleaning, ProjectCaches};
pub use self::programs::CacheUse;
pub use self::upkeep::{CacheLimits, Eviction, EvictionReason};

/// The paths of a folder's entries. A folder that does not exist has none.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let Some(listing) = if_found(folder.read_dir())? else {
        return Ok(Vec::new());
    };
    listing.map(|entry| Ok(entry?.path())).collect()
}

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

pub(crate) fn make_private_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn open_or_create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    options.mode(0o600).open(path)
}

/// Returns whether this process now has the lock.
fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Locks what is at `path`, unless it is locked already or has gone.
fn lock_if_idle(path: &Path) -> io::Result<Option<File>> {
    let Some(file) = if_found(File::open(path))? else {
        return Ok(None);
    };
    let is_ours = try_lock(&file)? && is_still_at(&file, path)?;
    Ok(is_ours.then_some(file))
}

/// The last holder of a lock may have moved or removed its file.
fn is_still_at(file: &File, path: &Path) -> io::Result<bool> {
    let opened = file.metadata()?;
    let found = if_found(path.metadata())?;
    Ok(found.is_some_and(|found| found.dev() == opened.dev() && found.ino() == opened.ino()))
}
