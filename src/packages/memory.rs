//! What listings and redirects have said about URLs.
//!
//! All of it is bounded. What has been forgotten is looked up again, or else refused.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, RandomState};

use foldhash::HashMap;
use jiff::Timestamp;
use outgate_packages::request::{Address, DownloadTemplate, Subject, has_needless_escapes};
use outgate_packages::{Ecosystem, Release};
use parking_lot::Mutex;
use url::Url;

/// A large project's listings name this many files.
const MAX_DATES: usize = 200_000;
/// These entries are ten times as large.
const MAX_SUBJECTS: usize = 20_000;
const MAX_INDEXES: usize = 8;
const MAX_TEMPLATES: usize = 16;
/// A client chooses the URL of an index, and it is kept whole.
const MAX_INDEX_LENGTH: usize = 512;

#[derive(Default)]
pub(super) struct Memory {
    /// URLs are kept as hashes. The key is secret, so nobody can make two of them collide.
    hasher: RandomState,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    /// By the URL of a file and its release.
    dates: Recent<Listed, MAX_DATES>,
    /// The releases of files whose URLs do not name them.
    releases: Recent<Release, MAX_SUBJECTS>,
    /// What was asked for when the origin sent the client to this URL.
    redirects: Recent<Subject, MAX_SUBJECTS>,
    templates: Recent<DownloadTemplate, MAX_TEMPLATES>,
    /// The indexes that have given a listing, with the latest first.
    indexes: VecDeque<(Ecosystem, Url)>,
}

/// The proof that a registry gives a URL for a release.
#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub(super) published: Option<Timestamp>,
}

impl Memory {
    pub(super) fn note_file(&self, url: &Url, release: &Release, listed: Listed) {
        let key = self.key((Address::of(url), release));
        self.tables.lock().dates.insert(key, listed);
    }

    pub(super) fn file(&self, url: &Url, release: &Release) -> Option<Listed> {
        let key = self.key((Address::of(url), release));
        self.tables.lock().dates.get(key).copied()
    }

    /// The first release stays, so that no later listing can give a refused file another name.
    pub(super) fn note_release(&self, url: &Url, release: Release) {
        let key = self.key(Address::of(url));
        let releases = &mut self.tables.lock().releases;
        let first = releases.get(key).cloned();
        releases.insert(key, first.unwrap_or(release));
    }

    pub(super) fn release(&self, url: &Url) -> Option<Release> {
        let key = self.key(Address::of(url));
        self.tables.lock().releases.get(key).cloned()
    }

    pub(super) fn note_redirect(&self, url: &Url, subject: Subject) {
        let is_too_long = |index: &Url| index.as_str().len() > MAX_INDEX_LENGTH;
        if !subject.index().is_some_and(is_too_long) {
            let key = self.key_of_redirect(url);
            self.tables.lock().redirects.insert(key, subject);
        }
    }

    pub(super) fn redirect(&self, url: &Url) -> Option<Subject> {
        let key = self.key_of_redirect(url);
        self.tables.lock().redirects.get(key).cloned()
    }

    /// A needless escape must be the origin's own, since a client's could carry data.
    fn key_of_redirect(&self, url: &Url) -> u64 {
        let spelling = has_needless_escapes(url).then(|| (url.path(), url.query()));
        self.key((Address::of(url), spelling))
    }

    pub(super) fn note_template(&self, index: &Url, template: DownloadTemplate) {
        let key = self.key(index);
        self.tables.lock().templates.insert(key, template);
    }

    pub(super) fn template(&self, index: &Url) -> Option<DownloadTemplate> {
        let key = self.key(index);
        self.tables.lock().templates.get(key).cloned()
    }

    pub(super) fn note_index(&self, kind: Ecosystem, index: &Url) {
        if index.as_str().len() > MAX_INDEX_LENGTH {
            return;
        }
        let entry = (kind, index.clone());
        let indexes = &mut self.tables.lock().indexes;
        indexes.retain(|known| *known != entry);
        indexes.push_front(entry);
        indexes.truncate(MAX_INDEXES);
    }

    pub(super) fn indexes_of(&self, kind: Ecosystem) -> Vec<Url> {
        let tables = self.tables.lock();
        let indexes = tables.indexes.iter().filter(|(own, _)| *own == kind);
        indexes.map(|(_, index)| index.clone()).collect()
    }

    fn key(&self, value: impl Hash) -> u64 {
        self.hasher.hash_one(value)
    }
}

/// Holds at least the last `SIZE` entries, and at most twice as many.
struct Recent<T, const SIZE: usize> {
    newer: HashMap<u64, T>,
    older: HashMap<u64, T>,
}

impl<T, const SIZE: usize> Default for Recent<T, SIZE> {
    fn default() -> Self {
        Self {
            newer: HashMap::default(),
            older: HashMap::default(),
        }
    }
}

impl<T, const SIZE: usize> Recent<T, SIZE> {
    fn insert(&mut self, key: u64, value: T) {
        if self.newer.len() == SIZE {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }

    fn get(&self, key: u64) -> Option<&T> {
        self.newer.get(&key).or_else(|| self.older.get(&key))
    }
}

#[cfg(test)]
mod tests {
    use super::Recent;

    #[test]
    fn only_the_latest_entries_are_held() {
        let mut recent = Recent::<u64, 3>::default();
        for key in 0..10 {
            recent.insert(key, key);
        }
        let held: Vec<_> = (0..10).filter_map(|key| recent.get(key)).collect();
        assert_eq!(held, [&6, &7, &8, &9]);
    }
}
