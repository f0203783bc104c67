//! One thread at a time does the supervisor's tasks, and another relieves it if a task blocks.
//!
//! Nearly every task ends at once, and passing each to another thread would cost more than it does.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, Thread};
use std::time::Duration;

/// A thread is relieved once one task has taken about this long.
const PATIENCE: Duration = Duration::from_millis(2);
/// With this many tasks blocked, the next ones wait.
const MAX_THREADS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    Continue,
    Stop,
}

/// One thread's time on duty.
pub(super) struct Shift {
    /// This grows by one when a task begins and when it ends, so it is odd during a task.
    progress: AtomicU64,
    is_relieved: AtomicBool,
    /// The thread that starts the next shift if a task of this one blocks.
    overseer: Thread,
}

impl Shift {
    /// Says that the wait for a task is over.
    pub(super) fn begin_task(&self) {
        self.progress.fetch_add(1, SeqCst);
        self.overseer.unpark();
    }

    fn work(&self, step: &impl Fn(&Self) -> Next) {
        while !self.is_relieved.load(SeqCst) && step(self) == Next::Continue {
            self.progress.fetch_add(1, SeqCst);
        }
    }

    /// Returns once a task has blocked. While there are no tasks, this thread sleeps.
    fn wait_until_blocked(&self) {
        loop {
            let before = self.progress.load(SeqCst);
            thread::sleep(PATIENCE);
            if self.progress.load(SeqCst) != before {
                continue;
            }
            if !before.is_multiple_of(2) {
                return;
            }
            thread::park();
        }
    }
}

/// Repeats `step`, which waits for a task and does it. The calling thread oversees that, for ever.
pub(super) fn run(step: impl Fn(&Shift) -> Next + Send + Sync + 'static) {
    let step = Arc::new(step);
    loop {
        let shift = Arc::new(Shift {
            progress: AtomicU64::new(0),
            is_relieved: AtomicBool::new(false),
            overseer: thread::current(),
        });
        let work = {
            let shift = shift.clone();
            let step = step.clone();
            move || shift.work(&*step)
        };
        // Each thread holds one reference to the step.
        let has_room = Arc::strong_count(&step) <= MAX_THREADS;
        if has_room && thread::Builder::new().spawn(work).is_ok() {
            shift.wait_until_blocked();
            shift.is_relieved.store(true, SeqCst);
        } else {
            thread::sleep(PATIENCE);
        }
    }
}
