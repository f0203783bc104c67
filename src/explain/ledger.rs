//! Keeps the refused paths in bounded memory, and folds those under one folder into one line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::RefusalKind;
use super::causes::{Cause, Zone};
use super::machine::Case;

/// More lines than this under one folder become one line.
const MAX_UNDER_A_FOLDER: usize = 3;
/// The same for a folder that is better not opened whole.
const MAX_UNDER_A_WIDE_FOLDER: usize = 20;
/// At this many lines the ledger is folded early, to make room.
const MAX_LINES: usize = 4000;
/// Past this many, a path that is refused again may be counted again.
const MAX_COUNTED: usize = 200_000;
const MAX_FORGOTTEN: usize = 1000;

type Tallies = BTreeMap<PathBuf, Tally>;
type IsWide<'a> = &'a dyn Fn(&Path) -> bool;

#[derive(Default)]
pub(super) struct Ledger {
    /// Each tally is kept under the path that a flag would have to name.
    zones: BTreeMap<Zone, Tallies>,
    lines: usize,
    counted: HashSet<u64>,
    /// The command has made these for itself in its private folders.
    forgotten: BTreeSet<PathBuf>,
    has_overflowed: bool,
}

struct Tally {
    first: Case,
    count: u64,
    is_folded: bool,
}

/// The refusals that one flag for the `target` would lift.
pub(super) struct Line {
    pub(super) zone: Zone,
    pub(super) target: PathBuf,
    pub(super) first: Case,
    pub(super) count: u64,
}

impl Ledger {
    pub(super) fn add(&mut self, zone: Zone, target: PathBuf, case: Case, is_wide: IsWide<'_>) {
        let mut steps = case.path.ancestors();
        if zone.cause == Cause::Private && steps.any(|step| self.forgotten.contains(step)) {
            return;
        }
        if self.lines >= MAX_LINES && !self.has_overflowed {
            self.fold(is_wide);
            self.has_overflowed = self.lines > MAX_LINES / 2;
        }
        let count = u64::from(self.is_new(case.kind, &case.path));
        if let Some(tally) = self.tally_for(&zone, &target) {
            tally.count += count;
        } else if self.lines < MAX_LINES {
            let tally = Tally {
                first: case,
                count,
                is_folded: false,
            };
            self.zones.entry(zone).or_default().insert(target, tally);
            self.lines += 1;
        }
    }

    /// The command has made `path` in a private folder, so it did not need the machine's.
    pub(super) fn forget_under(&mut self, path: PathBuf) {
        for (zone, tallies) in &mut self.zones {
            if zone.cause == Cause::Private {
                tallies.retain(|target, _| !target.starts_with(&path));
            }
        }
        if self.forgotten.len() < MAX_FORGOTTEN {
            self.forgotten.insert(path);
        }
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// They are sorted by kind, and then the largest comes first.
    pub(super) fn into_lines(mut self, is_wide: IsWide<'_>) -> Vec<Line> {
        self.fold(is_wide);
        let mut lines = Vec::new();
        for (zone, tallies) in self.zones {
            for (target, tally) in tallies {
                lines.push(Line {
                    zone: zone.clone(),
                    target,
                    first: tally.first,
                    // Its only path may have been counted in another line.
                    count: tally.count.max(1),
                });
            }
        }
        lines.sort_by_key(|line| (line.zone.kind, Reverse(line.count)));
        lines
    }

    fn is_new(&mut self, kind: RefusalKind, path: &Path) -> bool {
        if self.counted.len() >= MAX_COUNTED {
            self.counted.clear();
        }
        let hash = self.counted.hasher().hash_one((kind, path));
        self.counted.insert(hash)
    }

    fn tally_for(&mut self, zone: &Zone, target: &Path) -> Option<&mut Tally> {
        let tallies = self.zones.get_mut(zone)?;
        let takes_it = |step: &&Path| {
            let tally = tallies.get(*step);
            tally.is_some_and(|tally| tally.is_folded || *step == target)
        };
        let step = target.ancestors().find(takes_it)?;
        tallies.get_mut(step)
    }

    fn fold(&mut self, is_wide: IsWide<'_>) {
        for (zone, tallies) in &mut self.zones {
            fold_zone(tallies, &zone.top, is_wide);
        }
        self.lines = self.zones.values().map(BTreeMap::len).sum();
    }
}

/// Visits each folder after all that are under it, so that the narrowest one takes its lines.
fn fold_zone(tallies: &mut Tallies, top: &Path, is_wide: IsWide<'_>) {
    let mut folders: BTreeSet<PathBuf> = tallies.keys().cloned().collect();
    while let Some(folder) = folders.pop_last() {
        // Nothing is ever folded into the root.
        let Some(above) = folder.parent() else {
            continue;
        };
        if !folder.starts_with(top) {
            continue;
        }
        folders.insert(above.to_owned());
        let from_here = tallies.range(folder.clone()..).map(|(target, _)| target);
        let under = from_here.take_while(|target| target.starts_with(&folder));
        let count = under.clone().count();
        if count > 1 && count > most_lines(&folder, tallies, is_wide) {
            let targets = under.cloned().collect();
            merge(tallies, targets, folder);
        }
    }
}

fn most_lines(folder: &Path, tallies: &Tallies, is_wide: IsWide<'_>) -> usize {
    if is_wide(folder) {
        MAX_UNDER_A_WIDE_FOLDER
    } else if tallies.contains_key(folder) {
        // Its own flag covers the others.
        1
    } else {
        MAX_UNDER_A_FOLDER
    }
}

fn merge(tallies: &mut Tallies, targets: Vec<PathBuf>, folder: PathBuf) {
    let mut removed = targets.iter().filter_map(|target| tallies.remove(target));
    let Some(mut merged) = removed.next() else {
        return;
    };
    merged.count += removed.map(|tally| tally.count).sum::<u64>();
    merged.is_folded = true;
    tallies.insert(folder, merged);
}

#[cfg(test)]
mod tests {
    use outgate_sandbox::Purpose;

    use super::*;

    fn is_wide(folder: &Path) -> bool {
        Path::new("/home/me").starts_with(folder)
    }

    fn add(ledger: &mut Ledger, cause: Cause, path: &str) {
        let zone = Zone {
            kind: RefusalKind::Write,
            cause,
            top: "/".into(),
        };
        let case = Case {
            kind: RefusalKind::Write,
            purpose: Purpose::Modify,
            path: path.into(),
            hidden_links: Vec::new(),
        };
        ledger.add(zone, path.into(), case, &is_wide);
    }

    fn lines(ledger: Ledger) -> String {
        let lines = ledger.into_lines(&is_wide).into_iter();
        let words = lines.map(|line| format!("{}={}", line.target.display(), line.count));
        words.collect::<Vec<_>>().join(" ")
    }

    fn folded(paths: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let mut ledger = Ledger::default();
        for path in paths {
            add(&mut ledger, Cause::ReadOnly, path.as_ref());
        }
        lines(ledger)
    }

    #[test]
    fn a_few_paths_keep_their_own_lines_and_count_once() {
        assert_eq!(folded(["/a/b/1", "/a/b/2", "/a/b/1"]), "/a/b/1=1 /a/b/2=1");
    }

    #[test]
    fn many_paths_fold_into_the_narrowest_folder() {
        let many = (0..10_000).map(|number| format!("/a/b/{}/{number}", number % 7));
        assert_eq!(folded(many.chain(["/a/c".into()])), "/a/b=10000 /a/c=1");
    }

    #[test]
    fn a_folders_line_takes_those_under_it_unless_the_folder_is_wide() {
        assert_eq!(folded(["/a/b", "/a/b/c/d"]), "/a/b=2");
        assert_eq!(
            folded(["/home/me", "/home/me/a"]),
            "/home/me=1 /home/me/a=1"
        );
    }

    #[test]
    fn what_cannot_be_folded_is_bounded() {
        let mut ledger = Ledger::default();
        for number in 0..MAX_LINES * 2 {
            add(&mut ledger, Cause::ReadOnly, &format!("/{number}"));
        }
        assert!(ledger.has_overflowed());
        assert_eq!(ledger.into_lines(&is_wide).len(), MAX_LINES);
    }

    #[test]
    fn what_the_command_makes_for_itself_is_forgotten() {
        let mut ledger = Ledger::default();
        add(&mut ledger, Cause::Private, "/tmp/a/before");
        add(&mut ledger, Cause::Private, "/tmp/b");
        ledger.forget_under("/tmp/a".into());
        add(&mut ledger, Cause::Private, "/tmp/a/after");
        assert_eq!(lines(ledger), "/tmp/b=1");
    }
}
