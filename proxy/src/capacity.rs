//! Limits how many clients are served at once, and waits for them when the proxy drains.

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::waiting_room::WaitingRoom;

/// Each bridge takes a thread.
const MAX_BRIDGES: usize = 1024;
/// A client takes one descriptor, and its tunnel or its first origin connection takes another.
const DESCRIPTORS_PER_CLIENT: usize = 2;
/// Of the descriptors that clients cannot take, one in this many is for their further origin
/// connections. Listeners, lookups, pipes and files need the rest.
const SPARE_SHARE: usize = 4;
/// The bounds on those further connections, of all clients together.
const MIN_SPARE_DESCRIPTORS: usize = 16;
const MAX_SPARE_DESCRIPTORS: usize = 10_000;

pub(crate) struct Capacity {
    max_connections: usize,
    connections: Arc<Semaphore>,
    pub(crate) waiting_room: WaitingRoom,
    bridges: Arc<Semaphore>,
    spare_descriptors: Arc<Semaphore>,
    /// The listeners and client connections that a drain waits for.
    unfinished: TaskTracker,
    draining: CancellationToken,
}

/// Counts one client connection against the limit, and holds up a drain, until it is dropped.
///
/// The process may exit as soon as a drain ends, so drop this after the connection's `Visit`.
pub(crate) struct Admission {
    _counted: OwnedSemaphorePermit,
    _unfinished: TaskTrackerToken,
}

impl Capacity {
    pub(crate) fn new(max_connections: usize) -> Self {
        // An embedder may pass `usize::MAX` for no limit, on which a semaphore would panic.
        let max_connections = max_connections.min(Semaphore::MAX_PERMITS);
        let descriptor_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let spare_descriptors = spare_descriptors(descriptor_limit, max_connections);
        Self {
            max_connections,
            connections: Arc::new(Semaphore::new(max_connections)),
            waiting_room: WaitingRoom::default(),
            bridges: Arc::new(Semaphore::new(MAX_BRIDGES)),
            spare_descriptors: Arc::new(Semaphore::new(spare_descriptors)),
            unfinished: TaskTracker::new(),
            draining: CancellationToken::new(),
        }
    }

    /// Returns `None` at the connection limit.
    pub(crate) fn admit(&self) -> Option<Admission> {
        Some(Admission {
            _counted: self.connections.clone().try_acquire_owned().ok()?,
            _unfinished: self.unfinished.token(),
        })
    }

    /// Returns `None` if there are too many bridges already.
    pub(crate) fn count_bridge(&self) -> Option<OwnedSemaphorePermit> {
        self.bridges.clone().try_acquire_owned().ok()
    }

    /// Counts an origin connection that its client's admission does not cover.
    pub(crate) async fn wait_for_spare_descriptor(
        &self,
    ) -> Result<OwnedSemaphorePermit, AcquireError> {
        self.spare_descriptors.clone().acquire_owned().await
    }

    /// A drain does not end before the returned token is dropped.
    pub(crate) fn count_listener(&self) -> TaskTrackerToken {
        self.unfinished.token()
    }

    pub(crate) fn max_connections(&self) -> usize {
        self.max_connections
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.max_connections - self.connections.available_permits()
    }

    /// Tells everything to stop, and waits for the listeners and the client connections.
    pub(crate) async fn drain(&self) {
        self.unfinished.close();
        self.draining.cancel();
        self.unfinished.wait().await;
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.unfinished.is_closed()
    }

    pub(crate) async fn wait_until_draining(&self) {
        // Every poll locks the token. With a child token each, connections do not contend for it.
        self.draining.child_token().cancelled().await;
    }
}

fn spare_descriptors(descriptor_limit: u64, max_connections: usize) -> usize {
    let descriptor_limit = usize::try_from(descriptor_limit).unwrap_or(usize::MAX);
    let for_clients = max_connections.saturating_mul(DESCRIPTORS_PER_CLIENT);
    let left_over = descriptor_limit.saturating_sub(for_clients);
    (left_over / SPARE_SHARE).clamp(MIN_SPARE_DESCRIPTORS, MAX_SPARE_DESCRIPTORS)
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_connection_that_ends_makes_room_for_another() {
        let capacity = Capacity::new(1);
        let first = capacity.admit().unwrap();
        assert!(capacity.admit().is_none());
        drop(first);
        assert!(capacity.admit().is_some());
    }

    #[test]
    fn the_largest_limit_still_counts_connections() {
        let capacity = Capacity::new(usize::MAX);
        let _admission = capacity.admit().unwrap();
        assert_eq!(capacity.open_connections(), 1);
    }

    #[test]
    fn a_drain_waits_for_listeners_and_connections() {
        let capacity = Capacity::new(1);
        let listener = capacity.count_listener();
        let mut drain = pin!(capacity.drain());
        assert!(drain.as_mut().now_or_never().is_none());

        let admission = capacity.admit().unwrap();
        drop(listener);
        assert!(drain.as_mut().now_or_never().is_none());

        drop(admission);
        assert!(drain.now_or_never().is_some());
    }
}
