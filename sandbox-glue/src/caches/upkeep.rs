//! Merges generations, and removes the stores that are too old or over the cap.
//!
//! This happens after a run that wrote to its caches, and otherwise once an hour. A run waits only
//! for the first few steps. A process in the background does the rest, and a later run reports it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::store::Store;
use super::tree::Pace;
use super::{CacheUse, Caches, Cleaning, if_found, open_or_create, try_lock};
use crate::{helper, sys, wire};

/// The helper's argument that asks for upkeep.
pub(crate) const ROLE: &str = "cache-upkeep";
/// Whoever does the upkeep locks this file. It holds the limits of the last one, and has its time.
const STAMP: &str = ".upkeep";
/// Holds the evictions that no run has reported yet.
const UNREPORTED: &str = ".evicted";
const MAX_UNREPORTED: usize = 1000;
const INTERVAL: Duration = Duration::from_secs(60 * 60);
/// These take a few milliseconds.
const STEPS_WORTH_WAITING_FOR: u64 = 1000;
const LOWEST_PRIORITY: i32 = 19;

/// How much all the projects' layers may keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheLimits {
    /// A project's layers are removed when no run has used them for this long.
    pub max_age: Duration,
    /// Above this many bytes in all, the least recently used project's layers are removed.
    pub max_size: u64,
}

/// One project's layers were removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Eviction {
    /// The project, if its store had a record of that.
    #[serde(with = "wire::MaybePath")]
    pub project: Option<PathBuf>,
    /// How much of the disk they took.
    pub bytes: u64,
    /// The limit that they were over.
    pub reason: EvictionReason,
}

/// The limit that a project's layers were over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EvictionReason {
    /// [`CacheLimits::max_age`]
    Age,
    /// [`CacheLimits::max_size`]
    Size,
}

struct Candidate {
    store: Store,
    bytes: u64,
    last_use: SystemTime,
}

impl Caches {
    /// Keeps the stores within `limits`. Call it after each run, with what that run did.
    ///
    /// It gives the evictions that have not been given before. A long job goes on in a process of
    /// its own, which is not the caller's child.
    pub fn keep_within(&self, limits: CacheLimits, run: &CacheUse) -> io::Result<Vec<Eviction>> {
        let Some(stamp) = if_found(open_or_create(&self.0.join(STAMP)))? else {
            return Ok(Vec::new());
        };
        if !try_lock(&stamp)? {
            return Ok(Vec::new());
        }
        let mut evictions = self.take_unreported();
        let mut pace = Pace::at_most(STEPS_WORTH_WAITING_FOR);
        let mut outcome = Ok(());
        if run.has_written || self.is_due(&stamp, limits) {
            renew(&stamp, limits);
            outcome = self.do_upkeep(limits, &mut evictions, &mut pace);
        }
        stamp.unlock()?;
        if pace.is_spent() {
            outcome = self.start_in_background(limits);
        }
        // An error would lose the evictions, which have been taken out of their file.
        if evictions.is_empty() {
            outcome?;
        }
        Ok(evictions)
    }

    fn is_due(&self, stamp: &File, limits: CacheLimits) -> bool {
        let time = stamp.metadata().and_then(|found| found.modified());
        let is_fresh = time.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < INTERVAL));
        let last_limits = fs::read_to_string(self.0.join(STAMP));
        !is_fresh || !last_limits.is_ok_and(|text| text == limits.words().join(" "))
    }

    fn do_upkeep(
        &self,
        limits: CacheLimits,
        evictions: &mut Vec<Eviction>,
        pace: &mut Pace,
    ) -> io::Result<()> {
        let mut candidates = Vec::new();
        for path in self.stores()? {
            pace.step()?;
            // One store that is in a bad way must not keep the others from their limits.
            if let Ok(candidate) = Candidate::prepare(Store::at(&path), pace) {
                candidates.push(candidate);
            }
        }
        pace.step()?;
        candidates.sort_by_key(|candidate| candidate.last_use);

        // A store that is over the cap by itself goes alone, or it would take all the others along.
        let fits = |candidate: &&Candidate| candidate.bytes <= limits.max_size;
        let mut total: u64 = candidates.iter().filter(fits).map(|one| one.bytes).sum();
        for candidate in &candidates {
            let age = candidate.last_use.elapsed().unwrap_or_default();
            let reason = if age > limits.max_age {
                EvictionReason::Age
            } else if total > limits.max_size || !fits(&candidate) {
                EvictionReason::Size
            } else {
                continue;
            };
            if let Ok(Some(eviction)) = self.evict(candidate, reason) {
                evictions.push(eviction);
                if fits(&candidate) {
                    total -= candidate.bytes;
                }
            }
        }
        self.empty_trash(pace)
    }

    fn evict(&self, candidate: &Candidate, reason: EvictionReason) -> io::Result<Option<Eviction>> {
        let store = &candidate.store;
        let Some(locked) = store.try_lock()? else {
            return Ok(None);
        };
        let project = store.project()?;
        let was_used_meanwhile = project.is_some() && store.last_use()? != candidate.last_use;
        if was_used_meanwhile || self.move_to_trash(locked)? == Cleaning::InUse {
            return Ok(None);
        }
        Ok(Some(Eviction {
            project,
            bytes: candidate.bytes,
            reason,
        }))
    }

    /// A note that cannot be read is not worth failing for.
    fn take_unreported(&self) -> Vec<Eviction> {
        let path = self.0.join(UNREPORTED);
        let Ok(bytes) = fs::read(&path) else {
            return Vec::new();
        };
        let _ = fs::remove_file(path);
        postcard::from_bytes(&bytes).unwrap_or_default()
    }

    fn start_in_background(&self, limits: CacheLimits) -> io::Result<()> {
        let mut helper = helper::command(ROLE)?;
        helper.arg(std::path::absolute(&self.0)?);
        helper.args(limits.words());
        helper.current_dir("/");
        helper.stdin(Stdio::null());
        helper.stdout(Stdio::null()).stderr(Stdio::null());
        helper.status().map(drop)
    }
}

/// The helper's side. The first process returns at once, and its child does the work.
pub(crate) fn run_in_background(arguments: &[OsString]) -> io::Result<()> {
    let [folder, max_age, max_size] = arguments else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let number = |word: &OsString| word.to_string_lossy().parse().map_err(io::Error::other);
    let limits = CacheLimits {
        max_age: Duration::from_secs(number(max_age)?),
        max_size: number(max_size)?,
    };
    let caches = Caches::at(folder);
    sys::close_inherited_descriptors()?;
    let stamp = open_or_create(&caches.0.join(STAMP))?;
    if !try_lock(&stamp)? || sys::fork()?.is_some() {
        return Ok(());
    }
    rustix::process::setsid()?;
    // The launcher holds its signals back, and they are inherited that way.
    nix::sys::signal::SigSet::all().thread_unblock()?;
    let _ = rustix::process::setpriority_process(None, LOWEST_PRIORITY);

    let mut evictions = caches.take_unreported();
    let outcome = caches.do_upkeep(limits, &mut evictions, &mut Pace::unlimited());
    if !evictions.is_empty() {
        evictions.truncate(MAX_UNREPORTED);
        let bytes = postcard::to_stdvec(&evictions).map_err(io::Error::other)?;
        fs::write(caches.0.join(UNREPORTED), bytes)?;
    }
    outcome
}

/// Notes the time and the `limits` of this upkeep.
///
/// On a full disk this fails, and the upkeep is needed all the more.
fn renew(stamp: &File, limits: CacheLimits) {
    let text = limits.words().join(" ");
    let _ = stamp.write_all_at(text.as_bytes(), 0);
    let _ = stamp.set_len(text.len() as u64);
}

impl CacheLimits {
    fn words(self) -> [String; 2] {
        [self.max_age.as_secs(), self.max_size].map(|number| number.to_string())
    }
}

impl Candidate {
    fn prepare(store: Store, pace: &mut Pace) -> io::Result<Self> {
        let last_use = store.last_use()?;
        // A stack that could not be merged shows the same, and is tried again the next time.
        let _ = compact(&store, pace);
        let bytes = match store.known_size()? {
            Some(bytes) => bytes,
            None => store.measure(pace)?,
        };
        Ok(Self {
            store,
            bytes,
            last_use,
        })
    }
}

fn compact(store: &Store, pace: &mut Pace) -> io::Result<()> {
    // A store of version 1 stays as it is until its project is used.
    if store.project()?.is_none() {
        return Ok(());
    }
    let Some(locked) = store.try_lock()? else {
        return Ok(());
    };
    locked.seal_abandoned()?;
    pace.give_way_to(Some(store.waiting()?));
    let outcome = locked.compact(pace);
    pace.give_way_to(None);
    outcome
}
