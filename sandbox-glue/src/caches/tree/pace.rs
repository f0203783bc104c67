//! Decides when a long job has to stop.

use std::fs::{File, TryLockError};
use std::io;

/// A waiting run is noticed within about a millisecond.
const STEPS_BETWEEN_LOOKS: u64 = 64;

/// Counts a job's steps, and fails the next one once there are too many or a run is waiting.
///
/// A step is the work on one entry of a folder.
#[derive(Default)]
pub(crate) struct Pace {
    taken: u64,
    limit: Option<u64>,
    /// A run holds a lock on this file while it waits for the job.
    waiting: Option<File>,
}

impl Pace {
    pub(crate) fn unlimited() -> Self {
        Self::default()
    }

    pub(crate) fn at_most(steps: u64) -> Self {
        Self {
            limit: Some(steps),
            ..Self::default()
        }
    }

    /// From now on, the job stops if a run locks the `waiting` file.
    pub(crate) fn give_way_to(&mut self, waiting: Option<File>) {
        self.waiting = waiting;
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.limit.is_some_and(|limit| self.taken > limit)
    }

    pub(crate) fn step(&mut self) -> io::Result<()> {
        self.taken += 1;
        if self.is_spent() {
            return Err(io::Error::other("the job is too long to wait for"));
        }
        if let Some(waiting) = &self.waiting
            && self.taken.is_multiple_of(STEPS_BETWEEN_LOOKS)
        {
            return match waiting.try_lock() {
                Ok(()) => waiting.unlock(),
                Err(TryLockError::WouldBlock) => Err(io::Error::other("a run is waiting")),
                Err(TryLockError::Error(error)) => Err(error),
            };
        }
        Ok(())
    }
}
