//! The threads that walk a tree, and the progress that they make.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use crate::error::{Error, Result};

/// The deepest tree needs a small part of this. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 128 << 20;
/// More threads only wait for the file system's locks.
const MAX_THREADS: usize = 8;
const FIRST_REPORT_AFTER: Duration = Duration::from_secs(1);
const MAX_REPORT_INTERVAL: Duration = Duration::from_secs(8);

/// How far a slow snapshot has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The files and folders that were looked at.
    pub entries: u64,
    /// The bytes that were read from new and changed files.
    pub bytes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) entries: AtomicU64,
    pub(crate) bytes_read: AtomicU64,
}

/// Runs `work` with a deep stack and a pool for its parallel loops. If it is slow, this thread
/// calls `report` now and then. Every thread has ended when this returns.
pub(crate) fn run<T: Send>(
    report: fn(Progress),
    work: impl FnOnce(&Counters) -> Result<T> + Send,
) -> Result<T> {
    let counters = Counters::default();
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let builder = rayon::ThreadPoolBuilder::new()
        .num_threads(threads.min(MAX_THREADS))
        .stack_size(STACK_BYTES);
    let outcome = builder.build_scoped(rayon::ThreadBuilder::run, |pool| {
        let mut outcome = None;
        let (is_working, done) = mpsc::channel::<()>();
        pool.in_place_scope(|scope| {
            scope.spawn(|_| {
                let _is_working = is_working;
                outcome = Some(work(&counters));
            });
            let mut interval = FIRST_REPORT_AFTER;
            while done.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                report(counters.progress());
                interval = MAX_REPORT_INTERVAL.min(interval * 2);
            }
        });
        outcome
    });
    let outcome = outcome.map_err(|error| Error::Spawn(io::Error::other(error)))?;
    outcome.expect("a scope ends after its task")
}

/// Runs `work`, which may recurse through a whole picture, with a deep stack.
pub(crate) fn with_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        let worker = builder.spawn_scoped(scope, work).map_err(Error::Spawn)?;
        let outcome = worker.join();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Counters {
    fn progress(&self) -> Progress {
        Progress {
            entries: self.entries.load(Ordering::Relaxed),
            bytes: self.bytes_read.load(Ordering::Relaxed),
        }
    }
}
