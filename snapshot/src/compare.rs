//! The difference between two pictures.

use std::cmp::Ordering;
use std::convert::Infallible;
use std::path::PathBuf;

use crate::listing::Listing;
use crate::tools::is_run_by_tools;
use crate::tree::{self, Entry, FileType, Reason};

const MAX_LISTED_CHANGES: usize = 100_000;

/// What a run did to a project. Paths start at the project.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Changes {
    /// The changes, in the order of their paths. At most 100,000 are kept.
    pub all: Listing<Change>,
    /// How many paths were added.
    pub added: u64,
    /// How many were modified.
    pub modified: u64,
    /// How many were deleted.
    pub deleted: u64,
    /// The changes to files that other tools run, such as editor tasks and CI workflows.
    pub run_by_tools: Listing<Change>,
    /// What was not saved, so that changes to it can be neither seen nor undone.
    pub not_saved: Listing<NotSaved>,
    /// What was not saved, and which the run removed or replaced.
    pub lost: Listing<NotSaved>,
}

/// One path that differs. A folder is one only if it is empty, or if its mode or type changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// What happened to it.
    pub kind: ChangeKind,
    /// The path.
    pub path: PathBuf,
    /// What it is now, or what it was if it was deleted.
    pub file_type: FileType,
}

/// What happened to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// Its contents, mode, target or type changed.
    Modified,
    /// It is gone.
    Deleted,
}

/// A file or folder whose contents are not in the store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NotSaved {
    /// The path.
    pub path: PathBuf,
    /// Why it was left out.
    pub reason: Reason,
    /// What it is.
    pub file_type: FileType,
}

/// One path in two pictures.
#[derive(Clone, Copy)]
pub(crate) struct Pair<'a> {
    pub(crate) before: Option<&'a Entry>,
    pub(crate) after: Option<&'a Entry>,
}

/// The entries of a folder in two pictures, matched by name.
pub(crate) struct Pairs<'a> {
    before: &'a [Entry],
    after: &'a [Entry],
    before_is_partial: bool,
}

impl Changes {
    pub(crate) fn between(before: &Entry, after: &Entry) -> Self {
        let mut changes = Self {
            all: Listing::of_at_most(MAX_LISTED_CHANGES),
            ..Self::default()
        };
        let Ok(()) = visit(before, after, |path, pair| {
            changes.note_change(path, pair);
            changes.note_unsaved(path, pair);
            Ok::<_, Infallible>(())
        });
        changes
    }

    fn note_change(&mut self, path: &[u8], pair: Pair) {
        let Some(kind) = pair.kind() else {
            // A repository is not saved, but git runs what a new one names.
            if pair.before.is_none()
                && pair.after.and_then(Entry::unsaved) == Some(Reason::Repository)
            {
                let change = || pair.change(ChangeKind::Added, path);
                self.run_by_tools.push(path, change);
            }
            return;
        };
        match kind {
            ChangeKind::Added => self.added += 1,
            ChangeKind::Modified => self.modified += 1,
            ChangeKind::Deleted => self.deleted += 1,
        }
        self.all.push(path, || pair.change(kind, path));
        if kind != ChangeKind::Deleted && is_run_by_tools(path) {
            self.run_by_tools.push(path, || pair.change(kind, path));
        }
    }

    fn note_unsaved(&mut self, path: &[u8], pair: Pair) {
        let item = |entry: &Entry, reason| NotSaved {
            path: tree::to_path(path),
            reason,
            file_type: entry.stat.file_type(),
        };
        if let Some(before) = pair.before
            && let Some(reason) = pair.lost()
        {
            self.lost.push(path, || item(before, reason));
        }
        let Some(after) = pair.after else {
            return;
        };
        if let Some(reason) = after.unsaved() {
            self.not_saved.push(path, || item(after, reason));
        } else if after.is_partial() {
            self.not_saved.push(path, || item(after, Reason::TooMany));
        }
    }
}

impl ChangeKind {
    /// `added`, `modified` or `deleted`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
        }
    }
}

impl<'a> Pair<'a> {
    pub(crate) fn of(before: &'a Entry, after: &'a Entry) -> Self {
        Self {
            before: Some(before),
            after: Some(after),
        }
    }

    pub(crate) fn name(self) -> &'a [u8] {
        self.after.or(self.before).map_or(&[], |entry| &entry.name)
    }

    /// The change that the path itself is listed as, if any.
    pub(crate) fn kind(self) -> Option<ChangeKind> {
        let is_listed = |entry: &&Entry| !entry.unsaved().is_some_and(Reason::is_routine);
        let stands_alone = |entry: &Entry| tree::children(Some(entry)).is_empty();
        match (self.before.filter(is_listed), self.after.filter(is_listed)) {
            (Some(before), Some(after)) if !before.looks_like(after) => Some(ChangeKind::Modified),
            (None, Some(after)) if stands_alone(after) => Some(ChangeKind::Added),
            (Some(before), None) if stands_alone(before) => Some(ChangeKind::Deleted),
            _ => None,
        }
    }

    /// Why the path was not saved, if it is no longer what it was.
    pub(crate) fn lost(self) -> Option<Reason> {
        let before = self.before?;
        let reason = before.unsaved()?;
        let is_still_there = self
            .after
            .is_some_and(|after| match before.stat.file_type() {
                FileType::Folder => before.stat.identity() == after.stat.identity(),
                _ => before.looks_like(after),
            });
        (!is_still_there).then_some(reason)
    }

    pub(crate) fn change(self, kind: ChangeKind, path: &[u8]) -> Change {
        let entry = self.after.or(self.before);
        Change {
            kind,
            path: tree::to_path(path),
            file_type: entry.map_or(FileType::File, |entry| entry.stat.file_type()),
        }
    }

    pub(crate) fn children(self) -> Pairs<'a> {
        // Nothing is known of what lies in a folder that was not looked into.
        let is_unsaved = |entry: &Entry| entry.unsaved_folder().is_some();
        if self.before.is_some_and(is_unsaved) || self.after.is_some_and(is_unsaved) {
            return Pairs {
                before: &[],
                after: &[],
                before_is_partial: false,
            };
        }
        Pairs {
            before: tree::children(self.before),
            after: tree::children(self.after),
            before_is_partial: self.before.is_some_and(Entry::is_partial),
        }
    }
}

impl<'a> Iterator for Pairs<'a> {
    type Item = Pair<'a>;

    fn next(&mut self) -> Option<Pair<'a>> {
        loop {
            let order = match (self.before.first(), self.after.first()) {
                (Some(before), Some(after)) => before.name.cmp(&after.name),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) => return None,
            };
            let mut pair = Pair {
                before: None,
                after: None,
            };
            if order.is_le() {
                pair.before = self.before.split_off_first();
            }
            if order.is_ge() {
                pair.after = self.after.split_off_first();
            }
            // A name that a partial folder lacks need not be new.
            if pair.before.is_some() || !self.before_is_partial {
                return Some(pair);
            }
        }
    }
}

/// Calls `each` with every path of either picture, in order. It needs no deep stack.
pub(crate) fn visit<'a, E>(
    before: &'a Entry,
    after: &'a Entry,
    mut each: impl FnMut(&[u8], Pair<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let root = Pair::of(before, after);
    let mut path = Vec::new();
    each(&path, root)?;
    let mut open = vec![(root.children(), 0)];
    while let Some((pairs, folder_length)) = open.last_mut() {
        let Some(pair) = pairs.next() else {
            open.pop();
            continue;
        };
        path.truncate(*folder_length);
        if !path.is_empty() {
            path.push(b'/');
        }
        path.extend(pair.name());
        each(&path, pair)?;
        open.push((pair.children(), path.len()));
    }
    Ok(())
}
