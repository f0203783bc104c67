//! The package rules of one policy, with what has been learnt under them.

use outgate_packages::{Ecosystem, Index, Name, PackageRules, Rules};
use outgate_proxy::Refusal;
use url::Url;

use super::advisories::Advisories;
use super::hosts::MarkedHosts;
use super::lock::Lock;
use super::memory::Memory;
use super::refusals;
use super::spool::Spools;

pub(super) struct State {
    pub(super) hosts: MarkedHosts,
    pub(super) indexes: Vec<Index>,
    /// `None` if there is no lockfile.
    pub(super) lock: Option<Lock>,
    pub(super) memory: Memory,
    pub(super) spools: Spools,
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
            spools: Spools::new(),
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

    /// The indexes of `kind` that no client has chosen: those of the user and of the lockfiles.
    pub(super) fn fixed_indexes(&self, kind: Ecosystem) -> Vec<Url> {
        let mut indexes: Vec<_> = self.indexes_of(kind).cloned().collect();
        if let Some(lock) = &self.lock {
            indexes.extend(lock.indexes_of(kind).cloned());
        }
        indexes
    }

    /// Whether the listings under `index` can be believed about dates without asking further. A
    /// command could otherwise have outgate read a listing of its own making.
    pub(super) fn is_authority(&self, kind: Ecosystem, index: &Url) -> bool {
        let mut indexes = self.indexes_of(kind).peekable();
        indexes.peek().is_none() || indexes.any(|own| own == index)
    }
}
