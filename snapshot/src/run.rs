//! A recorded run, with both its pictures in memory.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use crate::clock::nanoseconds;
use crate::compare::{self, Change, Changes};
use crate::error::{Error, Result, unless_absent};
use crate::project::{Project, SIGN_OF_LIFE};
use crate::record::{Record, RunState, RunSummary};
use crate::store::InUse;
use crate::tree::{self, Entry};
use crate::walk::Walk;
use crate::{diff, encoding, workers};

/// A run that has just been killed holds its lock until its witness has noted the time.
const DYING_TIME: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A run that can be looked at and undone. While it exists, no clean-up removes anything.
#[derive(Debug)]
pub struct Run {
    pub(crate) project: Project,
    pub(crate) summary: RunSummary,
    pub(crate) record: Record,
    pub(crate) before: Entry,
    /// If the run has no second picture, this is the project as it was when the run was opened.
    pub(crate) after: Entry,
    pub(crate) in_use: InUse,
}

impl Project {
    /// Opens the run with this number.
    pub fn run(&self, number: u64) -> Result<Run> {
        let in_use = self.store.begin_use()?;
        let (record, summary) = self.record_once_settled(number)?;
        let objects = &in_use.objects;
        let load = |hash| workers::with_deep_stack(|| encoding::load(objects, hash));
        let before = load(record.before)?;
        let after = match record.after {
            Some(hash) if hash == record.before => before.clone(),
            Some(hash) => load(hash)?,
            None => self.picture_now(&in_use, &record, &before, &before)?,
        };
        Ok(Run {
            project: self.clone(),
            summary,
            record,
            before,
            after,
            in_use,
        })
    }

    fn record_once_settled(&self, number: u64) -> Result<(Record, RunSummary)> {
        let deadline = Instant::now() + DYING_TIME;
        loop {
            let record = self.record(number)?;
            let summary = self.summary(number, &record)?;
            // The run may have finished between the reading of its record and the look at its lock.
            let is_outdated =
                summary.state == RunState::Interrupted && self.record(number)?.after.is_some();
            let may_be_dying = summary.state == RunState::Running && Instant::now() < deadline;
            if !is_outdated && !may_be_dying {
                return Ok((record, summary));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// The project as it is now, by the rules of the run that began with `before`.
    pub(crate) fn picture_now(
        &self,
        in_use: &InUse,
        record: &Record,
        before: &Entry,
        index: &Entry,
    ) -> Result<Entry> {
        workers::run(self.store.report_progress, |counters| {
            let walk = Walk {
                objects: &in_use.objects,
                scope: &record.scope,
                index: Some(index),
                baseline: Some(before),
                max_bytes: self.store.limits.max_size,
                max_added_bytes: self.store.limits.max_size,
                counters,
            };
            let picture = walk.picture_of(self.root())?;
            // A later picture will find these objects, and take them for safe.
            in_use.objects.flush()?;
            Ok(picture)
        })
    }
}

impl Run {
    /// Its number, time and command.
    pub fn summary(&self) -> &RunSummary {
        &self.summary
    }

    /// What it changed.
    pub fn changes(&self) -> Changes {
        Changes::between(&self.before, &self.after)
    }

    /// Calls `each` with every change, however many there are.
    pub fn for_each_change<E>(
        &self,
        mut each: impl FnMut(Change) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        compare::visit(&self.before, &self.after, |path, pair| match pair.kind() {
            Some(kind) => each(pair.change(kind, path)),
            None => Ok(()),
        })
    }

    /// Calls `each` with the unified diff of every change. `name` says how a path is shown.
    ///
    /// The text comes from the files, so it may hold anything that a terminal would act on.
    pub fn for_each_diff<E: From<Error>>(
        &self,
        name: impl Fn(&Path) -> String,
        mut each: impl FnMut(&str) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        compare::visit(&self.before, &self.after, |path, pair| {
            if pair.kind().is_none() {
                return Ok(());
            }
            let name = name(&tree::to_path(path));
            each(&diff::unified(&self.in_use.objects, &name, pair)?)
        })
    }

    /// The last moment at which an interrupted run is known to have been going on.
    pub(crate) fn last_sign_of_life(&self) -> io::Result<i64> {
        let path = self.project.file(self.summary.number, SIGN_OF_LIFE);
        Ok(match unless_absent(fs::metadata(path))? {
            Some(file) => nanoseconds(file.mtime(), file.mtime_nsec()),
            None => self.record.started,
        })
    }
}
