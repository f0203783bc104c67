//! Counts the response bodies that the proxy holds whole for one client connection.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::sizes::MAX_HELD;
use crate::{Fault, Refusal};

/// The bytes that may still be held.
pub(super) struct Allowance(Arc<Semaphore>);

/// A body that counts against an allowance until it is dropped.
pub(super) struct Held {
    bytes: Vec<u8>,
    share: OwnedSemaphorePermit,
}

impl Allowance {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_HELD)))
    }

    pub(super) fn hold(&self, bytes: Vec<u8>) -> Result<Held, Refusal> {
        let share = claim(&self.0, bytes.len())?;
        Ok(Held { bytes, share })
    }
}

impl Held {
    pub(super) fn append(&mut self, more: &[u8]) -> Result<(), Refusal> {
        let share = claim(self.share.semaphore(), more.len())?;
        self.share.merge(share);
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// The result counts for as long as any part of it waits to be written to the client.
    pub(super) fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// This does not wait, because bodies that each hold a part would wait for one another.
fn claim(free: &Arc<Semaphore>, length: usize) -> Result<OwnedSemaphorePermit, Refusal> {
    let length = u32::try_from(length).unwrap_or(u32::MAX);
    let share = free.clone().try_acquire_many_owned(length);
    share.map_err(|_| Fault::Busy.because("this connection has too many unread git-lfs answers"))
}
