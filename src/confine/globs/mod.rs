//! Finds the paths that denials cover now. Nothing else walks a folder.

mod locked;
mod mounts;
mod pattern;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use outgate_sandbox::resolve;

pub(super) use self::locked::reject_locked_folders;
use self::mounts::Mounts;
use self::pattern::{Exceptions, FileGlob};
use self::walk::{Search, Start, Walk, folder_to_close};
use crate::context::Context;
use crate::settings::PathRule;

/// How many levels of the home are searched for a glob that would span the whole disk.
const HOME_LEVELS: usize = 3;
/// The kernel's limit on one name in a path.
const MAX_NAME_BYTES: usize = 255;

/// What one denial covers.
pub(super) struct Covered<'a> {
    pub(super) rule: &'a PathRule,
    pub(super) paths: BTreeSet<PathBuf>,
    /// The same matches by the way through symlinks that led to them. Denying these keeps the
    /// command from removing such a link, after which the next run would find no match.
    pub(super) through_links: BTreeSet<PathBuf>,
    /// Folders that could not be searched, and so may hold more.
    pub(super) unsearched: BTreeSet<PathBuf>,
}

/// Where a glob is searched for. Globs with the same area share one walk.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Area {
    Folder(PathBuf),
    /// The glob spans the whole disk, which is too much to search at each start.
    ProjectAndHome,
}

/// What each denial among `rules` covers. Their paths may be relative to `project`.
pub(super) fn expand<'a>(
    rules: &'a [PathRule],
    project: &Path,
    context: &Context,
) -> Result<Vec<Covered<'a>>> {
    let mut all_covered = Vec::new();
    let mut areas: BTreeMap<Area, Vec<Search<'a>>> = BTreeMap::new();
    for rule in rules.iter().filter(|rule| rule.action.denies()) {
        let describe = || rule.describe();
        let start = rule.start(project);
        let literal = context
            .user_path(&rule.path, start)
            .with_context(describe)?;
        let glob = FileGlob::new(&rule.path, start, context).with_context(describe)?;
        let exceptions =
            Exceptions::new(&rule.reach.except, start, context).with_context(describe)?;
        let mut covered = Covered::nothing(rule);
        let Some(glob) = glob else {
            if !exceptions.cover(&literal) {
                covered.paths.insert(literal);
            }
            all_covered.push(covered);
            continue;
        };
        if !exceptions.cover(&literal) {
            covered.add_if_present(literal);
        }
        areas.entry(area_of(&glob)).or_default().push(Search {
            glob,
            exceptions,
            covered,
        });
    }
    if areas.is_empty() {
        return Ok(all_covered);
    }
    let mounts = Mounts::read()?;
    for (area, searches) in areas {
        if area == Area::ProjectAndHome {
            warn_of_partial_search(&searches);
        }
        let starts = starts(&area, project, context);
        all_covered.extend(Walk::new(searches, &mounts)?.run(starts)?);
    }
    Ok(all_covered)
}

fn area_of(glob: &FileGlob) -> Area {
    if glob.has_any_depth() && resolve(&glob.folder).path == Path::new("/") {
        return Area::ProjectAndHome;
    }
    Area::Folder(glob.folder.clone())
}

/// Settings often have a dozen such globs, so they share one warning.
fn warn_of_partial_search(searches: &[Search<'_>]) {
    let first = searches[0].covered.rule.describe();
    let subject = match searches.len() - 1 {
        0 => format!("{first} is"),
        others => format!("{first} and {others} more like it are"),
    };
    tracing::warn!(
        "{subject} looked for only in the project and {HOME_LEVELS} levels into the home; \
         to cover more, start the glob with a folder"
    );
}

fn starts(area: &Area, project: &Path, context: &Context) -> Vec<Start> {
    match area {
        Area::Folder(folder) if folder.starts_with("/proc") => {
            tracing::warn!("{folder:?} is not searched: the sandbox has a /proc of its own");
            Vec::new()
        }
        Area::Folder(folder) => vec![Start {
            relative: PathBuf::new(),
            real: resolve(folder).path,
            levels: usize::MAX,
        }],
        Area::ProjectAndHome => {
            let mut starts = vec![start_under_the_root(project, usize::MAX)];
            if let Some(home) = context.home() {
                starts.push(start_under_the_root(home, HOME_LEVELS));
            }
            starts
        }
    }
}

fn start_under_the_root(folder: &Path, levels: usize) -> Start {
    let real = resolve(folder).path;
    Start {
        relative: real.iter().skip(1).collect(),
        real,
        levels,
    }
}

impl<'a> Covered<'a> {
    fn nothing(rule: &'a PathRule) -> Self {
        Self {
            rule,
            paths: BTreeSet::new(),
            through_links: BTreeSet::new(),
            unsearched: BTreeSet::new(),
        }
    }

    /// A name such as `[slug]` looks like a glob, so a glob also covers the path that it spells.
    fn add_if_present(&mut self, literal: PathBuf) {
        if literal.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            return;
        }
        let Err(error) = literal.symlink_metadata() else {
            self.paths.insert(literal);
            return;
        };
        if let Some(folder) = folder_to_close(&literal, &error) {
            self.unsearched.insert(folder);
        }
    }
}

#[cfg(test)]
mod tests;
