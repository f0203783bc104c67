//! Counts one tenant's connections against its own limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Unlike a semaphore's, this limit can be lowered below what is in use.
pub(crate) struct Seats {
    taken: AtomicUsize,
    limit: AtomicUsize,
}

/// Counts one connection until it is dropped.
pub(crate) struct Seat(Arc<Seats>);

impl Seats {
    pub(crate) fn unlimited() -> Self {
        Self {
            taken: AtomicUsize::new(0),
            limit: AtomicUsize::new(usize::MAX),
        }
    }

    /// Returns `None` at the limit.
    pub(crate) fn take(self: &Arc<Self>) -> Option<Seat> {
        let limit = self.limit.load(Ordering::Relaxed);
        let one_more = |taken| (taken < limit).then(|| taken + 1);
        self.taken
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more)
            .ok()?;
        Some(Seat(self.clone()))
    }

    pub(crate) fn taken(&self) -> usize {
        self.taken.load(Ordering::Relaxed)
    }

    /// Connections that are open already stay so.
    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        let limit = limit.unwrap_or(usize::MAX);
        self.limit.store(limit, Ordering::Relaxed);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Ordering::Relaxed);
    }
}
