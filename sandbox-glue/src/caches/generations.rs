//! The sealed slots of a store, which runs stack under their own.
//!
//! Each is named for the range of numbers that it stands for, such as `3-3`. A run holds a shared
//! lock on each one that it stacks, and only those that nobody holds are changed.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use super::store::Locked;
use super::tree::{self, Beneath, Pace};
use super::{entries, if_found, lock_if_idle, make_private_folders, names};

/// Above this height, generations that are held are replaced by a copy of them all.
const HIGH_STACK: usize = 8;
/// No run stacks more. The kernel takes at most 255 bytes for their names.
const MAX_STACK: usize = 24;
/// A copy is put together under this name, which is no generation's.
const UNFINISHED: &str = "unfinished";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Generation {
    first: u64,
    last: u64,
    path: PathBuf,
}

/// The generations of a store.
struct Listing {
    /// Those that a new run stacks, the oldest first.
    current: Vec<Generation>,
    /// Those that a copy has replaced. They stay until their last run ends.
    replaced: Vec<Generation>,
}

/// The generations that one run holds.
#[derive(Default)]
pub(crate) struct Stack {
    /// The newest comes first.
    pub(crate) folders: Vec<PathBuf>,
    locks: Vec<File>,
}

impl Stack {
    pub(crate) fn locks(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.locks.iter().map(AsFd::as_fd)
    }
}

impl Locked<'_> {
    /// Locks the generations for a new run to stack.
    ///
    /// Also gives the reason if there were too many, and some had to be left out.
    pub(crate) fn hold_generations(&self) -> io::Result<(Stack, Option<io::Error>)> {
        let mut current = self.list()?.current;
        let mut failure = None;
        if current.len() > MAX_STACK {
            failure = self.compact(&mut Pace::unlimited()).err();
            current = self.list()?.current;
        }
        let mut stack = Stack::default();
        for generation in current.into_iter().take(MAX_STACK).rev() {
            let lock = File::open(&generation.path)?;
            lock.try_lock_shared()?;
            stack.locks.push(lock);
            stack.folders.push(generation.path);
        }
        Ok((stack, failure))
    }

    /// The newest comes first.
    pub(super) fn current_generations(&self) -> io::Result<Vec<PathBuf>> {
        let current = self.list()?.current.into_iter().rev();
        Ok(current.map(|generation| generation.path).collect())
    }

    /// Makes `folder` the newest generation.
    pub(super) fn add_generation(&self, folder: &Path) -> io::Result<PathBuf> {
        let current = self.list()?.current;
        let number = current.last().map_or(1, |newest| newest.last + 1);
        make_private_folders(&self.store.generations())?;
        let path = self.path_of(number, number);
        fs::rename(folder, &path)?;
        Ok(path)
    }

    /// Makes the stack as low as the runs that hold it allow. What it shows stays the same.
    pub(super) fn compact(&self, pace: &mut Pace) -> io::Result<()> {
        tree::remove(&self.store.generations().join(UNFINISHED), pace)?;
        self.remove_replaced(pace)?;
        let merged = self.merge_idle(pace);
        let current = self.list()?.current;
        if current.len() <= HIGH_STACK {
            return merged;
        }
        // Runs that always overlap never leave a generation idle. The oldest is the largest by far.
        self.replace_with_copy(&current, pace)?;
        self.remove_replaced(pace)
    }

    fn remove_replaced(&self, pace: &mut Pace) -> io::Result<()> {
        for generation in self.list()?.replaced {
            if let Some(_lock) = lock_if_idle(&generation.path)? {
                self.store.forget_size();
                tree::remove(&generation.path, pace)?;
            }
        }
        Ok(())
    }

    /// Merges each row of neighbours that no run holds into the oldest of them.
    fn merge_idle(&self, pace: &mut Pace) -> io::Result<()> {
        let Listing { current, replaced } = self.list()?;
        let mut target: Option<(&Generation, File)> = None;
        for generation in &current {
            let Some(lock) = lock_if_idle(&generation.path)? else {
                target = None;
                continue;
            };
            // Without this one's name, those that it replaced would count as current again.
            let must_stay = replaced.iter().any(|other| generation.replaces(other));
            match &target {
                Some((older, _)) if !must_stay => {
                    self.store.forget_size();
                    let beneath = &current[..current.partition_point(|other| other < older)];
                    merge_generation(&generation.path, &older.path, beneath, pace)?;
                }
                _ => target = Some((generation, lock)),
            }
        }
        Ok(())
    }

    /// Adds one generation that stands for all the `current` ones but the oldest.
    fn replace_with_copy(&self, current: &[Generation], pace: &mut Pace) -> io::Result<()> {
        let (beneath, originals) = current.split_at(1);
        let [oldest, .., newest] = originals else {
            return Ok(());
        };
        self.store.forget_size();
        let unfinished = self.store.generations().join(UNFINISHED);
        let whole = unfinished.join("whole");
        let part = unfinished.join("part");
        make_private_folders(&whole)?;
        for generation in originals {
            tree::copy_by_links(&generation.path, &part, pace)?;
            merge_generation(&part, &whole, beneath, pace)?;
        }
        fs::rename(whole, self.path_of(oldest.first, newest.last))?;
        fs::remove_dir(unfinished)
    }

    /// Moves what the generations keep under `name` into the plain layer of that name.
    ///
    /// The kernel must have refused an overlay of them, so that none is mounted.
    pub(crate) fn make_plain(&self, name: &Path) -> io::Result<PathBuf> {
        let plain = self.store.plain_layers().join(name);
        make_private_folders(&plain)?;
        for generation in self.list()?.current {
            let layer = generation.path.join(name);
            if if_found(layer.symlink_metadata())?.is_some() {
                tree::merge(
                    &layer,
                    &plain,
                    &Beneath::Only(Vec::new()),
                    &mut Pace::unlimited(),
                )?;
            }
        }
        Ok(plain)
    }

    fn list(&self) -> io::Result<Listing> {
        let found = entries(&self.store.generations())?;
        let mut all: Vec<_> = found.into_iter().filter_map(Generation::parse).collect();
        all.sort();
        let is_replaced = |one: &Generation| all.iter().any(|other| other.replaces(one));
        let (replaced, current) = all.iter().cloned().partition(is_replaced);
        Ok(Listing { current, replaced })
    }

    fn path_of(&self, first: u64, last: u64) -> PathBuf {
        self.store.generations().join(format!("{first}-{last}"))
    }
}

/// Merges each layer of `upper` into its namesake in `lower`.
///
/// The `older` generations are all those under `lower`.
fn merge_generation(
    upper: &Path,
    lower: &Path,
    older: &[Generation],
    pace: &mut Pace,
) -> io::Result<()> {
    for layer in entries(upper)? {
        let name = layer.file_name().unwrap_or_default();
        // A kill can leave a file of the slot's own among the layers.
        if !layer.symlink_metadata()?.is_dir() {
            fs::remove_file(&layer)?;
            continue;
        }
        let beneath = match names::cache_of(name) {
            Some(cache) => {
                let layers = older.iter().map(|generation| generation.path.join(name));
                Beneath::Only(layers.chain([cache]).collect())
            }
            None => Beneath::Anything,
        };
        tree::merge(&layer, &lower.join(name), &beneath, pace)?;
    }
    fs::remove_dir(upper)
}

impl Generation {
    fn parse(path: PathBuf) -> Option<Self> {
        let (first, last) = path.file_name()?.to_str()?.split_once('-')?;
        Some(Self {
            first: first.parse().ok()?,
            last: last.parse().ok()?,
            path,
        })
    }

    fn replaces(&self, other: &Self) -> bool {
        self != other && self.first <= other.first && other.last <= self.last
    }
}
