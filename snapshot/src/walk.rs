//! Takes a picture of a project, and saves the contents that the store lacks.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::content::{self, Failure, Hash};
use crate::dir::{self, Dir, Found, SECOND, TO_READ};
use crate::error::{Error, Result};
use crate::objects::Objects;
use crate::record::Scope;
use crate::rules::{IGNORE_FILE, OuterRules, REPOSITORY, Rules};
use crate::tools::is_a_tools_folder;
use crate::tree::{self, Entry, FileType, Folder, Leaf, Node, Reason, Stat};
use crate::workers::Counters;

/// Each level holds a descriptor and a piece of the stack.
const MAX_DEPTH: usize = 4096;
const MAX_PATH_BYTES: usize = 32 << 10;
/// A thread that waits for a parallel loop takes up other work on the same stack.
const MAX_PARALLEL_DEPTH: usize = 24;
/// Above this depth, running out of descriptors is not the tree's doing.
const SHALLOW: usize = 32;
/// An entry takes about this much memory in each picture.
const ENTRY_BYTES: usize = 150;
const MAX_ENTRIES: u64 = 4_000_000;
const MAX_NEW_ENTRIES: u64 = 1_000_000;
/// One command can write the rules, and the next a great many folders to match against them.
const MAX_MATCHING_TIME: Duration = Duration::from_secs(5);
/// Someone who changes a path this often in a row is not going to stop.
const MAX_ATTEMPTS: usize = 4;
/// Two changes within one tick of the clock get the same ctime. This is many ticks.
const SETTLING_TIME: i64 = SECOND / 10;
/// The same for a file system that records only whole seconds, or even ones.
const COARSE_SETTLING_TIME: i64 = 3 * SECOND;

/// What a walk needs to know.
pub(crate) struct Walk<'a> {
    pub(crate) objects: &'a Objects,
    pub(crate) scope: &'a Scope,
    /// An earlier picture. A file that has not changed since then is not read again.
    pub(crate) index: Option<&'a Entry>,
    /// The picture from the start of the run, whose folders and ignore rules this one keeps to.
    ///
    /// Without one, the walk fails unless it can save everything. With one, the command has had
    /// its turn, so what does not fit is only marked: otherwise a command could prevent its undo.
    pub(crate) baseline: Option<&'a Entry>,
    /// The most that the project's files may take.
    pub(crate) max_bytes: u64,
    /// The most that this walk may add to the store.
    pub(crate) max_added_bytes: u64,
    pub(crate) counters: &'a Counters,
}

struct Walker<'a> {
    walk: Walk<'a>,
    outer_rules: OuterRules,
    started: i64,
    new_entries: AtomicU64,
    total_bytes: AtomicU64,
    open_folders: AtomicU64,
    /// Half of the process's descriptors. The rest are for files, the store and the caller.
    max_open_folders: u64,
    matching_nanoseconds: AtomicU64,
    has_warned_of_rules: AtomicBool,
}

/// A folder that is being walked.
#[derive(Clone, Copy)]
struct Place<'a> {
    dir: &'a Dir,
    path: &'a [u8],
    depth: usize,
    index: Option<&'a Entry>,
    baseline: Option<&'a Entry>,
    rules: Option<&'a Rules<'a>>,
}

/// Why one name could not be taken into the picture.
enum Trouble {
    Project(io::Error),
    Fatal(Error),
}

type Attempt<T> = std::result::Result<T, Trouble>;

impl Walk<'_> {
    /// This must run on the workers.
    pub(crate) fn picture_of(self, project: &Path) -> Result<Entry> {
        let unreadable = |cause| Error::Project {
            path: project.into(),
            cause,
        };
        let dir = Dir::open_path(project, TO_READ).map_err(unreadable)?;
        let place = Place {
            dir: &dir,
            path: b"",
            depth: 0,
            index: self.index,
            baseline: self.baseline,
            rules: None,
        };
        let walker = Walker::new(self);
        let node = walker.folder(place).map_err(|trouble| match trouble {
            Trouble::Project(cause) => unreadable(cause),
            Trouble::Fatal(error) => error,
        })?;
        Ok(Entry {
            name: Box::default(),
            stat: dir.stat().map_err(unreadable)?,
            node,
        })
    }
}

impl<'w> Walker<'w> {
    fn new(walk: Walk<'w>) -> Self {
        Self {
            outer_rules: OuterRules::new(&walk.scope.outer_rules),
            walk,
            started: dir::file_clock(),
            new_entries: AtomicU64::new(0),
            total_bytes: AtomicU64::new(0),
            open_folders: AtomicU64::new(0),
            max_open_folders: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2,
            matching_nanoseconds: AtomicU64::new(0),
            has_warned_of_rules: AtomicBool::new(false),
        }
    }

    fn folder(&self, place: Place) -> Attempt<Node> {
        let (mut names, is_partial) = self.names(place)?;
        // The folder's rules come first, because its subfolders depend on them.
        let mut ignore_file = None;
        if let Some(position) = names.iter().position(|name| **name == *IGNORE_FILE) {
            ignore_file = self.entry(place, names.remove(position))?;
        }
        let rules = match self.walk.baseline {
            Some(_) => self.rules_from(place, tree::child(place.baseline, IGNORE_FILE))?,
            None => self.rules_from(place, ignore_file.as_ref())?,
        };
        let place = Place {
            rules: rules.as_ref().or(place.rules),
            ..place
        };

        let entry_for = |name| self.entry(place, name);
        let found: Vec<_> = if place.depth < MAX_PARALLEL_DEPTH {
            names.into_par_iter().map(entry_for).collect()
        } else {
            names.into_iter().map(entry_for).collect()
        };
        let mut entries = Vec::with_capacity(found.len() + 1);
        for entry in found {
            entries.extend(entry?);
        }
        if let Some(file) = ignore_file {
            let position = entries.partition_point(|entry| entry.name < file.name);
            entries.insert(position, file);
        }
        Ok(Node::Folder(share_or_keep(
            entries,
            is_partial,
            place.index,
        )))
    }

    /// The folder's names in order, and whether some had to be left out.
    fn names(&self, place: Place) -> Attempt<(Vec<Box<[u8]>>, bool)> {
        let limit = self.max_new_entries();
        let excluded = self.walk.scope.excluded_in(place.path);
        let mut names: Vec<Box<[u8]>> = Vec::with_capacity(tree::children(place.index).len());
        let mut is_partial = false;
        place.dir.list(|name| {
            if excluded.contains(&name) {
                return;
            }
            let is_new = tree::child(place.baseline, name).is_none();
            if is_new && self.new_entries.fetch_add(1, Relaxed) >= limit {
                is_partial = true;
                return;
            }
            names.push(name.into());
        })?;
        if is_partial && self.walk.baseline.is_none() {
            return Err(Error::TooMany(limit).into());
        }
        // A name that is renamed during the listing can be in it twice.
        names.sort_unstable();
        names.dedup();
        let count = names.len() as u64;
        self.walk.counters.entries.fetch_add(count, Relaxed);
        Ok((names, is_partial))
    }

    fn max_new_entries(&self) -> u64 {
        match self.walk.baseline {
            Some(_) => MAX_NEW_ENTRIES,
            None => MAX_ENTRIES,
        }
    }

    fn rules_from<'a>(&self, place: Place<'a>, file: Option<&Entry>) -> Result<Option<Rules<'a>>> {
        let Some((file, hash)) = file.zip(file.and_then(Entry::hash)) else {
            return Ok(None);
        };
        if Rules::has_room(place.rules, file.stat.size) {
            let text = self.walk.objects.read(hash)?;
            return Ok(Some(Rules::new(place.path, &text, place.rules)));
        }
        if self.walk.baseline.is_none() && !self.has_warned_of_rules.swap(true, Relaxed) {
            let path = tree::to_path(&tree::join(place.path, IGNORE_FILE));
            tracing::warn!("{path:?} has too many rules, so the folders that it ignores are saved");
        }
        Ok(None)
    }

    /// Gives `None` if the name has gone since it was listed.
    fn entry(&self, place: Place, name: Box<[u8]>) -> Result<Option<Entry>> {
        let failed = |cause| Error::Project {
            path: tree::to_path(&tree::join(place.path, &name)),
            cause,
        };
        let mut attempts = 0;
        loop {
            attempts += 1;
            let mut found = match place.dir.look_at(&name) {
                Ok(Some(found)) => found,
                Ok(None) => return Ok(None),
                // A mount can refuse even this, and so can a folder of another user.
                Err(error) if is_refusal(&error) => return Ok(Some(unknown(name))),
                Err(error) => return Err(failed(error)),
            };
            let node = match self.node(place, &name, &mut found) {
                Ok(node) => node,
                Err(Trouble::Fatal(error)) => return Err(error),
                Err(Trouble::Project(error)) if is_race(&error) && attempts < MAX_ATTEMPTS => {
                    continue;
                }
                Err(Trouble::Project(error)) => match reason_for(&error, place.depth) {
                    Some(reason) => unsaved(reason),
                    None => return Err(failed(error)),
                },
            };
            let stat = found.stat;
            return Ok(Some(Entry { name, stat, node }));
        }
    }

    /// `found` is brought up to date if the name is opened.
    fn node(&self, place: Place, name: &[u8], found: &mut Found) -> Attempt<Node> {
        if found.is_mount_point {
            return Ok(unsaved(Reason::MountPoint));
        }
        let leaf = match found.stat.file_type() {
            FileType::Folder => return self.subfolder(place, name, found),
            FileType::File => self.file(place, name, found)?,
            FileType::Link => self.link(place, name)?,
            FileType::Special => Leaf::Special(found.device),
        };
        Ok(Node::Leaf(leaf))
    }

    fn subfolder(&self, place: Place, name: &[u8], found: &Found) -> Attempt<Node> {
        let path = tree::join(place.path, name);
        let baseline = tree::child(place.baseline, name);
        if let Some(reason) = self.reason_to_skip(place, name, &path, baseline) {
            return Ok(unsaved(reason));
        }
        let dir = place.dir.open_folder(name, &found.stat, TO_READ)?;
        self.open_folders.fetch_add(1, Relaxed);
        let node = self.folder(Place {
            dir: &dir,
            path: &path,
            depth: place.depth + 1,
            index: tree::child(place.index, name),
            baseline,
            rules: place.rules,
        });
        self.open_folders.fetch_sub(1, Relaxed);
        node
    }

    fn reason_to_skip(
        &self,
        place: Place,
        name: &[u8],
        path: &[u8],
        baseline: Option<&Entry>,
    ) -> Option<Reason> {
        if place.depth >= MAX_DEPTH || path.len() > MAX_PATH_BYTES {
            return Some(Reason::TooDeep);
        }
        // A tree that took every descriptor would make the whole picture fail, and so its undo.
        if place.depth > SHALLOW && self.open_folders.load(Relaxed) >= self.max_open_folders {
            return Some(Reason::TooDeep);
        }
        match baseline {
            // What was not saved must never pass for new, or an undo would remove it.
            Some(entry) if entry.is_folder() => entry.unsaved(),
            // A folder that has taken a file's place must be known, so that it can be removed.
            Some(_) => None,
            None if name == REPOSITORY => Some(Reason::Repository),
            None if is_a_tools_folder(name) => None,
            None if self.is_ignored(path, place.rules) => Some(Reason::Ignored),
            None => None,
        }
    }

    /// Once a command's new folders have taken too long to match, the rest of them are saved.
    fn is_ignored(&self, path: &[u8], rules: Option<&Rules>) -> bool {
        let spent = Duration::from_nanos(self.matching_nanoseconds.load(Relaxed));
        if self.walk.baseline.is_some() && spent > MAX_MATCHING_TIME {
            return false;
        }
        let start = Instant::now();
        let is_ignored = self.outer_rules.ignores(path, rules);
        let nanoseconds = start.elapsed().as_nanos() as u64;
        self.matching_nanoseconds.fetch_add(nanoseconds, Relaxed);
        is_ignored
    }

    /// A long target counts as several entries, because hard links repeat it at no cost on the disk.
    fn link(&self, place: Place, name: &[u8]) -> Attempt<Leaf> {
        let target = place.dir.read_link(name)?;
        let weight = (target.len() / ENTRY_BYTES) as u64;
        let link = Leaf::Link(target);
        let known = tree::child(place.baseline, name).map(|entry| &entry.node);
        if weight == 0 || matches!(known, Some(Node::Leaf(leaf)) if *leaf == link) {
            return Ok(link);
        }
        let limit = self.max_new_entries();
        if self.new_entries.fetch_add(weight, Relaxed) < limit {
            return Ok(link);
        }
        match self.walk.baseline {
            Some(_) => Ok(Leaf::Unsaved(Reason::NoRoom)),
            None => Err(Error::TooMany(limit).into()),
        }
    }

    fn file(&self, place: Place, name: &[u8], found: &mut Found) -> Attempt<Leaf> {
        if self.walk.baseline.is_none() {
            let bytes = found.allocated_bytes.min(found.stat.size);
            if self.total_bytes.fetch_add(bytes, Relaxed) + bytes > self.walk.max_bytes {
                return Err(Error::TooLarge(self.walk.max_bytes).into());
            }
        }
        if let Some(known) = tree::child(place.index, name)
            && known.stat == found.stat
            && let Node::Leaf(leaf @ Leaf::File { is_settled, .. }) = &known.node
            && *is_settled
        {
            return Ok(leaf.clone());
        }

        let (file, opened) = place.dir.open_file(name)?;
        *found = opened;
        let hash = match self.save(&file, found) {
            Ok(hash) => hash,
            Err(Failure::Reading(error)) => return Err(error.into()),
            Err(Failure::Writing(error)) => return Ok(self.without_room(error)?),
        };
        let held_still = dir::look_at_open(&file)?.stat == found.stat;
        let is_settled = held_still && is_settled(&found.stat, self.started);
        Ok(Leaf::File { hash, is_settled })
    }

    fn save(&self, file: &File, found: &Found) -> std::result::Result<Hash, Failure> {
        let Walk { objects, .. } = self.walk;
        let length = found.stat.size;
        let bytes = found.allocated_bytes.min(length);
        if bytes > self.walk.max_bytes {
            return Err(Failure::Writing(over_the_limit()));
        }
        // Hard links and sparse files can make a small disk hold any amount to read.
        let max_bytes_read = self.walk.max_bytes.saturating_mul(2);
        let hash = content::scan(file, length, |offset, block| {
            let count = block.len() as u64;
            let before = self.walk.counters.bytes_read.fetch_add(count, Relaxed);
            if offset > 0 && before > max_bytes_read {
                return Err(over_the_limit());
            }
            Ok(())
        })?;
        if objects.has(hash, length).map_err(Failure::Writing)? {
            return Ok(hash);
        }
        if objects.added_bytes().saturating_add(bytes) > self.walk.max_added_bytes {
            return Err(Failure::Writing(over_the_limit()));
        }
        objects.add_file(file, length, hash)
    }

    fn without_room(&self, error: io::Error) -> Result<Leaf> {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let lacks_room = matches!(error.kind(), FileTooLarge | QuotaExceeded | StorageFull);
        if lacks_room && self.walk.baseline.is_some() {
            return Ok(Leaf::Unsaved(Reason::NoRoom));
        }
        if error
            .get_ref()
            .is_some_and(|inner| inner.is::<OverTheLimit>())
        {
            return Err(Error::TooLarge(self.walk.max_bytes));
        }
        Err(Error::Store(error))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("over the limit")]
struct OverTheLimit;

fn over_the_limit() -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, OverTheLimit)
}

/// Takes the index's own folder if nothing differs, which spares memory, writing and comparing.
fn share_or_keep(entries: Vec<Entry>, is_partial: bool, index: Option<&Entry>) -> Arc<Folder> {
    if let Some(known) = index.and_then(Entry::folder)
        && known.is_partial == is_partial
        && known.entries.len() == entries.len()
        && (entries.iter().zip(&known.entries)).all(|(ours, theirs)| ours.is_identical_to(theirs))
    {
        return known.clone();
    }
    Arc::new(Folder {
        entries,
        is_partial,
        stored_as: Default::default(),
    })
}

fn is_settled(stat: &Stat, read_after: i64) -> bool {
    let time = match stat.changed % SECOND {
        0 => COARSE_SETTLING_TIME,
        _ => SETTLING_TIME,
    };
    stat.changed < read_after - time
}

fn unsaved(reason: Reason) -> Node {
    Node::Leaf(Leaf::Unsaved(reason))
}

/// An entry of which only the name is known. It may be a folder, so it counts as one.
fn unknown(name: Box<[u8]>) -> Entry {
    let stat = Stat {
        mode: rustix::fs::FileType::Directory.as_raw_mode(),
        ..Stat::default()
    };
    let node = unsaved(Reason::Unreadable);
    Entry { name, stat, node }
}

/// Whether the name was removed, or given to something else, between two calls.
fn is_race(error: &io::Error) -> bool {
    use Errno as E;
    let races = [E::NOENT, E::NOTDIR, E::LOOP, E::INVAL, E::NXIO, E::STALE];
    Errno::from_io_error(error).is_some_and(|errno| races.contains(&errno))
}

/// A lease gives `AGAIN`, and a FUSE mount whose server has gone gives `NOTCONN`.
fn is_refusal(error: &io::Error) -> bool {
    use Errno as E;
    let refusals = [E::ACCESS, E::PERM, E::AGAIN, E::NOTCONN, E::ROFS];
    Errno::from_io_error(error).is_some_and(|errno| refusals.contains(&errno))
}

/// Gives `None` for an error that is the machine's and not the tree's, such as a failing disk.
fn reason_for(error: &io::Error, depth: usize) -> Option<Reason> {
    if Errno::from_io_error(error) == Some(Errno::MFILE) && depth > SHALLOW {
        return Some(Reason::TooDeep);
    }
    (is_race(error) || is_refusal(error)).then_some(Reason::Unreadable)
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Project(error)
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed_at(changed: i64) -> Stat {
        Stat {
            changed,
            ..Stat::default()
        }
    }

    #[test]
    fn a_file_that_was_read_just_after_a_change_is_not_trusted() {
        let stat = changed_at(9 * SECOND + 1);
        assert!(!is_settled(&stat, 9 * SECOND + SECOND / 100));
        assert!(is_settled(&stat, 10 * SECOND));
    }

    #[test]
    fn whole_seconds_take_longer_to_settle() {
        let stat = changed_at(9 * SECOND);
        assert!(!is_settled(&stat, 11 * SECOND));
        assert!(is_settled(&stat, 13 * SECOND));
    }

    #[test]
    fn a_long_link_counts_as_several_entries() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("x".repeat(4000), root.join("link")).unwrap();
        let baseline = unknown(Box::default());
        let scope = Scope {
            outer_rules: Vec::new(),
            excluded: Vec::new(),
            hidden: Vec::new(),
        };
        let objects = Objects::in_folder(root.join("objects"));
        let counters = Counters::default();
        let walker = Walker::new(Walk {
            objects: &objects,
            scope: &scope,
            index: None,
            baseline: Some(&baseline),
            max_bytes: u64::MAX,
            max_added_bytes: u64::MAX,
            counters: &counters,
        });
        let dir = Dir::open_path(&root, TO_READ).unwrap();
        let place = Place {
            dir: &dir,
            path: b"",
            depth: 0,
            index: None,
            baseline: Some(&baseline),
            rules: None,
        };
        walker.new_entries.store(MAX_NEW_ENTRIES - 10, Relaxed);
        assert!(matches!(walker.link(place, b"link"), Ok(Leaf::Link(_))));
        let second = walker.link(place, b"link");
        assert!(matches!(second, Ok(Leaf::Unsaved(Reason::NoRoom))));
    }
}
