//! Sums up the releases that were taken out of one listing.

use std::hash::{BuildHasher, RandomState};

use foldhash::HashSet;
use outgate_packages::{Objection, Version};
use outgate_proxy::{HeldBack, Package};

use super::refusals;

/// How many of them a record names.
const MAX_NAMED: usize = 3;

#[derive(Default)]
pub(super) struct Tally {
    /// The ones that a resolver would most likely have picked, with the likeliest first.
    named: Vec<(Version, Objection)>,
    /// A Python release is listed once for each of its files.
    seen: HashSet<u64>,
    hasher: RandomState,
}

impl Tally {
    pub(super) fn add(&mut self, version: &Version, objection: Objection) {
        // It is no news that a lockfile names only one version.
        if objection == Objection::NotLocked || !self.seen.insert(self.hasher.hash_one(version)) {
            return;
        }
        let is_likelier = |(other, _): &(Version, Objection)| rank(other) > rank(version);
        let place = self.named.partition_point(is_likelier);
        self.named.insert(place, (version.clone(), objection));
        self.named.truncate(MAX_NAMED);
    }

    pub(super) fn note_in(self, package: &mut Package) {
        package.held_back_count = self.seen.len();
        for (version, objection) in self.named {
            package.held_back.push(HeldBack {
                version: version.as_str().into(),
                cause: refusals::cause_of(&objection),
            });
        }
    }
}

fn rank(version: &Version) -> (bool, &Version) {
    (version.is_stable(), version)
}
