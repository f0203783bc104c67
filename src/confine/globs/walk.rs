//! One walk through a folder, for all the globs that start there.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::DirEntry;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use globset::GlobSet;
use outgate_sandbox::resolve;
use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::Covered;
use super::mounts::{Mounts, Terrain};
use super::pattern::{Exceptions, FileGlob, Guide};
use crate::files::means_absent;

/// Each match takes a mount.
const MAX_MATCHES: usize = 10_000;
/// Listing this many entries takes seconds.
const MAX_ENTRIES: usize = 5_000_000;

/// One glob, and what it has been found to cover so far.
pub(super) struct Search<'a> {
    pub(super) glob: FileGlob,
    pub(super) exceptions: Exceptions,
    pub(super) covered: Covered<'a>,
}

/// A folder that a walk goes on from.
pub(super) struct Start {
    /// Its path as the globs see it, which may lead through symlinks.
    pub(super) relative: PathBuf,
    pub(super) real: PathBuf,
    /// How many levels of entries are looked at.
    pub(super) levels: usize,
}

/// A folder to list, and the numbers of the searches that may find something in it.
struct Task {
    start: Start,
    searches: Vec<usize>,
}

pub(super) struct Walk<'a, 'm> {
    searches: Vec<Search<'a>>,
    /// These two have an item for each search, in the same order.
    globs: GlobSet,
    guides: Vec<Guide>,
    mounts: &'m Mounts,
    tasks: Vec<Task>,
    /// For each link that was followed: its target, the end of its path, and the searches.
    followed: HashSet<(PathBuf, PathBuf, Vec<usize>)>,
    entries_seen: usize,
}

impl<'a, 'm> Walk<'a, 'm> {
    pub(super) fn new(searches: Vec<Search<'a>>, mounts: &'m Mounts) -> Result<Self> {
        Ok(Self {
            globs: GlobSet::new(searches.iter().map(|search| &search.glob.rest))?,
            guides: searches.iter().map(|search| search.glob.guide()).collect(),
            searches,
            mounts,
            tasks: Vec::new(),
            followed: HashSet::new(),
            entries_seen: 0,
        })
    }

    pub(super) fn run(mut self, starts: Vec<Start>) -> Result<Vec<Covered<'a>>> {
        for start in starts {
            let searches = (0..self.searches.len()).collect();
            self.tasks.push(Task { start, searches });
        }
        while let Some(task) = self.tasks.pop() {
            self.list(&task)?;
        }
        let searches = self.searches.into_iter();
        Ok(searches.map(|search| search.covered).collect())
    }

    fn list(&mut self, task: &Task) -> Result<()> {
        let folder = &task.start.real;
        let entries = match folder.read_dir() {
            Ok(entries) => entries,
            Err(error) => {
                self.give_up(folder, &error, &task.searches);
                return Ok(());
            }
        };
        for entry in entries {
            match entry {
                Ok(entry) => self.look_at(&entry, task)?,
                Err(error) => {
                    self.give_up(folder, &error, &task.searches);
                    break;
                }
            }
        }
        Ok(())
    }

    fn look_at(&mut self, entry: &DirEntry, task: &Task) -> Result<()> {
        self.entries_seen += 1;
        ensure!(
            self.entries_seen <= MAX_ENTRIES,
            "{}: there are more than {MAX_ENTRIES} paths to search; start it with a smaller folder",
            self.searches[task.searches[0]].covered.rule.describe()
        );
        let name = entry.file_name();
        let relative = task.start.relative.join(&name);
        let mut denying = self.globs.matches(&relative);
        denying.retain(|&number| {
            task.searches.contains(&number) && !self.searches[number].leaves_alone(&relative)
        });
        for &number in &denying {
            self.searches[number].add_match(entry.path(), &relative)?;
        }

        let kind = match entry.file_type() {
            Ok(kind) => kind,
            Err(error) => {
                self.give_up(&entry.path(), &error, &task.searches);
                return Ok(());
            }
        };
        if !(kind.is_dir() || kind.is_symlink()) || task.start.levels == 1 {
            return Ok(());
        }
        // A denial of a folder already covers what is in it.
        let mut searches = task.searches.clone();
        searches.retain(|&number| {
            !denying.contains(&number) && self.leads_into(number, &name, &relative)
        });
        let start = Start {
            relative,
            real: entry.path(),
            levels: task.start.levels - 1,
        };
        if kind.is_dir() {
            self.enter(Task { start, searches });
        } else {
            self.follow(Task { start, searches });
        }
        Ok(())
    }

    fn leads_into(&self, number: usize, name: &OsStr, relative: &Path) -> bool {
        let depth = relative.iter().count() - 1;
        self.guides[number].leads_into(name, depth)
            && !self.searches[number].leaves_all_alone_in(relative)
    }

    fn enter(&mut self, task: Task) {
        let folder = &task.start.real;
        if !task.searches.is_empty() && may_enter(self.mounts.terrain(folder), folder) {
            self.tasks.push(task);
        }
    }

    /// `task` starts at a symlink.
    fn follow(&mut self, mut task: Task) {
        task.searches
            .retain(|&number| self.searches[number].covered.rule.reach.follow_links);
        if task.searches.is_empty() {
            return;
        }
        let link = &task.start.real;
        // Resolving the link would already wake an automount, so its text is judged first.
        let written = match written_target(link) {
            Ok(written) => written,
            Err(error) => return self.give_up(link, &error, &task.searches),
        };
        if !may_enter(self.mounts.terrain_up_to(&written), link) {
            return;
        }
        let target = resolve(link).path;
        let top = &self.searches[task.searches[0]].glob.folder;
        let leads_back_up = link.starts_with(&target) || top.starts_with(&target);
        if leads_back_up || !may_enter(self.mounts.terrain_up_to(&target), link) {
            return;
        }
        let visit = (target.clone(), self.ending(&task), task.searches.clone());
        if self.followed.insert(visit) {
            task.start.real = target;
            self.tasks.push(task);
        }
    }

    /// The part of a link's path that the globs can tell from another link's, last name first.
    fn ending(&self, task: &Task) -> PathBuf {
        let globs = task
            .searches
            .iter()
            .map(|&number| &self.searches[number].glob);
        let length = globs.map(FileGlob::named_folders).max().unwrap_or(0);
        task.start.relative.iter().rev().take(length).collect()
    }

    fn give_up(&mut self, path: &Path, error: &io::Error, searches: &[usize]) {
        let Some(folder) = folder_to_close(path, error) else {
            return;
        };
        tracing::warn!(
            "{folder:?} cannot be searched for denied paths, so all of it is denied: {error}"
        );
        for &number in searches {
            let covered = &mut self.searches[number].covered;
            covered.unsearched.insert(folder.clone());
        }
    }
}

impl Search<'_> {
    fn leaves_alone(&self, relative: &Path) -> bool {
        self.exceptions.cover(&self.glob.folder.join(relative))
    }

    fn leaves_all_alone_in(&self, relative: &Path) -> bool {
        !self.exceptions.is_empty()
            && self
                .exceptions
                .cover_all_in(&self.glob.folder.join(relative))
    }

    fn add_match(&mut self, path: PathBuf, relative: &Path) -> Result<()> {
        let as_matched = self.glob.folder.join(relative);
        if as_matched != path {
            self.covered.through_links.insert(as_matched);
        }
        self.covered.paths.insert(path);
        ensure!(
            self.covered
                .paths
                .len()
                .max(self.covered.through_links.len())
                <= MAX_MATCHES,
            "{}: it matches more than {MAX_MATCHES} paths; deny their folder instead",
            self.covered.rule.describe()
        );
        Ok(())
    }
}

fn may_enter(terrain: Terrain, path: &Path) -> bool {
    if terrain == Terrain::Automount {
        tracing::warn!("{path:?} is not searched for denied paths, because it is not mounted yet");
    }
    terrain == Terrain::Files
}

/// Where `link` leads if no other link lies on the way.
fn written_target(link: &Path) -> io::Result<PathBuf> {
    let mut target = PathBuf::new();
    for component in link.with_file_name(link.read_link()?).components() {
        if component == Component::ParentDir {
            target.pop();
        } else {
            target.push(component);
        }
    }
    Ok(target)
}

/// What to deny whole, now that looking at `path` has given `error`.
///
/// That is nothing if nothing is there, or if the command cannot get in either.
pub(super) fn folder_to_close(path: &Path, error: &io::Error) -> Option<PathBuf> {
    let is_a_loop = Errno::from_io_error(error) == Some(Errno::LOOP);
    if means_absent(error) || is_a_loop {
        return None;
    }
    for folder in path.ancestors() {
        let Ok(metadata) = folder.symlink_metadata() else {
            continue;
        };
        // An owner can change a folder's mode. A folder that can be entered gives its files to
        // whoever knows their names.
        let is_the_users = metadata.uid() == rustix::process::getuid().as_raw();
        let could_get_in = is_the_users || access(folder, Access::EXEC_OK) != Err(Errno::ACCESS);
        return could_get_in.then(|| folder.to_owned());
    }
    Some(path.to_owned())
}
