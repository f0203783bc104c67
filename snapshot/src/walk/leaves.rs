//! Takes files and links into a picture, within the limits of the store.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::trouble::Attempt;
use super::{Place, Walk, Walker};
use crate::clock::SECOND;
use crate::content::{self, Failure, Hash};
use crate::dir::{self, Found};
use crate::error::{Error, Result};
use crate::tree::{self, Leaf, Node, Reason, Stat};

/// An entry takes about this much memory in each picture.
const ENTRY_BYTES: usize = 150;
/// Two changes within one tick of the clock get the same ctime. This is many ticks.
const SETTLING_TIME: i64 = SECOND / 10;
/// The same for a file system that records only whole seconds, or even ones.
const COARSE_SETTLING_TIME: i64 = 3 * SECOND;

impl Walker<'_> {
    /// A long target counts as several entries, because hard links repeat it at no cost on the disk.
    pub(super) fn link(&self, place: Place, name: &[u8]) -> Attempt<Leaf> {
        let target = place.dir.read_link(name)?;
        let weight = (target.len() / ENTRY_BYTES) as u64;
        let link = Leaf::Link(target);
        let known = tree::child(place.baseline, name).map(|entry| &entry.node);
        if weight == 0 || matches!(known, Some(Node::Leaf(leaf)) if *leaf == link) {
            return Ok(link);
        }
        let limit = self.max_new_entries();
        if self.new_entries.fetch_add(weight, Relaxed) < limit {
            return Ok(link);
        }
        match self.walk.baseline {
            Some(_) => Ok(Leaf::Unsaved(Reason::NoRoom)),
            None => Err(Error::TooMany(limit).into()),
        }
    }

    pub(super) fn file(&self, place: Place, name: &[u8], found: &mut Found) -> Attempt<Leaf> {
        if self.walk.baseline.is_none() {
            let bytes = found.allocated_bytes.min(found.stat.size);
            if self.total_bytes.fetch_add(bytes, Relaxed) + bytes > self.walk.max_bytes {
                return Err(Error::TooLarge(self.walk.max_bytes).into());
            }
        }
        if let Some(known) = tree::child(place.index, name)
            && known.stat == found.stat
            && let Node::Leaf(leaf @ Leaf::File { is_settled, .. }) = &known.node
            && *is_settled
        {
            return Ok(leaf.clone());
        }

        let (file, opened) = place.dir.open_file(name)?;
        *found = opened;
        let hash = match self.save(&file, found) {
            Ok(hash) => hash,
            Err(Failure::Reading(error)) => return Err(error.into()),
            Err(Failure::Writing(error)) => return Ok(self.without_room(error)?),
        };
        let held_still = dir::look_at_open(&file)?.stat == found.stat;
        let is_settled = held_still && is_settled(&found.stat, self.started);
        Ok(Leaf::File { hash, is_settled })
    }

    fn save(&self, file: &File, found: &Found) -> std::result::Result<Hash, Failure> {
        let Walk { objects, .. } = self.walk;
        let length = found.stat.size;
        let bytes = found.allocated_bytes.min(length);
        if bytes > self.walk.max_bytes {
            return Err(Failure::Writing(over_the_limit()));
        }
        // Hard links and sparse files can make a small disk hold any amount to read.
        let max_bytes_read = self.walk.max_bytes.saturating_mul(2);
        let hash = content::scan(file, length, |offset, block| {
            let count = block.len() as u64;
            let before = self.walk.counters.bytes_read.fetch_add(count, Relaxed);
            if offset > 0 && before > max_bytes_read {
                return Err(over_the_limit());
            }
            Ok(())
        })?;
        if objects.has(hash, length).map_err(Failure::Writing)? {
            return Ok(hash);
        }
        if objects.added_bytes().saturating_add(bytes) > self.walk.max_added_bytes {
            return Err(Failure::Writing(over_the_limit()));
        }
        objects.add_file(file, length, hash)
    }

    /// The case of a file that could not be written to the store.
    fn without_room(&self, error: io::Error) -> Result<Leaf> {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let lacks_room = matches!(error.kind(), FileTooLarge | QuotaExceeded | StorageFull);
        if lacks_room && self.walk.baseline.is_some() {
            return Ok(Leaf::Unsaved(Reason::NoRoom));
        }
        if error
            .get_ref()
            .is_some_and(|inner| inner.is::<OverTheLimit>())
        {
            return Err(Error::TooLarge(self.walk.max_bytes));
        }
        Err(Error::Store(error))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("over the limit")]
struct OverTheLimit;

fn over_the_limit() -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, OverTheLimit)
}

/// Whether any further change to the file would give it another ctime.
fn is_settled(stat: &Stat, read_after: i64) -> bool {
    let time = match stat.changed % SECOND {
        0 => COARSE_SETTLING_TIME,
        _ => SETTLING_TIME,
    };
    stat.changed < read_after - time
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dir::{Dir, TO_READ};
    use crate::objects::Objects;
    use crate::record::Scope;
    use crate::walk::{MAX_NEW_ENTRIES, unknown};
    use crate::workers::Counters;

    fn changed_at(changed: i64) -> Stat {
        Stat {
            changed,
            ..Stat::default()
        }
    }

    #[test]
    fn a_file_that_was_read_just_after_a_change_is_not_trusted() {
        let stat = changed_at(9 * SECOND + 1);
        assert!(!is_settled(&stat, 9 * SECOND + SECOND / 100));
        assert!(is_settled(&stat, 10 * SECOND));
    }

    #[test]
    fn whole_seconds_take_longer_to_settle() {
        let stat = changed_at(9 * SECOND);
        assert!(!is_settled(&stat, 11 * SECOND));
        assert!(is_settled(&stat, 13 * SECOND));
    }

    #[test]
    fn a_long_link_counts_as_several_entries() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("x".repeat(4000), root.join("link")).unwrap();
        let baseline = unknown(Box::default());
        let scope = Scope {
            outer_rules: Vec::new(),
            excluded: Vec::new(),
            hidden: Vec::new(),
        };
        let objects = Objects::in_folder(root.join("objects"));
        let counters = Counters::default();
        let walker = Walker::new(Walk {
            objects: &objects,
            scope: &scope,
            index: None,
            baseline: Some(&baseline),
            max_bytes: u64::MAX,
            max_added_bytes: u64::MAX,
            counters: &counters,
        });
        let dir = Dir::open_path(&root, TO_READ).unwrap();
        let place = Place {
            dir: &dir,
            path: b"",
            depth: 0,
            index: None,
            baseline: Some(&baseline),
            rules: None,
        };
        walker.new_entries.store(MAX_NEW_ENTRIES - 10, Relaxed);
        assert!(matches!(walker.link(place, b"link"), Ok(Leaf::Link(_))));
        let second = walker.link(place, b"link");
        assert!(matches!(second, Ok(Leaf::Unsaved(Reason::NoRoom))));
    }
}
