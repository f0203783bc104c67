//! Counts one client's origin connections against its own limit and the proxy's descriptors.

use std::sync::Arc;

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

use crate::capacity::Capacity;

/// The most origin connections that one client connection may have open.
const MAX_ORIGIN_CONNECTIONS: usize = 32;

/// A client's admission covers one origin connection, so it can always have that one. Each further
/// connection takes one of the spare descriptors that all clients share.
pub(super) struct Slots {
    first: Arc<Semaphore>,
    further: Arc<Semaphore>,
}

/// The right to have one origin connection open, until this is dropped.
pub(super) struct Slot {
    _of_client: OwnedSemaphorePermit,
    _spare_descriptor: Option<OwnedSemaphorePermit>,
}

impl Slots {
    pub(super) fn new() -> Self {
        Self {
            first: Arc::new(Semaphore::new(1)),
            further: Arc::new(Semaphore::new(MAX_ORIGIN_CONNECTIONS - 1)),
        }
    }

    /// Waits until a slot is free.
    pub(super) async fn claim(&self, capacity: &Capacity) -> Result<Slot, AcquireError> {
        tokio::select! {
            biased;
            slot = self.claim_first() => slot,
            slot = self.claim_further(capacity) => slot,
        }
    }

    async fn claim_first(&self) -> Result<Slot, AcquireError> {
        Ok(Slot {
            _of_client: self.first.clone().acquire_owned().await?,
            _spare_descriptor: None,
        })
    }

    async fn claim_further(&self, capacity: &Capacity) -> Result<Slot, AcquireError> {
        Ok(Slot {
            _of_client: self.further.clone().acquire_owned().await?,
            _spare_descriptor: Some(capacity.wait_for_spare_descriptor().await?),
        })
    }
}
