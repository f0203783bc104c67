//! Lists and removes the stores of all projects.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::store::{Locked, Store};
use super::tree::{self, Pace};
use super::{entries, if_found, lock_if_idle};

/// A store gets a name that starts like this before it is removed, so that no run finds half of one.
const TRASH: &str = ".trash";

/// The folder that holds one [kept store](crate::LayerStore::Kept) for each project.
#[derive(Clone, Debug)]
pub struct Caches(pub(super) PathBuf);

/// What is kept for one project.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProjectCaches {
    /// The store's own folder.
    pub store: PathBuf,
    /// The project, unless the store is of version 1 and has not been used since.
    pub project: Option<PathBuf>,
    /// How much of the disk the store takes.
    pub bytes: u64,
    /// When a run last started or ended.
    pub last_use: SystemTime,
    /// Whether a run is using it now.
    pub is_in_use: bool,
}

/// What became of a store that was to be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cleaning {
    /// It has gone.
    Removed,
    /// It was left as it is, because a run is using it.
    InUse,
}

impl Caches {
    /// The stores in `folder`, which need not exist.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// The folder of each store.
    pub fn stores(&self) -> io::Result<Vec<PathBuf>> {
        let mut stores = entries(&self.0)?;
        stores.retain(|path| {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            !name.starts_with(b".") && path.symlink_metadata().is_ok_and(|found| found.is_dir())
        });
        stores.sort();
        Ok(stores)
    }

    /// Describes one of the [stores](Self::stores). Gives `None` if it does not exist.
    pub fn describe(&self, store: &Path) -> io::Result<Option<ProjectCaches>> {
        if_found(describe(&Store::at(store)))
    }

    /// Removes one of the [stores](Self::stores), unless a run is using it.
    ///
    /// Its space is free after [`Caches::finish_cleaning`].
    pub fn clean(&self, store: &Path) -> io::Result<Cleaning> {
        self.move_to_trash(Store::at(store).lock()?)
    }

    /// Deletes the files of every store that has been removed, by this process or a killed one.
    pub fn finish_cleaning(&self) -> io::Result<()> {
        self.empty_trash(&mut Pace::unlimited())
    }

    pub(super) fn move_to_trash(&self, locked: Locked<'_>) -> io::Result<Cleaning> {
        let store = locked.store;
        if has_a_run(store)? {
            return Ok(Cleaning::InUse);
        }
        // This makes no new folder, for which a full disk would have no room.
        let inode = store.path().metadata()?.ino();
        fs::rename(store.path(), self.0.join(format!("{TRASH}-{inode}")))?;
        Ok(Cleaning::Removed)
    }

    pub(super) fn empty_trash(&self, pace: &mut Pace) -> io::Result<()> {
        let mut outcome = Ok(());
        for path in entries(&self.0)? {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            if name.starts_with(TRASH.as_bytes())
                && let Some(_lock) = lock_if_idle(&path)?
            {
                outcome = outcome.and(tree::remove(&path, pace));
            }
        }
        outcome
    }
}

fn describe(store: &Store) -> io::Result<ProjectCaches> {
    let last_use = store.last_use()?;
    let is_in_use = has_a_run(store)?;
    let bytes = match store.known_size()? {
        // A run that goes on, or was killed, has written to its slot since.
        Some(bytes) if store.slots()?.is_empty() => bytes,
        _ => store.measure(&mut Pace::unlimited())?,
    };
    Ok(ProjectCaches {
        store: store.path().to_owned(),
        project: store.project()?,
        bytes,
        last_use,
        is_in_use,
    })
}

fn has_a_run(store: &Store) -> io::Result<bool> {
    for slot in store.slots()? {
        if lock_if_idle(&slot)?.is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}
