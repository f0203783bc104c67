//! Removes old runs, and then the objects that no run needs.
//!
//! It works only while nobody else uses the store, and in an order that a kill cannot spoil.

use std::cmp::Reverse;
use std::fs::{self, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};

use crate::content::Hash;
use crate::dir::SECTOR_BYTES;
use crate::encoding::{self, Role};
use crate::error::{Error, Result, unless_absent};
use crate::objects::Objects;
use crate::project::{Project, RECORD, SIGN_OF_LIFE, is_locked, numbers_in};
use crate::record::{Record, RunKind};
use crate::store::{Store, open_lock};

/// A clean-up reads the whole store, so age alone starts one no more often than this.
const MAX_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
/// A run outlasts the greatest age by at most this part of it.
const CLEAN_UPS_PER_LIFETIME: u32 = 10;
/// A store that was too large is left with this part free, so that the next run finds room.
const SPARE_PART: u64 = 10;

/// What a clean-up removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cleaned {
    /// The runs that were too old.
    pub expired: u64,
    /// The runs that were not too old, but for which there was no room.
    pub evicted: u64,
}

struct StoredRun {
    path: PathBuf,
    /// A record that is damaged has none.
    record: Option<Record>,
    started: SystemTime,
    /// It is kept whatever its age and size.
    is_spared: bool,
}

struct Object {
    bytes: u64,
    /// The position of the first run that needs it, among the runs that may be kept.
    needed_by: Option<usize>,
}

impl Project {
    /// Cleans the whole store if it may be too large, or if that was last done long ago.
    ///
    /// The run that has just `ended` is kept in any case. So are this project's last run, which may
    /// be another, and every run that is going on.
    pub fn clean_if_due(&self, ended: u64) -> Result<Cleaned> {
        if self.store.is_due()? {
            return self.clean_sparing(Some(ended));
        }
        Ok(Cleaned::default())
    }

    /// The same, whether it is due or not. It does nothing while the store is in use.
    pub fn clean(&self) -> Result<Cleaned> {
        self.clean_sparing(None)
    }

    fn clean_sparing(&self, ended: Option<u64>) -> Result<Cleaned> {
        let store = &self.store;
        let lock = open_lock(&store.lock_path())?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(Cleaned::default()),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        let is_expired = |run: &StoredRun| {
            let age = run.started.elapsed().unwrap_or_default();
            !run.is_spared && age > store.limits.max_age
        };
        let mut spared = self.spared_records()?;
        spared.extend(ended.map(|number| self.file(number, RECORD)));
        let all_runs = store.stored_runs(&spared)?;
        let (expired, mut runs): (Vec<_>, Vec<_>) = all_runs.into_iter().partition(is_expired);
        // The runs that are most worth keeping come first: the spared ones, and then the newest.
        runs.sort_by_key(|run| Reverse((run.is_spared, run.started)));

        let objects = Objects::in_folder(store.objects_folder());
        let mut found = list_objects(objects.folder())?;
        let sizes = mark(&objects, &runs, &mut found)?;
        let kept = how_many_fit(&runs, &sizes, store.limits.max_size);

        for run in expired.iter().chain(&runs[kept..]) {
            fs::remove_file(&run.path)?;
        }
        store.remove_leftovers()?;
        for (hash, object) in found {
            if object.needed_by.is_none_or(|position| position >= kept) {
                fs::remove_file(objects.path(hash))?;
            }
        }
        let size: u64 = sizes[..kept].iter().sum();
        fs::write(store.usage_path(), format!("{size}\n"))?;
        open_lock(&store.cleaned_path())?.set_modified(SystemTime::now())?;
        Ok(Cleaned {
            expired: expired.len() as u64,
            evicted: (runs.len() - kept) as u64,
        })
    }

    /// The last run, and the one that it is part of the way through undoing.
    fn spared_records(&self) -> Result<Vec<PathBuf>> {
        let Some(&last) = self.numbers()?.last() else {
            return Ok(Vec::new());
        };
        let mut spared = vec![self.file(last, RECORD)];
        if let Some(record) = read_unless_damaged(&spared[0])?
            && let RunKind::Undo { of, is_complete } = record.kind
            && !is_complete
        {
            spared.push(self.file(of, RECORD));
        }
        Ok(spared)
    }
}

impl Store {
    fn cleaned_path(&self) -> PathBuf {
        self.folder.join("cleaned")
    }

    fn is_due(&self) -> io::Result<bool> {
        let cleaned = unless_absent(fs::metadata(self.cleaned_path()))?;
        let usage = unless_absent(fs::read_to_string(self.usage_path()))?;
        let Some((cleaned, usage)) = cleaned.zip(usage) else {
            return Ok(true);
        };
        let interval = MAX_INTERVAL.min(self.limits.max_age / CLEAN_UPS_PER_LIFETIME);
        let since = cleaned.modified()?.elapsed().unwrap_or(Duration::MAX);
        let mut size: u64 = 0;
        for line in usage.lines() {
            size = size.saturating_add(line.parse().unwrap_or(u64::MAX));
        }
        Ok(since >= interval || size > self.limits.max_size)
    }

    fn stored_runs(&self, spared: &[PathBuf]) -> Result<Vec<StoredRun>> {
        let mut runs = Vec::new();
        for folder in subfolders(&self.projects_folder())? {
            for number in numbers_in(&folder)? {
                let path = folder.join(format!("{number}.{RECORD}"));
                let record = read_unless_damaged(&path)?;
                let started = match &record {
                    Some(record) => record.start_time(),
                    None => fs::metadata(&path)?.modified()?,
                };
                let is_running = is_locked(&path.with_extension(SIGN_OF_LIFE))?;
                runs.push(StoredRun {
                    is_spared: is_running || spared.contains(&path),
                    path,
                    record,
                    started,
                });
            }
        }
        Ok(runs)
    }

    /// Removes what belongs to no record: signs of life, temporary files and empty projects.
    fn remove_leftovers(&self) -> io::Result<()> {
        for folder in subfolders(&self.projects_folder())? {
            for entry in fs::read_dir(&folder)? {
                let path = entry?.path();
                if !fs::exists(path.with_extension(RECORD))? {
                    fs::remove_file(path)?;
                }
            }
            if numbers_in(&folder)?.is_empty() {
                fs::remove_dir(folder)?;
            } else {
                // A record that came back after a crash would refer to objects that are gone.
                fs::File::open(folder)?.sync_all()?;
            }
        }
        Ok(())
    }
}

/// Lists the objects, and removes the temporary files that kills have left among them.
fn list_objects(folder: &Path) -> io::Result<HashMap<Hash, Object>> {
    let mut found = HashMap::default();
    for subfolder in subfolders(folder)? {
        for entry in fs::read_dir(subfolder)? {
            let entry = entry?;
            let Some(hash) = Hash::from_hex(entry.file_name().as_bytes()) else {
                fs::remove_file(entry.path())?;
                continue;
            };
            let object = Object {
                bytes: entry.metadata()?.blocks() * SECTOR_BYTES,
                needed_by: None,
            };
            found.insert(hash, object);
        }
    }
    Ok(found)
}

/// Notes which run needs each object first, and gives what each run adds to those before it.
fn mark(
    objects: &Objects,
    runs: &[StoredRun],
    found: &mut HashMap<Hash, Object>,
) -> Result<Vec<u64>> {
    let mut parts_seen = HashSet::default();
    let mut sizes = Vec::new();
    for (position, run) in runs.iter().enumerate() {
        let mut size = 0;
        let mut is_new = |hash, role| {
            if let Some(object) = found.get_mut(&hash)
                && object.needed_by.is_none()
            {
                object.needed_by = Some(position);
                size += object.bytes;
            }
            role == Role::Entries && parts_seen.insert(hash)
        };
        if let Some(record) = &run.record {
            for picture in [record.before].into_iter().chain(record.after) {
                encoding::for_each_object(objects, picture, &mut is_new)?;
            }
        }
        sizes.push(size);
    }
    Ok(sizes)
}

fn how_many_fit(runs: &[StoredRun], sizes: &[u64], max_size: u64) -> usize {
    if sizes.iter().sum::<u64>() <= max_size {
        return runs.len();
    }
    let room = max_size - max_size / SPARE_PART;
    let mut total = 0;
    for (position, run) in runs.iter().enumerate() {
        total += sizes[position];
        // Removing a run that adds nothing would free nothing.
        if total > room && sizes[position] > 0 && !run.is_spared {
            return position;
        }
    }
    runs.len()
}

fn read_unless_damaged(path: &Path) -> Result<Option<Record>> {
    match Record::read(path) {
        Err(Error::Damaged(_)) => Ok(None),
        outcome => outcome,
    }
}

fn subfolders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}
