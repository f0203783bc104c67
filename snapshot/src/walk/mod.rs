//! Takes a picture of a project, and saves the contents that the store lacks.

mod leaves;
mod trouble;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use rustix::process::{Resource, getrlimit};

use self::trouble::{Attempt, SHALLOW, Trouble, is_race, is_refusal, reason_for};
use crate::clock;
use crate::dir::{Dir, Found, TO_READ};
use crate::error::{Error, Result};
use crate::gitignore::{IGNORE_FILE, OuterRules, REPOSITORY, Rules};
use crate::objects::Objects;
use crate::record::Scope;
use crate::tools::is_a_tools_folder;
use crate::tree::{self, Entry, FileType, Folder, Leaf, Node, Reason, Stat};
use crate::workers::Counters;

/// Each level holds a descriptor and a piece of the stack.
const MAX_DEPTH: usize = 4096;
const MAX_PATH_BYTES: usize = 32 << 10;
/// A thread that waits for a parallel loop takes up other work on the same stack.
const MAX_PARALLEL_DEPTH: usize = 24;
/// A first picture of more entries fails.
const MAX_ENTRIES: u64 = 4_000_000;
/// A later picture leaves out the new entries beyond these.
const MAX_NEW_ENTRIES: u64 = 1_000_000;
/// One command can write the rules, and the next a great many folders to match against them.
const MAX_MATCHING_TIME: Duration = Duration::from_secs(5);
/// Someone who changes a path this often in a row is not going to stop.
const MAX_ATTEMPTS: usize = 4;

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

/// A walk that is going on, with the counts that its threads share.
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
            started: clock::now(),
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
        let Some(file) = file else {
            return Ok(None);
        };
        let Some(hash) = file.hash() else {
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
