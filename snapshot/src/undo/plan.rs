//! Decides what an undo does at each path. It looks only at pictures, and recurses through them.

use std::convert::Infallible;

use foldhash::HashSet;

use super::Conflicts;
use super::outcome::{Left, Note, Outcome};
use super::step::{Action, Step, Then};
use crate::compare::{self, NotSaved, Pair};
use crate::dir::TO_CHANGE;
use crate::run::Run;
use crate::tree::{self, Entry, FileType, Reason};

/// A name can have 255 bytes, and the rest is for what is added to it.
const MAX_STEM_BYTES: usize = 200;

pub(super) struct Planner<'a> {
    run: &'a Run,
    /// When an interrupted run ended. What changed after that is later work.
    ended: Option<i64>,
    chosen: &'a [&'a [u8]],
    conflicts: Conflicts,
    /// Every file that the project had before the run, wherever it lay.
    known_files: HashSet<(u64, i64)>,
    expected: Outcome,
}

/// One path in the three pictures.
#[derive(Clone, Copy)]
struct Spot<'a> {
    path: &'a [u8],
    name: &'a [u8],
    before: Option<&'a Entry>,
    after: Option<&'a Entry>,
    now: Option<&'a Entry>,
    /// The folder that holds it now.
    parent: Option<&'a Entry>,
    /// It is false for a folder that only lies on the way to a chosen path.
    is_chosen: bool,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        run: &'a Run,
        ended: Option<i64>,
        chosen: &'a [&'a [u8]],
        conflicts: Conflicts,
    ) -> Self {
        let mut known_files = HashSet::default();
        let Ok(()) = compare::visit(&run.before, &run.before, |_, pair| {
            if let Some(entry) = pair.before
                && entry.hash().is_some()
            {
                known_files.insert(entry.stat.identity());
            }
            Ok::<_, Infallible>(())
        });
        Self {
            run,
            ended,
            chosen,
            conflicts,
            known_files,
            expected: Outcome::default(),
        }
    }

    pub(super) fn plan(mut self, now: &Entry) -> (Option<Step>, Outcome) {
        let step = self.step(Spot {
            path: b"",
            name: b"",
            before: Some(&self.run.before),
            after: Some(&self.run.after),
            now: Some(now),
            parent: None,
            is_chosen: self.is_chosen(b""),
        });
        (step, self.expected)
    }

    fn is_chosen(&self, path: &[u8]) -> bool {
        let covers = |choice: &&[u8]| tree::is_within(path, choice);
        self.chosen.is_empty() || self.chosen.iter().any(covers)
    }

    /// The steps for the entries of the folder at `spot`.
    fn steps_inside(&mut self, spot: Spot) -> Vec<Step> {
        let mut steps = Vec::new();
        for pair in spot.pair().children() {
            if is_untouched(pair) {
                continue;
            }
            let name = pair.name();
            let path = tree::join(spot.path, name);
            let is_chosen = spot.is_chosen || self.is_chosen(&path);
            let lies_under_it = |choice: &&[u8]| tree::is_within(choice, &path);
            if is_chosen || self.chosen.iter().any(lies_under_it) {
                steps.extend(self.step(Spot {
                    path: &path,
                    name,
                    before: pair.before,
                    after: pair.after,
                    now: tree::child(spot.now, name),
                    parent: spot.now,
                    is_chosen,
                }));
            }
        }
        steps
    }

    fn step(&mut self, mut spot: Spot) -> Option<Step> {
        if let Some(before) = spot.before
            && let Some(reason) = before.unsaved()
        {
            if spot.pair().lost().is_some() {
                self.expected.lost.push(spot.path, || NotSaved {
                    path: tree::to_path(spot.path),
                    reason,
                    file_type: before.stat.file_type(),
                });
            }
            // A link that the run put in the place of an ignored folder is simply new.
            if !before.is_folder() || spot.after.is_none_or(Entry::is_folder) {
                return None;
            }
            spot.before = None;
        }
        let unsaved_now = spot.now.and_then(Entry::unsaved_folder);
        let unsaved_after = spot.after.and_then(Entry::unsaved_folder);
        if let Some(reason) = unsaved_now.or(unsaved_after) {
            return self.at_unsaved_folder(spot, reason);
        }
        let was_folder = spot.before.is_some_and(Entry::is_folder);
        match (spot.before, spot.now) {
            (Some(before), Some(now)) if was_folder && now.is_folder() => {
                self.in_lasting_folder(spot, before, now)
            }
            (Some(before), _) if was_folder => self.bring_folder_back(spot, before),
            (_, Some(now)) if now.is_folder() => self.take_folder_away(spot, now),
            _ => self.at_leaf(spot),
        }
    }

    /// The path is, or was left by the run as, a folder that was not looked into.
    fn at_unsaved_folder(&mut self, spot: Spot, reason: Reason) -> Option<Step> {
        match spot.before {
            None if spot.now.is_none() => {}
            None if reason.is_routine() => self.expected.note(spot.path, Note::Unsaved(reason)),
            Some(_) if self.conflicts == Conflicts::Copy => return self.copy(spot),
            _ => self.expected.leave(spot.path, Left::NotSaved(reason)),
        }
        None
    }

    /// It was a folder, and still is. Only its entries and its mode can need undoing.
    fn in_lasting_folder(&mut self, spot: Spot, before: &Entry, now: &Entry) -> Option<Step> {
        let inside = self.steps_inside(spot);
        self.mention_if_partial(spot);
        let old = before.stat.permissions();
        let current = now.stat.permissions();
        let left_by_run = match spot.after {
            Some(after) if after.is_folder() => after.stat.permissions(),
            _ => old,
        };
        // An undo that was killed may have left the rights that it needed.
        let was_widened = [old | TO_CHANGE, left_by_run | TO_CHANGE].contains(&current);
        let run_changed_it = left_by_run != old || !spot.after.is_some_and(Entry::is_folder);
        let mut then = Then::Keep;
        if spot.is_chosen && run_changed_it && current != old {
            if current == left_by_run || was_widened || self.conflicts == Conflicts::Overwrite {
                self.expected.restore(spot.path);
                then = Then::SetMode(old);
            } else if left_by_run != old && self.conflicts == Conflicts::Leave {
                self.expected.leave(spot.path, Left::ChangedSince);
            }
        }
        spot.enter(inside, then)
    }

    /// It was a folder, and now it is absent or something else.
    fn bring_folder_back(&mut self, spot: Spot, before: &Entry) -> Option<Step> {
        if !differs(spot.pair()) {
            return None;
        }
        if let Some(now) = spot.now {
            if !self.is_as_the_run_left_it(spot) && self.conflicts != Conflicts::Overwrite {
                return self.conflict(spot, Left::ChangedSince);
            }
            if !self.may_replace(spot, now) {
                return None;
            }
        }
        let inside = self.steps_inside(spot);
        // If the folder outlasted the run, someone has removed it since.
        if inside.is_empty() && (spot.after.is_some_and(Entry::is_folder) || !spot.is_chosen) {
            return None;
        }
        if inside.is_empty() {
            self.expected.restore(spot.path);
        }
        spot.step(Action::MakeFolder {
            wanted: before.clone(),
            found: spot.now.cloned(),
            inside,
        })
    }

    /// It is a folder, and was absent or something else.
    fn take_folder_away(&mut self, spot: Spot, now: &Entry) -> Option<Step> {
        let inside = self.steps_inside(spot);
        self.mention_if_partial(spot);
        let entries = tree::children(Some(now));
        let removals = inside.iter().filter(|step| step.frees_its_name()).count();
        let ends_empty = removals == entries.len() && !now.is_partial();
        let is_later = self.ended.is_some_and(|ended| now.stat.born > ended);
        let was_made_by_run = spot.after.is_some_and(Entry::is_folder) && !is_later;
        let overwrites = self.conflicts == Conflicts::Overwrite;
        if !spot.is_chosen {
            return spot.enter(inside, Then::Keep);
        }
        if ends_empty && (was_made_by_run || overwrites) {
            if let Some(before) = spot.before {
                self.expected.restore(spot.path);
                return spot.enter(inside, Then::Replace(before.clone()));
            }
            if entries.is_empty() {
                self.expected.remove(spot.path);
            }
            return spot.enter(inside, Then::Remove);
        }
        let Some(before) = spot.before else {
            return spot.enter(inside, Then::Keep);
        };
        if overwrites {
            let name = free_name(spot, "kept", self.run.summary.number, |_| false)?;
            let note = Note::MovedTo(tree::to_path(&spot.sibling(&name)));
            self.expected.note(spot.path, note);
            self.expected.restore(spot.path);
            return spot.enter(inside, Then::MoveAside(name, before.clone()));
        }
        match self.conflict(spot, Left::FolderInTheWay) {
            Some(copy) if inside.is_empty() => Some(copy),
            Some(copy) => spot.step(Action::Several(vec![copy, spot.enter(inside, Then::Keep)?])),
            None => spot.enter(inside, Then::Keep),
        }
    }

    /// It was no folder, and is none now.
    fn at_leaf(&mut self, spot: Spot) -> Option<Step> {
        if !spot.is_chosen || look_alike(spot.before, spot.now) {
            return None;
        }
        // An undo that was killed may have removed the run's folder, and got no further.
        let is_vacant = spot.now.is_none() && spot.after.is_some_and(Entry::is_folder);
        let overwrites = self.conflicts == Conflicts::Overwrite;
        if !self.is_as_the_run_left_it(spot) && !is_vacant && !overwrites {
            return self.conflict(spot, Left::ChangedSince);
        }
        if let Some(now) = spot.now
            && !self.may_replace(spot, now)
        {
            return None;
        }
        let found = spot.now.cloned();
        let Some(wanted) = spot.before.cloned() else {
            self.expected.remove(spot.path);
            return spot.step(Action::Remove(found?));
        };
        self.expected.restore(spot.path);
        spot.step(Action::Put { wanted, found })
    }

    fn is_as_the_run_left_it(&self, spot: Spot) -> bool {
        match (self.ended, spot.now) {
            (Some(ended), Some(now)) => now.stat.changed <= ended,
            _ => look_alike(spot.after, spot.now),
        }
    }

    /// Whether `now`, which is no folder, can go without any work being lost. If not, says why.
    fn may_replace(&mut self, spot: Spot, now: &Entry) -> bool {
        let overwrites = self.conflicts == Conflicts::Overwrite;
        let objection = match now.unsaved() {
            Some(Reason::MountPoint) => Left::NotSaved(Reason::MountPoint),
            Some(_) if overwrites && self.is_as_the_run_left_it(spot) => {
                self.expected.note(spot.path, Note::Discarded);
                return true;
            }
            Some(reason) => Left::NoCopy(reason),
            None if !overwrites && self.was_moved_in(now) => Left::MovedIn,
            None => return true,
        };
        self.expected.leave(spot.path, objection);
        false
    }

    /// Whether this is the only copy of a file that the undo would not put back where it came from.
    fn was_moved_in(&self, now: &Entry) -> bool {
        let stat = &now.stat;
        let is_older = stat.born != 0 && stat.born < self.run.record.started;
        let is_only_copy = stat.file_type() == FileType::File && stat.links == 1;
        is_older && is_only_copy && !self.known_files.contains(&stat.identity())
    }

    fn conflict(&mut self, spot: Spot, why: Left) -> Option<Step> {
        if self.conflicts == Conflicts::Copy {
            return self.copy(spot);
        }
        self.expected.leave(spot.path, why);
        None
    }

    /// Puts what the path was before the run beside what it is now.
    fn copy(&mut self, spot: Spot) -> Option<Step> {
        let Some(before) = spot.before else {
            self.expected.note(spot.path, Note::Kept);
            return None;
        };
        if self.run.record.scope.touches_hidden(spot.path) {
            self.expected.leave(spot.path, Left::Hidden);
            return None;
        }
        let is_a_copy = |entry: &Entry| !differs(Pair::of(before, entry));
        let name = free_name(spot, "before", self.run.summary.number, is_a_copy)?;
        let path = spot.sibling(&name);
        let note = Note::CopiedTo(tree::to_path(&path));
        self.expected.note(spot.path, note);
        if tree::child(spot.parent, &name).is_some() {
            return None;
        }
        self.step(Spot {
            path: &path,
            name: &name,
            after: None,
            now: None,
            is_chosen: true,
            ..spot
        })
    }

    fn mention_if_partial(&mut self, spot: Spot) {
        if spot.is_chosen && spot.after.is_some_and(Entry::is_partial) {
            self.expected
                .leave(spot.path, Left::NotSaved(Reason::TooMany));
        }
    }
}

impl<'a> Spot<'a> {
    fn pair(self) -> Pair<'a> {
        Pair {
            before: self.before,
            after: self.after,
        }
    }

    fn step(self, action: Action) -> Option<Step> {
        let name = self.name.into();
        Some(Step { name, action })
    }

    fn enter(self, inside: Vec<Step>, then: Then) -> Option<Step> {
        if inside.is_empty() && matches!(then, Then::Keep) {
            return None;
        }
        self.step(Action::Enter { inside, then })
    }

    fn sibling(self, name: &[u8]) -> Vec<u8> {
        [&self.path[..self.path.len() - self.name.len()], name].concat()
    }
}

/// A name like `notes.txt.before-3` that nothing has, or whose entry `will_do`.
fn free_name(
    spot: Spot,
    word: &str,
    run: u64,
    will_do: impl Fn(&Entry) -> bool,
) -> Option<Box<[u8]>> {
    let stem = &spot.name[..spot.name.len().min(MAX_STEM_BYTES)];
    let mut names = (1..u64::MAX).map(|attempt| {
        let ending = match attempt {
            1 => format!(".{word}-{run}"),
            _ => format!(".{word}-{run}-{attempt}"),
        };
        [stem, ending.as_bytes()].concat()
    });
    let name = names.find(|name| tree::child(spot.parent, name).is_none_or(&will_do))?;
    Some(name.into())
}

fn look_alike(ours: Option<&Entry>, theirs: Option<&Entry>) -> bool {
    match (ours, theirs) {
        (Some(ours), Some(theirs)) => ours.looks_like(theirs),
        (None, None) => true,
        _ => false,
    }
}

/// A quick test. A folder can fail it and still hold no change.
fn is_untouched(pair: Pair) -> bool {
    let Some((before, after)) = pair.before.zip(pair.after) else {
        return false;
    };
    before.is_identical_to(after) || (before.folder().is_none() && before.looks_like(after))
}

/// Whether anything differs at the path or under it.
fn differs(pair: Pair) -> bool {
    !is_untouched(pair) && (!look_alike(pair.before, pair.after) || pair.children().any(differs))
}
