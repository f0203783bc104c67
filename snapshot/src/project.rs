//! One folder's runs.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::content::Hash;
use crate::encoding;
use crate::error::{Error, Result, unless_absent};
use crate::objects::{Objects, make_private_folder};
use crate::record::{Record, RunKind, RunState, RunSummary};
use crate::store::{Store, private_file};
use crate::tree::Entry;

/// The extensions of a run's two files, which [`crate::store`] describes.
pub(crate) const RECORD: &str = "run";
pub(crate) const SIGN_OF_LIFE: &str = "alive";
const ID_DIGITS: usize = 32;

/// A folder, and the runs that were recorded in it.
#[derive(Clone, Debug)]
pub struct Project {
    pub(crate) store: Store,
    root: PathBuf,
    pub(crate) folder: PathBuf,
}

impl Project {
    pub(crate) fn new(store: Store, root: &Path) -> Self {
        let id = Hash::of_bytes(root.as_os_str().as_bytes()).to_hex();
        Self {
            folder: store.projects_folder().join(&id[..ID_DIGITS]),
            root: root.into(),
            store,
        }
    }

    /// The folder that is saved.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Its runs, the oldest first.
    pub fn runs(&self) -> Result<Vec<RunSummary>> {
        let mut runs = Vec::new();
        for number in self.numbers()? {
            // A clean-up may have removed it since it was listed.
            if let Some(record) = Record::read(&self.file(number, RECORD))? {
                runs.push(self.summary(number, &record)?);
            }
        }
        Ok(runs)
    }

    /// The number of the last run. After an undo that left something to do, it is still the number
    /// of the run that was being undone, so that asking again carries on.
    pub fn last_run(&self) -> Result<Option<u64>> {
        let numbers = self.numbers()?;
        let Some(&last) = numbers.last() else {
            return Ok(None);
        };
        match self.record(last)?.kind {
            RunKind::Undo { of, is_complete } if !is_complete && numbers.contains(&of) => {
                Ok(Some(of))
            }
            _ => Ok(Some(last)),
        }
    }

    pub(crate) fn summary(&self, number: u64, record: &Record) -> Result<RunSummary> {
        let state = if record.after.is_some() {
            RunState::Finished(record.change_count)
        } else if is_locked(&self.file(number, SIGN_OF_LIFE))? {
            RunState::Running
        } else {
            RunState::Interrupted
        };
        Ok(RunSummary {
            number,
            kind: record.kind.clone(),
            started: record.start_time(),
            state,
        })
    }

    pub(crate) fn record(&self, number: u64) -> Result<Record> {
        Record::read(&self.file(number, RECORD))?.ok_or(Error::NoSuchRun(number))
    }

    pub(crate) fn file(&self, number: u64, extension: &str) -> PathBuf {
        self.folder.join(format!("{number}.{extension}"))
    }

    pub(crate) fn numbers(&self) -> io::Result<Vec<u64>> {
        numbers_in(&self.folder)
    }

    /// The newest picture, if it can be read. This needs a worker's stack.
    pub(crate) fn index(&self, objects: &Objects) -> Result<Option<Entry>> {
        let Some(&last) = self.numbers()?.last() else {
            return Ok(None);
        };
        let load = |record: Record| encoding::load(objects, record.after.unwrap_or(record.before));
        match self.record(last).and_then(load) {
            Ok(picture) => Ok(Some(picture)),
            // Without an index every file is read again, which also mends the store.
            Err(Error::Damaged(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Takes the next number, and gives its sign of life, locked. The store must be in use.
    pub(crate) fn claim_number(&self) -> Result<(u64, File)> {
        make_private_folder(&self.folder)?;
        let mut number = self.numbers()?.last().copied().unwrap_or(0);
        loop {
            number += 1;
            let path = self.file(number, SIGN_OF_LIFE);
            let file = match private_file().create_new(true).open(&path) {
                Ok(file) => file,
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
                Err(error) => return Err(error.into()),
            };
            // Another run may have begun and ended under this number since the listing.
            if fs::exists(self.file(number, RECORD))? {
                fs::remove_file(path)?;
                continue;
            }
            file.lock()?;
            return Ok((number, file));
        }
    }

    /// The path from the project to `path`, if it lies in the project.
    pub(crate) fn relative(&self, path: &Path) -> Option<Vec<u8>> {
        let inner = path.strip_prefix(&self.root).ok()?;
        Some(inner.as_os_str().as_bytes().to_vec())
    }
}

/// The numbers of the runs in a project's folder, in order.
pub(crate) fn numbers_in(folder: &Path) -> io::Result<Vec<u64>> {
    let Some(entries) = unless_absent(fs::read_dir(folder))? else {
        return Ok(Vec::new());
    };
    let mut numbers = Vec::new();
    for entry in entries {
        let name = entry?.file_name();
        if let Some((number, RECORD)) = name.to_str().and_then(|name| name.split_once('.'))
            && let Ok(number) = number.parse()
        {
            numbers.push(number);
        }
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Whether a running run holds this sign of life.
pub(crate) fn is_locked(path: &Path) -> io::Result<bool> {
    let Some(file) = unless_absent(File::open(path))? else {
        return Ok(false);
    };
    match file.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
