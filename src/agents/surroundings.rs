//! What a run's rules say about the user's files. Copying one in or out must not get around them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use outgate_sandbox::{Access, Effect, Rank, Rules, resolve};

use crate::confine::{suspect_folders, writable_roots};
use crate::context::Context;
use crate::settings::Settings;

/// A real path, and the rank of the rule that denies it.
type Denial = (PathBuf, Rank);

pub(super) struct Surroundings {
    /// What the command may not read as it is.
    pub(super) hidden: Vec<Denial>,
    pub(super) read_only: Vec<Denial>,
    pub(super) writable: Vec<PathBuf>,
    /// The folders in which a link could have been planted.
    pub(super) suspect: Vec<PathBuf>,
    pub(super) has_mounts: bool,
}

impl Surroundings {
    pub(super) fn of(settings: &Settings, context: &Context, rules: &Rules) -> Result<Self> {
        let mut hidden = Vec::new();
        let mut read_only = Vec::new();
        for (path, effect) in rules.paths.as_slice() {
            let (denials, rank) = match effect {
                Effect::Access(Access::DenyRead, rank) => (&mut hidden, *rank),
                Effect::Redact(_) => (&mut hidden, Rank::Default),
                Effect::Access(Access::DenyWrite, rank) => (&mut read_only, *rank),
                _ => continue,
            };
            denials.push((resolve(path).path, rank));
        }
        Ok(Self {
            hidden,
            read_only,
            writable: writable_roots(settings, context)?,
            suspect: suspect_folders(settings, context)?,
            has_mounts: !settings.has_no_namespaces(),
        })
    }

    pub(super) fn hides(&self, real_path: &Path) -> bool {
        strongest_denial(&self.hidden, real_path).is_some()
    }
}

pub(super) fn strongest_denial(denials: &[Denial], real_path: &Path) -> Option<Rank> {
    let covering = denials
        .iter()
        .filter(|(path, _)| real_path.starts_with(path));
    covering.map(|(_, rank)| *rank).max()
}
