//! Finds the programs that a command installed in its layers.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use serde::{Deserialize, Serialize};

use super::entries;
use super::names::layer_name;
use crate::{resolve, wire};

const ANY_NAME: &str = "*";
/// This runs at the end of every command, so a crowded folder is not read to its end.
const MAX_FOLDERS: usize = 64;
const MAX_FILES: usize = 512;
const MAX_PROGRAMS: usize = 32;

/// What a command did with layers that are kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CacheUse {
    /// The programs that it installed there, by their paths as it saw them. There are at most 32.
    #[serde(with = "wire::Paths")]
    pub programs: Vec<PathBuf>,
    /// Whether the layers are likely to have grown.
    pub(crate) has_written: bool,
}

/// Looks in the layers that lie in the `holders`, for what has changed `since` then.
///
/// [`Rules::program_places`](crate::Rules::program_places) describes the `places`. What cannot be
/// looked at is passed over, since it only goes unmentioned.
pub(crate) fn installed(
    places: &[PathBuf],
    holders: &[PathBuf],
    since: SystemTime,
) -> Vec<PathBuf> {
    let mut search = Search {
        since,
        programs: Vec::new(),
    };
    let mut layers: BTreeMap<OsString, Vec<PathBuf>> = BTreeMap::new();
    for holder in holders {
        for layer in entries(holder).unwrap_or_default() {
            let name = layer.file_name().unwrap_or_default().to_owned();
            layers.entry(name).or_default().push(layer);
        }
    }
    for place in places {
        let fixed: PathBuf = place.iter().take_while(|step| *step != ANY_NAME).collect();
        let rest = place.strip_prefix(&fixed).unwrap_or(place);
        let fixed = resolve(&fixed).path;
        let place = fixed.join(rest);
        for cache in fixed.ancestors() {
            let name = layer_name(cache);
            for layer in layers.get(&name).into_iter().flatten() {
                let steps: Vec<_> = place.iter().skip(cache.iter().count()).collect();
                if let Some(layer) = open(CWD, layer) {
                    search.follow(&layer, cache, &steps);
                }
            }
        }
    }
    search.programs.sort();
    search.programs.dedup();
    search.programs.truncate(MAX_PROGRAMS);
    search.programs
}

struct Search {
    since: SystemTime,
    programs: Vec<PathBuf>,
}

impl Search {
    /// The command knows `folder` as `path`.
    fn follow(&mut self, folder: &OwnedFd, path: &Path, steps: &[&OsStr]) {
        match steps {
            [] => {}
            [last] if *last == ANY_NAME => self.add_programs(folder, path),
            [receipt] => {
                if look(folder, receipt).is_some_and(|found| self.is_new_file(&found)) {
                    self.programs.push(path.to_owned());
                }
            }
            [step, rest @ .., last] => {
                let choices = if *step == ANY_NAME {
                    names(folder, MAX_FOLDERS)
                } else {
                    vec![step.to_os_string()]
                };
                // The steps up to the next `*` are taken in one call.
                let fixed = rest.iter().take_while(|step| **step != ANY_NAME).count();
                let steps_left = [&rest[fixed..], &[*last]].concat();
                for choice in choices {
                    let mut way = PathBuf::from(choice);
                    way.extend(&rest[..fixed]);
                    if let Some(inner) = open(folder, &way) {
                        self.follow(&inner, &path.join(way), &steps_left);
                    }
                }
            }
        }
    }

    fn add_programs(&mut self, folder: &OwnedFd, path: &Path) {
        if !fs::fstat(folder).is_ok_and(|found| self.is_new(&found)) {
            return;
        }
        for name in names(folder, MAX_FILES) {
            if let Some(found) = look(folder, &name)
                && self.is_new_file(&found)
                && Mode::from_raw_mode(found.st_mode).contains(Mode::XUSR)
            {
                self.programs.push(path.join(name));
            }
        }
    }

    fn is_new_file(&self, found: &Stat) -> bool {
        let kind = FileType::from_raw_mode(found.st_mode);
        (kind.is_file() || kind.is_symlink()) && self.is_new(found)
    }

    /// An installer can set a file's other times as it likes.
    fn is_new(&self, found: &Stat) -> bool {
        let changed = Duration::new(found.st_ctime as u64, found.st_ctime_nsec as u32);
        let since = self.since.duration_since(SystemTime::UNIX_EPOCH);
        since.is_ok_and(|since| changed >= since)
    }
}

fn open(folder: impl AsFd, path: &Path) -> Option<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    fs::openat2(
        folder,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
    .ok()
}

fn look(folder: &OwnedFd, name: &OsStr) -> Option<Stat> {
    fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok()
}

/// As in a shell, `*` matches no name that starts with a dot.
fn names(folder: &OwnedFd, limit: usize) -> Vec<OsString> {
    let listing = Dir::read_from(folder).into_iter().flatten();
    let mut names = Vec::new();
    for entry in listing.map_while(Result::ok).take(limit) {
        let name = entry.file_name().to_bytes();
        if !name.starts_with(b".") {
            names.push(OsStr::from_bytes(name).to_owned());
        }
    }
    names
}
