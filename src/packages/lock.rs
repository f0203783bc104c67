//! The URLs that lockfiles lead to.
//!
//! It is not enough that a URL is read as that of a locked package. Its folder, its query or the
//! spelling of its version could still carry data. So each URL is compared with one that is built here.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use outgate_packages::request::{self, Address, Subject, usual_indexes};
use outgate_packages::{Ecosystem, Index, Locked, LockedRelease, Name, Release, Rules};
use url::Url;

/// A lockfile could name any number, and each may cost a request.
const MAX_INDEXES: usize = 32;

pub(super) struct Lock {
    lockfiles: Vec<Arc<Locked>>,
    /// This is made on first use, so that the command starts sooner.
    tables: OnceLock<Tables>,
}

#[derive(Default)]
struct Tables {
    /// One table for each set of lockfiles.
    files: Vec<HashMap<Address, Release>>,
    indexes: Vec<Index>,
}

impl Lock {
    /// Returns `None` if the rules have no lockfile.
    pub(super) fn of(rules: &Rules) -> Option<Self> {
        let lockfiles = rules.locks().to_vec();
        let tables = OnceLock::new();
        (!lockfiles.is_empty()).then_some(Self { lockfiles, tables })
    }

    /// The release that a lockfile gives this URL for. That is only the project's word.
    pub(super) fn release_at(&self, url: &Url) -> Option<&Release> {
        let address = Address::of(url);
        let mut sets = self.tables().files.iter();
        sets.find_map(|files| files.get(&address))
    }

    /// Whether every set of lockfiles gives this URL for `release`. One must not widen another.
    pub(super) fn is_agreed(&self, url: &Url, release: &Release) -> bool {
        let address = Address::of(url);
        let mut sets = self.tables().files.iter();
        sets.all(|files| files.get(&address) == Some(release))
    }

    /// The indexes that the lockfiles' packages came from.
    pub(super) fn indexes_of(&self, kind: Ecosystem) -> impl Iterator<Item = &Url> {
        let indexes = self.tables().indexes.iter();
        let indexes = indexes.filter(move |index| index.ecosystem == Some(kind));
        indexes.map(Index::url)
    }

    /// The package's name as a lockfile spells it.
    pub(super) fn spelling_of(&self, name: &Name) -> Option<&Name> {
        self.releases_of(name).next().map(|release| &release.name)
    }

    /// Whether `url` is exactly where `subject` lies, under one of `indexes` or in a usual place.
    pub(super) fn leads_to(&self, url: &Url, subject: &Subject, indexes: &[Url]) -> bool {
        let asked = Address::of(url);
        let is_asked = |built: &Url| Address::of(built) == asked;
        let usual = subject.ecosystem().map(usual_indexes).unwrap_or_default();
        let usual: Vec<_> = usual.iter().flat_map(|path| url.join(path)).collect();
        let mut indexes = indexes.iter().chain(&usual);
        indexes.any(|index| self.urls_of(subject, index).iter().any(is_asked))
    }

    fn urls_of(&self, subject: &Subject, index: &Url) -> Vec<Url> {
        let mut urls = Vec::new();
        match subject {
            Subject::CargoConfig(_) => urls.push(request::config_url(index)),
            Subject::Listing { name, .. } => {
                let name = self.spelling_of(name);
                urls.extend(name.map(|name| request::listing_url(index, name)));
            }
            Subject::Notes(name, Some(_)) => {
                for release in self.releases_of(name) {
                    urls.extend(request::notes_url(index, release));
                }
            }
            Subject::File(Release { name, .. }) if name.ecosystem() == Ecosystem::Npm => {
                for release in self.releases_of(name) {
                    urls.push(request::tarball_url(index, release));
                }
            }
            _ => {}
        }
        urls
    }

    fn releases_of<'a>(&'a self, name: &Name) -> impl Iterator<Item = &'a Release> {
        let entries = self.lockfiles.iter().flat_map(|locked| locked.of(name));
        entries.map(|entry| &entry.release)
    }

    fn tables(&self) -> &Tables {
        self.tables.get_or_init(|| {
            let mut tables = Tables::default();
            for locked in &self.lockfiles {
                tables.add(locked);
            }
            tables
        })
    }
}

impl Tables {
    fn add(&mut self, locked: &Locked) {
        let mut files = HashMap::default();
        for entry in locked.entries() {
            for url in &entry.files {
                files.insert(Address::of(url), entry.release.clone());
            }
            self.add_index_of(entry);
        }
        self.files.push(files);
    }

    fn add_index_of(&mut self, entry: &LockedRelease) {
        let release = &entry.release;
        let implied = || request::index_above(entry.files.first()?, release);
        let Some(url) = entry.index.clone().or_else(implied) else {
            return;
        };
        if let Ok(index) = Index::parse(Some(release.name.ecosystem()), url.as_str())
            && self.indexes.len() < MAX_INDEXES
            && !self.indexes.contains(&index)
        {
            self.indexes.push(index);
        }
    }
}
