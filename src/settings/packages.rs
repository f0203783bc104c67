//! The settings about packages.

use std::path::PathBuf;
use std::time::Duration;

use outgate_packages::{Index, Selector};

/// What the layers say under `[packages]`.
#[derive(Clone, Default)]
pub(crate) struct Packages {
    /// The user's minimum age, which the last layer decides.
    pub(crate) min_age: Option<Duration>,
    pub(crate) exempt: Vec<Selector>,
    /// The administrator's minimum age. It applies beside the user's, with exemptions of its own.
    pub(crate) managed_age: Option<AgeLimit>,
    pub(crate) deny: Vec<Selector>,
    pub(crate) advisories: Vec<PathBuf>,
    /// Each layer's lockfiles. A release must be in some lockfile of every layer.
    pub(crate) locks: Vec<Lock>,
    /// The indexes that a policy names. Those of `--registry` are with their registries.
    pub(crate) indexes: Vec<Index>,
    /// The administrator has package rules, so nobody else may take paths out of their reach.
    pub(crate) is_managed: bool,
}

/// A minimum age, and the packages that need not have it.
#[derive(Clone, PartialEq)]
pub(crate) struct AgeLimit {
    pub(crate) min_age: Duration,
    pub(crate) exempt: Vec<Selector>,
}

/// The lockfiles of one layer, whose releases add up.
#[derive(Clone, PartialEq)]
pub(crate) struct Lock {
    pub(crate) files: Vec<PathBuf>,
    /// The project whose policy names them. They must lie in it.
    pub(crate) within: Option<PathBuf>,
}

impl Packages {
    /// Whether anything could be refused.
    pub(crate) fn has_rules(&self) -> bool {
        self.ages().next().is_some()
            || !self.deny.is_empty()
            || !self.advisories.is_empty()
            || !self.locks.is_empty()
    }

    /// The user's minimum age, unless it is zero.
    pub(crate) fn own_age(&self) -> Option<AgeLimit> {
        Some(AgeLimit {
            min_age: self.min_age.filter(|age| !age.is_zero())?,
            exempt: self.exempt.clone(),
        })
    }

    /// Every minimum age that applies.
    pub(crate) fn ages(&self) -> impl Iterator<Item = AgeLimit> {
        self.own_age().into_iter().chain(self.managed_age.clone())
    }

    /// Adds one layer's lockfiles, if it has any.
    pub(crate) fn add_lock(&mut self, files: Vec<PathBuf>) {
        let is_known = self.locks.iter().any(|lock| lock.files == files);
        if !files.is_empty() && !is_known {
            let within = None;
            self.locks.push(Lock { files, within });
        }
    }
}
