//! Shares out the work of reading documents, so that one client cannot keep the others waiting.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::room::Owner;

/// Reading a document takes a core, and memory in proportion to its number of entries.
const READERS: usize = 2;

static COMMON_QUEUE: Semaphore = Semaphore::const_new(READERS);
/// An owner has only so many places in the common queue. Its other documents wait here.
static OWN_QUEUES: Mutex<BTreeMap<Owner, Weak<Semaphore>>> = Mutex::new(BTreeMap::new());

/// The right to read one document, until this is dropped.
pub(super) struct Turn {
    _common: SemaphorePermit<'static>,
    _own: OwnedSemaphorePermit,
}

impl Turn {
    pub(super) async fn wait_for(owner: Owner) -> Result<Self, AcquireError> {
        let own = own_queue(owner).acquire_owned().await?;
        Ok(Self {
            _common: COMMON_QUEUE.acquire().await?,
            _own: own,
        })
    }
}

fn own_queue(owner: Owner) -> Arc<Semaphore> {
    let mut queues = OWN_QUEUES.lock();
    if let Some(queue) = queues.get(&owner).and_then(Weak::upgrade) {
        return queue;
    }
    queues.retain(|_, queue| queue.strong_count() > 0);
    let queue = Arc::new(Semaphore::new(READERS));
    queues.insert(owner, Arc::downgrade(&queue));
    queue
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_client_does_not_wait_behind_anothers_backlog() {
        let wait_for = |name: &str| Box::pin(Turn::wait_for(Some(name.into())));
        let mut reading = vec![
            wait_for("busy").now_or_never().unwrap(),
            wait_for("busy").now_or_never().unwrap(),
        ];
        let mut backlog = wait_for("busy");
        assert!((&mut backlog).now_or_never().is_none());
        let mut other = wait_for("other");
        assert!((&mut other).now_or_never().is_none());

        reading.pop();
        assert!((&mut backlog).now_or_never().is_none());
        assert!(other.now_or_never().is_some());
        assert!(backlog.now_or_never().is_some());
    }
}
