//! A list that a command cannot grow without bound.

/// The items that are kept may have paths of this many bytes together.
const MAX_PATH_BYTES: usize = 16 << 20;
/// No reader gets through more lines than this.
const DEFAULT_LIMIT: usize = 1000;

/// The first items of a list, and the number of all of them.
#[derive(Clone, Debug)]
pub struct Listing<T> {
    items: Vec<T>,
    count: u64,
    limit: usize,
    path_bytes: usize,
}

impl<T> Listing<T> {
    pub(crate) fn of_at_most(limit: usize) -> Self {
        Self {
            items: Vec::new(),
            count: 0,
            limit,
            path_bytes: 0,
        }
    }

    /// The items that were kept.
    pub fn items(&self) -> &[T] {
        &self.items
    }

    /// How many there were, whether kept or not.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether there were none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Counts an item about `path`, and makes it if there is room.
    pub(crate) fn push(&mut self, path: &[u8], item: impl FnOnce() -> T) {
        self.count += 1;
        if self.items.len() < self.limit && self.path_bytes < MAX_PATH_BYTES {
            self.path_bytes += path.len();
            self.items.push(item());
        }
    }
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self::of_at_most(DEFAULT_LIMIT)
    }
}
