//! Stops a download from being read ahead of an HTTP/1 client that is not reading.
//!
//! hyper would go on until it has queued a buffer's worth of bytes. Each piece that it queues keeps
//! a whole read buffer alive, however short the piece is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

/// Whether a write to the client is waiting. The client's stream and its downloads share this, all
/// in one task.
#[derive(Clone, Default)]
pub(super) struct Backlog(Arc<AtomicBool>);

impl Backlog {
    pub(super) fn note_write<T>(&self, cx: &Context<'_>, written: &Poll<T>) {
        let had_backlog = self.exists();
        self.0.store(written.is_pending(), Ordering::Relaxed);
        if had_backlog && written.is_ready() {
            // A download that paused has registered no waker of its own.
            cx.waker().wake_by_ref();
        }
    }

    pub(super) fn exists(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
