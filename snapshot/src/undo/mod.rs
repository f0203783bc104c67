//! Takes a run's changes back.
//!
//! An undo compares three pictures: before the run, after it, and now. The last is stored as the
//! start of a run of its own before anything is changed, so an undo can be undone.

mod apply;
mod make;
mod outcome;
mod plan;
mod step;

use std::fs::{File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub use self::outcome::{Left, Note, Outcome};
use self::plan::Planner;
use self::step::Step;
use crate::compare;
use crate::error::{Error, Result};
use crate::listing::Listing;
use crate::record::{RunKind, RunState};
use crate::recording::Recording;
use crate::run::Run;
use crate::tree::{self, Entry};
use crate::workers;

/// What to do where a path has changed since the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflicts {
    /// Leave it alone.
    Leave,
    /// Put the old one back all the same. What was there is saved first.
    Overwrite,
    /// Leave it alone, and put the old one beside it.
    Copy,
}

/// An undo that has been worked out, and has changed nothing yet.
#[derive(Debug)]
pub struct Undo {
    run: Run,
    now: Entry,
    step: Option<Step>,
    expected: Outcome,
    /// Whether the chosen paths leave some of the run's changes out.
    is_partial: bool,
    /// This keeps other undos out of the project.
    _lock: File,
}

/// An undo that has been carried out.
#[derive(Debug)]
#[non_exhaustive]
pub struct Undone {
    /// What it did.
    pub outcome: Outcome,
    /// The number under which it can itself be undone. It has none if it had nothing to change.
    pub number: Option<u64>,
    /// Set if the picture after it could not be stored. It then counts as interrupted.
    pub not_stored: Option<Error>,
}

impl Run {
    /// Works out how to undo the changes at or under `paths`, or all changes if there are none.
    ///
    /// The paths start at the project, and hold no `.` or `..`.
    pub fn plan_undo(self, paths: &[PathBuf], conflicts: Conflicts) -> Result<Undo> {
        let ended = match self.summary.state {
            RunState::Running => return Err(Error::StillRunning(self.summary.number)),
            RunState::Interrupted => Some(self.last_sign_of_life()?),
            RunState::Finished(_) => None,
        };
        let lock = File::open(&self.project.folder)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::Busy),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        let chosen: Vec<_> = paths
            .iter()
            .map(|path| path.as_os_str().as_bytes())
            .collect();
        let is_partial = self.leaves_changes_out(&chosen)?;
        let now = match ended {
            Some(_) => self.after.clone(),
            None => {
                let project = &self.project;
                project.picture_now(&self.in_use, &self.record, &self.before, &self.after)?
            }
        };
        let (step, expected) = workers::with_deep_stack(|| {
            Ok(Planner::new(&self, ended, &chosen, conflicts).plan(&now))
        })?;
        Ok(Undo {
            run: self,
            now,
            step,
            expected,
            is_partial,
            _lock: lock,
        })
    }

    /// Whether the run has changes that are not at or under a `chosen` path.
    ///
    /// It is an error to choose a path that has no change, because that is usually a slip.
    fn leaves_changes_out(&self, chosen: &[&[u8]]) -> Result<bool> {
        if chosen.is_empty() {
            return Ok(false);
        }
        let mut unmatched = chosen.to_vec();
        let mut leaves_some_out = false;
        compare::visit(&self.before, &self.after, |path, pair| {
            if pair.kind().is_some() || pair.lost().is_some() {
                unmatched.retain(|choice| !tree::is_within(path, choice));
                leaves_some_out |= !chosen.iter().any(|choice| tree::is_within(path, choice));
            }
            Ok::<_, Error>(())
        })?;
        match unmatched.first() {
            Some(path) => Err(Error::NoChangeAt(tree::to_path(path))),
            None => Ok(leaves_some_out),
        }
    }
}

impl Undo {
    /// The run that is to be undone.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// What [`Undo::apply`] will do, if nothing changes or fails meanwhile.
    pub fn expected(&self) -> &Outcome {
        &self.expected
    }

    /// Whether there is anything to change.
    pub fn has_work(&self) -> bool {
        self.step.is_some()
    }

    /// Changes the project. After an error, nothing has been changed.
    ///
    /// Each file is replaced in one step, and only if it is still what was saved a moment ago.
    pub fn apply(mut self) -> Result<Undone> {
        let Some(step) = self.step.take() else {
            return Ok(Undone {
                outcome: self.expected,
                number: None,
                not_stored: None,
            });
        };
        let Run {
            project,
            summary,
            record,
            in_use,
            ..
        } = &self.run;
        let kind = |is_complete| RunKind::Undo {
            of: summary.number,
            is_complete,
        };
        let objects = &in_use.objects;
        let scope = record.scope.clone();
        let mut outcome = Outcome {
            restored: Listing::default(),
            removed: Listing::default(),
            ..self.expected
        };
        let mut recording = workers::with_deep_stack(|| {
            let recording =
                Recording::from_picture(project, objects, kind(false), scope, self.now)?;
            let sign_of_life = &recording.sign_of_life;
            apply::apply(project.root(), step, objects, sign_of_life, &mut outcome);
            Ok(recording)
        })?;

        let is_complete = outcome.left.is_empty() && !outcome.has_conflicts && !self.is_partial;
        recording.record.kind = kind(is_complete);
        let number = Some(recording.number());
        let not_stored = match recording.finish() {
            Ok(finished) => finished.not_stored,
            Err(error) => Some(error),
        };
        Ok(Undone {
            outcome,
            number,
            not_stored,
        })
    }
}
