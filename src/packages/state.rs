//! The package rules of one policy, with what has been learnt under them.

use outgate_matcher::Target;
use outgate_packages::request::usual_indexes;
use outgate_packages::{Ecosystem, Index, Name, PackageRules, Rules};
use outgate_proxy::Refusal;
use url::Url;

use super::advisories::Advisories;
use super::hosts::MarkedHosts;
use super::lock::Lock;
use super::memory::Memory;
use super::refusals;

pub(super) struct State {
    pub(super) hosts: MarkedHosts,
    pub(super) indexes: Vec<Index>,
    /// `None` if there is no lockfile.
    pub(super) lock: Option<Lock>,
    pub(super) memory: Memory,
    rules: Rules,
    advisories: Option<Advisories>,
}

impl State {
    pub(super) fn new(
        hosts: MarkedHosts,
        rules: Rules,
        advisories: Option<Advisories>,
        indexes: Vec<Index>,
    ) -> Self {
        Self {
            hosts,
            indexes,
            lock: Lock::of(&rules),
            memory: Memory::default(),
            rules,
            advisories,
        }
    }

    /// The rules for `name`. Fails if they refuse all of its releases.
    pub(super) async fn rules_for(&self, name: &Name) -> Result<PackageRules, Refusal> {
        let mut advisories = Vec::new();
        if let Some(all) = &self.advisories {
            advisories = all.find(name).await.map_err(|error| {
                // The client is not shown the user's paths.
                tracing::warn!("{error:#}");
                refusals::unjudged("the advisories cannot be read")
            })?;
        }
        let rules = self.rules.for_package(name, advisories);
        rules.check_package().map_err(refusals::objection)?;
        Ok(rules)
    }

    /// Whether lockfiles are the only rules. What they say of a URL then needs no checking.
    pub(super) fn only_locks(&self) -> bool {
        self.advisories.is_none() && self.rules.only_locks()
    }

    /// The indexes of `kind` that the user has set up.
    pub(super) fn indexes_of(&self, kind: Ecosystem) -> impl Iterator<Item = &Url> {
        let indexes = self.indexes.iter();
        let indexes = indexes.filter(move |index| index.ecosystem == Some(kind));
        indexes.map(Index::url)
    }

    /// Whether `index` is one of the user's, or is in a usual place.
    pub(super) fn is_known_index(&self, kind: Ecosystem, index: &Url) -> bool {
        let is_usual = usual_indexes(kind).contains(&index.path()) && self.serves(index, kind);
        is_usual || self.indexes_of(kind).any(|own| own == index)
    }

    /// Whether the host of `url` is marked as serving `kind`.
    pub(super) fn serves(&self, url: &Url, kind: Ecosystem) -> bool {
        let target = Target::from_url(url.as_str());
        target.is_ok_and(|target| self.hosts.kinds_of(&target).contains(&kind))
    }

    /// The indexes of `kind` that no client has chosen: those of the user and of the lockfiles.
    pub(super) fn fixed_indexes(&self, kind: Ecosystem) -> Vec<Url> {
        let mut indexes: Vec<_> = self.indexes_of(kind).cloned().collect();
        if let Some(lock) = &self.lock {
            indexes.extend(lock.indexes_of(kind).cloned());
        }
        indexes
    }
}
