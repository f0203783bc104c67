//! A compact hash table from names to small values.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Names with a value each. One name may be stored many times.
///
/// The names lie end to end in one buffer, so that millions of them need no allocation each.
#[derive(Debug)]
pub(crate) struct NameTable<T> {
    text: Vec<u8>,
    names: HashTable<StoredName<T>>,
    state: RandomState,
}

/// Where a name lies in the table's text, and its value.
#[derive(Debug)]
struct StoredName<T> {
    start: u32,
    /// A domain has at most 253 bytes.
    len: u8,
    value: T,
}

impl<T: Copy> NameTable<T> {
    pub(crate) fn with_capacity(names: usize) -> Self {
        Self {
            text: Vec::new(),
            names: HashTable::with_capacity(names),
            state: RandomState::default(),
        }
    }

    pub(crate) fn insert(&mut self, name: &[u8], value: T) {
        let stored = StoredName {
            start: self.text.len() as u32,
            len: name.len() as u8,
            value,
        };
        self.text.extend_from_slice(name);
        let name_hash = hash(&self.state, name);
        // When the table grows, it hashes every stored name again.
        let rehash = |stored: &StoredName<T>| hash(&self.state, stored.bytes(&self.text));
        self.names.insert_unique(name_hash, stored, rehash);
    }

    /// Every value that is stored under `name`, in no particular order.
    #[inline]
    pub(crate) fn get(&self, name: &[u8]) -> impl Iterator<Item = T> {
        self.names
            .iter_hash(hash(&self.state, name))
            .filter(move |stored| stored.bytes(&self.text) == name)
            .map(|stored| stored.value)
    }

    /// Every name with its value, in no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], T)> {
        let names = self.names.iter();
        names.map(|stored| (stored.bytes(&self.text), stored.value))
    }

    pub(crate) fn len(&self) -> usize {
        self.names.len()
    }
}

impl<T> StoredName<T> {
    fn bytes<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        let from_start = &text[self.start as usize..];
        &from_start[..usize::from(self.len)]
    }
}

fn hash(state: &RandomState, name: &[u8]) -> u64 {
    let mut hasher = state.build_hasher();
    hasher.write(name);
    hasher.finish()
}
