//! One project's folder, and the lock under which its shape changes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};

use super::tree::{self, Pace};
use super::{entries, if_found, is_still_at, make_private_folders, open_or_create, try_lock};

// These names are part of the stored format. Slots lie beside them, and have numbers for names.
/// Holds the project's path. Its time is that of the last use, and it is the store's lock.
const RECORD: &str = "project";
/// A run holds a shared lock on this file while it waits for the store's.
const WAITING: &str = "waiting";
/// Holds the store's size in bytes. Whoever changes that removes the file.
const SIZE: &str = "size";
const GENERATIONS: &str = "kept";
const PLAIN_LAYERS: &str = "plain";
const MIRRORS: &str = "mirrors";

/// Each attempt fails only because another run has just removed the empty store.
const MAX_ATTEMPTS: usize = 256;

#[derive(Clone)]
pub(crate) struct Store(PathBuf);

/// The proof that no other process is adding, sealing, merging or removing anything in a store.
pub(crate) struct Locked<'a> {
    pub(super) store: &'a Store,
    record: File,
}

impl Store {
    pub(crate) fn at(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn generations(&self) -> PathBuf {
        self.0.join(GENERATIONS)
    }

    pub(crate) fn plain_layers(&self) -> PathBuf {
        self.0.join(PLAIN_LAYERS)
    }

    pub(crate) fn mirrors(&self) -> PathBuf {
        self.0.join(MIRRORS)
    }

    /// Makes the store if need be, and waits for its lock.
    pub(crate) fn lock(&self) -> io::Result<Locked<'_>> {
        for _ in 0..MAX_ATTEMPTS {
            match self.wait_for_lock() {
                Ok(Some(locked)) => return Ok(locked),
                Err(error) if !is_being_tidied(&error) => {
                    let path = &self.0;
                    return Err(io::Error::other(format!("cannot make {path:?}: {error}")));
                }
                _ => {}
            }
        }
        Err(io::Error::other(format!("cannot make {:?}", self.0)))
    }

    fn wait_for_lock(&self) -> io::Result<Option<Locked<'_>>> {
        make_private_folders(&self.0)?;
        let record = open_or_create(&self.0.join(RECORD))?;
        if !try_lock(&record)? {
            let waiting = self.waiting()?;
            waiting.lock_shared()?;
            record.lock()?;
        }
        self.proof(record)
    }

    /// Gives `None` if the store is locked, or has gone.
    pub(super) fn try_lock(&self) -> io::Result<Option<Locked<'_>>> {
        match if_found(open_or_create(&self.0.join(RECORD)))? {
            Some(record) if try_lock(&record)? => self.proof(record),
            _ => Ok(None),
        }
    }

    /// Gives `None` if the store was removed before its `record` could be locked.
    fn proof(&self, record: File) -> io::Result<Option<Locked<'_>>> {
        let is_current = is_still_at(&record, &self.0.join(RECORD))?;
        Ok(is_current.then_some(Locked {
            store: self,
            record,
        }))
    }

    pub(super) fn waiting(&self) -> io::Result<File> {
        open_or_create(&self.0.join(WAITING))
    }

    /// The slots of runs that go on or were killed, by rising number.
    pub(super) fn slots(&self) -> io::Result<Vec<PathBuf>> {
        let mut slots = entries(&self.0)?;
        slots.retain(|path| slot_number(path).is_some());
        slots.sort_by_key(|path| slot_number(path));
        Ok(slots)
    }

    /// A store of version 1 has no record of its project.
    pub(super) fn project(&self) -> io::Result<Option<PathBuf>> {
        let bytes = if_found(fs::read(self.0.join(RECORD)))?.unwrap_or_default();
        Ok((!bytes.is_empty()).then(|| OsString::from_vec(bytes).into()))
    }

    pub(super) fn last_use(&self) -> io::Result<SystemTime> {
        if let Some(record) = if_found(self.0.join(RECORD).metadata())?
            && record.len() > 0
        {
            return record.modified();
        }
        // In version 1, each run made and removed a folder in its slot.
        let mut latest = None;
        for slot in self.slots()? {
            latest = latest.max(Some(slot.metadata()?.modified()?));
        }
        match latest {
            Some(time) => Ok(time),
            None => self.0.metadata()?.modified(),
        }
    }

    /// The size when it was last measured, unless a run may have changed it since.
    pub(super) fn known_size(&self) -> io::Result<Option<u64>> {
        let text = if_found(fs::read(self.0.join(SIZE)))?.unwrap_or_default();
        let line = str::from_utf8(&text).unwrap_or_default().strip_suffix('\n');
        Ok(line.and_then(|number| number.parse().ok()))
    }

    pub(super) fn measure(&self, pace: &mut Pace) -> io::Result<u64> {
        // The file is made first. If a run ends meanwhile and removes it, no stale size is left.
        let note = File::create(self.0.join(SIZE));
        let size = tree::measure(&self.0, pace)?;
        // On a full disk the size cannot be noted, and is needed all the more.
        if let Ok(mut note) = note {
            let _ = note.write_all(format!("{size}\n").as_bytes());
        }
        Ok(size)
    }

    pub(crate) fn forget_size(&self) {
        let _ = fs::remove_file(self.0.join(SIZE));
    }
}

impl Locked<'_> {
    /// Gives the time as the file system tells it, so that it compares with its files' times.
    pub(crate) fn note_use(&self, project: &Path) -> io::Result<SystemTime> {
        if self.record.metadata()?.len() == 0 {
            (&self.record).write_all(project.as_os_str().as_bytes())?;
        }
        let now = Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_NOW,
        };
        let times = Timestamps {
            last_access: now,
            last_modification: now,
        };
        futimens(&self.record, &times)?;
        self.record.metadata()?.modified()
    }

    /// Removes the store if it keeps nothing and has no run. Returns whether it did.
    pub(crate) fn remove_if_empty(self) -> io::Result<bool> {
        let store = self.store;
        if !store.slots()?.is_empty() {
            return Ok(false);
        }
        // Only an empty folder can be removed this way.
        for layer in entries(&store.plain_layers())? {
            let _ = fs::remove_dir(layer);
        }
        let _ = fs::remove_dir(store.plain_layers());
        let extras = [MIRRORS, SIZE, WAITING, RECORD].map(|name| store.0.join(name));
        let found = entries(&store.0)?;
        if !found.iter().all(|path| extras.contains(path)) {
            return Ok(false);
        }
        for path in extras.iter().filter(|path| found.contains(path)) {
            tree::remove(path, &mut Pace::unlimited())?;
        }
        Ok(fs::remove_dir(&store.0).is_ok())
    }
}

/// A process that another thread is starting has a copy of the descriptor for a moment.
impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let _ = self.record.unlock();
    }
}

fn slot_number(path: &Path) -> Option<usize> {
    path.file_name()?.to_str()?.parse().ok()
}

/// Another run may be removing the same empty folders just now.
pub(super) fn is_being_tidied(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists
    )
}
