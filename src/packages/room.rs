//! Bounds what the documents that are being judged or sent may take, in the whole process.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

/// The largest real listings have about 100 MB.
const MAX_DOCUMENT: u64 = 512 << 20;
const MAX_TOTAL: u64 = 2 << 30;
/// One named client cannot take all the room. The clients without a name count as one.
const MAX_PER_CLIENT: u64 = 1 << 30;
/// A longer document goes to a file.
pub(super) const MAX_IN_MEMORY: usize = 256 << 10;
/// A byte in memory counts this many times. So all documents together take at most 256 MiB of
/// memory, or 1,024 descriptors.
const MEMORY_WEIGHT: u64 = 8;

/// The name of a client.
pub(super) type Owner = Option<Arc<str>>;

/// What each owner has taken, for those that have taken any.
static TAKEN: Mutex<BTreeMap<Owner, u64>> = Mutex::new(BTreeMap::new());

/// The room that one document takes, until this is dropped.
pub(super) struct Share {
    owner: Owner,
    size: u64,
}

impl Share {
    pub(super) fn new(owner: Owner) -> Self {
        Self { owner, size: 0 }
    }

    /// Makes room for a document that has grown to `length`.
    ///
    /// This does not wait, because documents that each hold a part would wait for one another.
    pub(super) fn grow_to(&mut self, length: u64) -> io::Result<()> {
        if length > MAX_DOCUMENT {
            let why = format!("it is over {} MiB", MAX_DOCUMENT >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        }
        let size = length.max(length.min(MAX_IN_MEMORY as u64) * MEMORY_WEIGHT);
        let more = size.saturating_sub(self.size);
        if more == 0 {
            return Ok(());
        }
        let mut taken = TAKEN.lock();
        let own = taken.get(&self.owner).copied().unwrap_or_default();
        if own + more > MAX_PER_CLIENT || taken.values().sum::<u64>() + more > MAX_TOTAL {
            let why = "too many large listings are under way";
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, why));
        }
        taken.insert(self.owner.clone(), own + more);
        self.size = size;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut taken = TAKEN.lock();
        if let Some(own) = taken.remove(&self.owner)
            && own > self.size
        {
            taken.insert(self.owner.clone(), own - self.size);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn largest_for(owner: &str) -> io::Result<Share> {
        let mut share = Share::new(Some(owner.into()));
        share.grow_to(MAX_DOCUMENT)?;
        Ok(share)
    }

    #[test]
    fn one_client_cannot_take_anothers_room_and_gets_its_own_back() {
        let mut held = vec![
            largest_for("greedy").unwrap(),
            largest_for("greedy").unwrap(),
        ];
        assert!(largest_for("greedy").is_err());
        let _others = [
            largest_for("second").unwrap(),
            largest_for("third").unwrap(),
        ];
        assert!(largest_for("fourth").is_err());
        held.pop();
        assert!(largest_for("greedy").is_ok());
    }

    #[test]
    fn a_document_has_a_limit_of_its_own() {
        let error = Share::new(None).grow_to(MAX_DOCUMENT + 1).unwrap_err();
        assert_eq!(error.to_string(), "it is over 512 MiB");
    }
}
