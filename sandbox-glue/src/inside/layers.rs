//! Where a project's writes to its caches are kept.
//!
//! Two overlays must never share a layer. So the store has numbered slots, and each run locks the
//! lowest that is free.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

const MAX_SLOTS: usize = 256;
/// Overlayfs's scratch folders, which hold nothing between runs.
const WORK: &str = ".work";

pub(super) struct Slot {
    path: PathBuf,
    /// The folders that this run made on the way to the slot, innermost first.
    made: Vec<PathBuf>,
    _lock: File,
}

impl Slot {
    pub(super) fn claim(store: &Path) -> io::Result<Self> {
        let made: Vec<_> = store
            .ancestors()
            .take_while(|folder| !folder.exists())
            .map(Path::to_owned)
            .collect();
        let mut failure = io::Error::other("too many runs at once");
        for path in (0..MAX_SLOTS).map(|number| store.join(number.to_string())) {
            // Another run may be removing these empty folders just now.
            let lock = match DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&path)
                .and_then(|()| File::open(&path))
            {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists
                    ) =>
                {
                    failure = error;
                    continue;
                }
                lock => lock
                    .map_err(|error| io::Error::other(format!("cannot make {path:?}: {error}")))?,
            };
            match lock.try_lock() {
                Ok(()) if lock.metadata()?.nlink() > 0 => {
                    // What a killed run left there would keep the overlay from mounting.
                    let _ = fs::remove_dir_all(path.join(WORK));
                    return Ok(Self {
                        path,
                        made,
                        _lock: lock,
                    });
                }
                Ok(()) | Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(failure)
    }

    pub(super) fn into_path(self) -> PathBuf {
        self.path
    }

    /// Removes everything but what the command wrote.
    pub(super) fn tidy(&self) {
        let _ = fs::remove_dir_all(self.path.join(WORK));
        let layers: Vec<_> = self
            .path
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        let holders = self
            .path
            .ancestors()
            .take(2)
            .chain(self.made.iter().map(AsRef::as_ref));
        layers
            .iter()
            .map(AsRef::as_ref)
            .chain(holders)
            .for_each(|folder: &Path| drop(fs::remove_dir(folder)));
    }
}

/// Makes the layer for `cache` in `slot`, and for an overlay its scratch folder.
pub(super) fn folder(slot: &Path, cache: &Path, scratch: bool) -> io::Result<PathBuf> {
    let name: Vec<_> = cache
        .as_os_str()
        .as_bytes()
        .iter()
        .map(|&byte| if byte == b'/' { b'%' } else { byte })
        .collect();
    let name = std::ffi::OsStr::from_bytes(&name[name.len().saturating_sub(255)..]);
    let folder = if scratch {
        slot.join(WORK).join(name)
    } else {
        slot.join(name)
    };
    DirBuilder::new()
        .recursive(true)
        .create(&folder)
        .map(|()| folder)
}
