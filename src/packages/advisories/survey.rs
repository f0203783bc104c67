//! Finds the files under a path, and tells whether any has changed without reading them.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// This also ends a loop of symlinks.
const MAX_DEPTH: usize = 16;
const MAX_FILES: u64 = 5_000_000;
/// Up to this many files are looked at before the start, which takes a few milliseconds.
pub(super) const MAX_FILES_CHECKED_AT_ONCE: u64 = 2000;
/// If there are more, only this many folders are.
const MAX_TOPS: usize = 500;
/// The kernel's clock for files advances at least this often.
const TICK: Duration = Duration::from_millis(20);
/// The same on a file system that keeps no fractions of a second.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// What changes when a file under a path does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamps {
    /// The uppermost folders with their depths and stamps. Most updates add a name to one of them.
    tops: BTreeSet<(usize, OsString, u128)>,
    /// The sum of all stamps, which does not depend on their order.
    sum: u128,
    /// How many files and folders there are, whether they hold records or not.
    files: u64,
}

pub(super) struct Survey {
    pub(super) stamps: Stamps,
    pub(super) last_change: SystemTime,
    pub(super) bytes: u64,
}

/// What a name under a path stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Folder,
    Record,
    Zip,
    /// A README, for example.
    Other,
}

type Visitor<'a> = dyn FnMut(&Path, &Metadata, Kind) -> Result<()> + 'a;

impl Stamps {
    /// Whether there are too many files to look at before the start.
    pub(super) fn is_large(&self) -> bool {
        self.files > MAX_FILES_CHECKED_AT_ONCE
    }

    pub(super) fn tops_are_unchanged(&self) -> bool {
        self.tops.iter().all(|(_, path, recorded)| {
            let path = Path::new(path);
            let metadata = path.metadata();
            metadata.is_ok_and(|metadata| stamp(path, &metadata) == *recorded)
        })
    }

    fn add(&mut self, path: &Path, metadata: &Metadata) {
        let stamp = stamp(path, metadata);
        self.sum = self.sum.wrapping_add(stamp);
        if metadata.is_dir() {
            self.tops.insert((path.iter().count(), path.into(), stamp));
            if self.tops.len() > MAX_TOPS {
                self.tops.pop_last();
            }
        }
    }
}

impl Survey {
    pub(super) fn take(path: &Path) -> Result<Self> {
        let mut stamps = Stamps::default();
        let mut last_change = SystemTime::UNIX_EPOCH;
        let mut bytes = 0;
        walk(path, &mut |file, metadata, kind| {
            stamps.files += 1;
            ensure!(
                stamps.files <= MAX_FILES,
                "the advisories {path:?} have more than {MAX_FILES} files"
            );
            if kind != Kind::Other {
                stamps.add(file, metadata);
                last_change = last_change.max(changed_at(metadata));
                bytes = metadata.size().saturating_add(bytes);
            }
            Ok(())
        })?;
        Ok(Self {
            stamps,
            last_change,
            bytes,
        })
    }

    /// Two changes within one tick leave the same stamp. After this wait, any change leaves a new one.
    pub(super) fn wait_for_next_tick(&self) {
        let since_epoch = self.last_change.duration_since(SystemTime::UNIX_EPOCH);
        let is_coarse = since_epoch.is_ok_and(|time| time.subsec_nanos() == 0);
        let tick = if is_coarse { COARSE_TICK } else { TICK };
        let age = self.last_change.elapsed().unwrap_or_default();
        std::thread::sleep(tick.saturating_sub(age));
    }
}

impl Kind {
    pub(super) fn of_file(path: &Path) -> Self {
        match path.extension() {
            Some(ending) if ending.eq_ignore_ascii_case("json") => Self::Record,
            Some(ending) if ending.eq_ignore_ascii_case("zip") => Self::Zip,
            _ => Self::Other,
        }
    }
}

/// Visits `path` and everything under it that is not hidden. Symlinks are followed.
///
/// If `path` is a file, it is never of the kind `Other`, whatever its name.
pub(super) fn walk(path: &Path, visit: &mut Visitor<'_>) -> Result<()> {
    let metadata = path.metadata().with_context(|| cannot_read(path))?;
    let kind = match kind_of(path, &metadata)? {
        Kind::Other if !metadata.is_file() => bail!("{path:?} is neither a file nor a folder"),
        Kind::Other => Kind::Record,
        kind => kind,
    };
    visit(path, &metadata, kind)?;
    if kind == Kind::Folder {
        walk_folder(path, 1, visit)?;
    }
    Ok(())
}

fn walk_folder(folder: &Path, depth: usize, visit: &mut Visitor<'_>) -> Result<()> {
    ensure!(
        depth <= MAX_DEPTH,
        "{folder:?} is more than {MAX_DEPTH} folders deep, or in a loop of symlinks"
    );
    for entry in fs::read_dir(folder).with_context(|| cannot_read(folder))? {
        let entry = entry.with_context(|| cannot_read(folder))?;
        let path = entry.path();
        if path.file_name().is_some_and(is_hidden) {
            continue;
        }
        let mut metadata = entry.metadata().with_context(|| cannot_read(&path))?;
        if metadata.is_symlink() {
            metadata = path.metadata().with_context(|| cannot_read(&path))?;
        }
        let kind = kind_of(&path, &metadata)?;
        visit(&path, &metadata, kind)?;
        if kind == Kind::Folder {
            walk_folder(&path, depth + 1, visit)?;
        }
    }
    Ok(())
}

/// This leaves out `.git`, and the files that editors and macOS put beside a record.
pub(super) fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

fn kind_of(path: &Path, metadata: &Metadata) -> Result<Kind> {
    if metadata.is_dir() {
        return Ok(Kind::Folder);
    }
    let kind = Kind::of_file(path);
    ensure!(
        kind == Kind::Other || metadata.is_file(),
        "{path:?} is not a regular file"
    );
    Ok(kind)
}

/// The device is left out, because its number can change at a restart.
fn stamp(path: &Path, metadata: &Metadata) -> u128 {
    let numbers = [
        metadata.ino(),
        metadata.size(),
        metadata.ctime().cast_unsigned(),
        metadata.ctime_nsec().cast_unsigned(),
        metadata.mtime().cast_unsigned(),
    ];
    let mut hasher = blake3::Hasher::new();
    hasher.update(numbers.map(u64::to_le_bytes).as_flattened());
    hasher.update(path.as_os_str().as_encoded_bytes());
    let mut start = [0; 16];
    start.copy_from_slice(&hasher.finalize().as_bytes()[..16]);
    u128::from_le_bytes(start)
}

/// No program can set this time, as it can the time of the last write.
fn changed_at(metadata: &Metadata) -> SystemTime {
    let seconds = u64::try_from(metadata.ctime()).unwrap_or_default();
    let nanoseconds = u32::try_from(metadata.ctime_nsec()).unwrap_or_default();
    let time = SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds, nanoseconds));
    time.unwrap_or(SystemTime::UNIX_EPOCH)
}

pub(super) fn cannot_read(path: &Path) -> String {
    format!("cannot read the advisories {path:?}")
}
