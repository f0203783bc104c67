//! A run from its first picture to its second.

use std::fs::{self, File};
use std::path::PathBuf;

use crate::compare::Changes;
use crate::error::{Error, Result};
use crate::objects::Objects;
use crate::project::{Project, RECORD, SIGN_OF_LIFE};
use crate::record::{Record, RunKind, Scope};
use crate::tree::Entry;
use crate::walk::Walk;
use crate::witness::{self, Witness};
use crate::{clock, encoding, gitignore, workers};

/// What a command wrote may take this part of the store, so that it cannot push out all the rest.
const COMMANDS_SHARE: u64 = 4;

/// What a run begins with.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Start {
    /// The command, as it is to be shown.
    pub command: String,
    /// The text of the user's own file of ignore rules.
    pub users_ignore_rules: Vec<u8>,
    /// Absolute paths that are neither saved nor undone.
    pub excluded: Vec<PathBuf>,
    /// Absolute paths that the command cannot read. An undo never copies them to another name.
    pub hidden: Vec<PathBuf>,
}

/// A run whose first picture is safe on the disk. If it is dropped, it counts as interrupted.
#[derive(Debug)]
pub struct Recording {
    project: Project,
    number: u64,
    pub(crate) record: Record,
    before: Entry,
    witness: Option<Witness>,
    pub(crate) sign_of_life: File,
}

/// A run that has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished {
    /// What it changed.
    pub changes: Changes,
    /// Set if the second picture could not be stored. The run then counts as interrupted.
    pub not_stored: Option<Error>,
}

impl Project {
    /// Saves the folder. It fails unless all that should be saved has been.
    pub fn begin(&self, start: &Start) -> Result<Recording> {
        let relative = |paths: &[PathBuf]| -> Vec<_> {
            let inside = paths.iter().filter_map(|path| self.relative(path));
            inside.collect()
        };
        let mut scope = Scope {
            outer_rules: gitignore::outer_files(self.root(), &start.users_ignore_rules),
            excluded: relative(&start.excluded),
            hidden: relative(&start.hidden),
        };
        let in_use = self.store.begin_use()?;
        let store_path = self.store.folder.canonicalize()?;
        scope.excluded.extend(self.relative(&store_path));

        let objects = &in_use.objects;
        workers::run(self.store.report_progress, |counters| {
            let index = self.index(objects)?;
            let walk = Walk {
                objects,
                scope: &scope,
                index: index.as_ref(),
                baseline: None,
                max_bytes: self.store.limits.max_size,
                max_added_bytes: self.store.limits.max_size,
                counters,
            };
            let before = walk.picture_of(self.root())?;
            let kind = RunKind::Command(start.command.clone());
            Recording::from_picture(self, objects, kind, scope, before)
        })
    }
}

impl Recording {
    /// Stores `before`, and a record that refers to it. This needs a worker's stack.
    pub(crate) fn from_picture(
        project: &Project,
        objects: &Objects,
        kind: RunKind,
        scope: Scope,
        before: Entry,
    ) -> Result<Self> {
        let hash = encoding::save(objects, &before)?;
        objects.flush()?;
        let record = Record {
            kind,
            started: clock::now(),
            scope,
            before: hash,
            after: None,
            change_count: 0,
        };
        let (number, sign_of_life) = project.claim_number()?;
        if let Err(error) = record.write(&project.file(number, RECORD)) {
            // A sign of life that stays only uses its number up.
            let _ = fs::remove_file(project.file(number, SIGN_OF_LIFE));
            return Err(error);
        }
        Ok(Self {
            project: project.clone(),
            number,
            record,
            before,
            witness: None,
            sign_of_life,
        })
    }

    /// The run's number.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Starts this program again, to note the time if this process is killed. Without that, every
    /// change of a killed run looks like later work.
    ///
    /// The program's `main` must call [`enter_if_witness`](crate::enter_if_witness) first.
    pub fn watch_for_a_kill(&mut self) -> Result<()> {
        let witness = Witness::start(&self.sign_of_life).map_err(Error::Spawn)?;
        self.witness = Some(witness);
        Ok(())
    }

    /// Takes the second picture. Whatever goes wrong here, the run can still be undone.
    pub fn finish(mut self) -> Result<Finished> {
        self.witness = None;
        witness::touch(&self.sign_of_life);
        let store = &self.project.store;
        let in_use = store.begin_use()?;
        let objects = &in_use.objects;
        workers::run(store.report_progress, |counters| {
            let walk = Walk {
                objects,
                scope: &self.record.scope,
                index: Some(&self.before),
                baseline: Some(&self.before),
                max_bytes: store.limits.max_size,
                max_added_bytes: store.limits.max_size / COMMANDS_SHARE,
                counters,
            };
            let after = walk.picture_of(self.project.root())?;
            let changes = Changes::between(&self.before, &after);
            let stored = self.store_ending(objects, &after, changes.all.count());
            Ok(Finished {
                changes,
                not_stored: stored.err(),
            })
        })
    }

    fn store_ending(&self, objects: &Objects, after: &Entry, change_count: u64) -> Result<()> {
        let mut hash = self.record.before;
        if !after.is_identical_to(&self.before) {
            hash = encoding::save(objects, after)?;
        }
        objects.flush()?;
        let record = Record {
            after: Some(hash),
            change_count,
            ..self.record.clone()
        };
        record.write(&self.project.file(self.number, RECORD))?;
        // The record now says that the run has ended, so a sign of life that stays does no harm.
        let _ = fs::remove_file(self.project.file(self.number, SIGN_OF_LIFE));
        Ok(())
    }
}
