//! The repository that git would use in the project.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Result;

use super::reading::{GitConfig, follow_pointer};
use super::work_trees;
use crate::context::Context;

/// It serves only to explain a run. What is protected does not rest on it.
pub(crate) struct ClosestRepository {
    pub(crate) work_tree: PathBuf,
    /// The repository's folder, or the file that points to it.
    pub(crate) dot_git: PathBuf,
    /// The folder of the objects, the settings and the hooks.
    pub(crate) shared: PathBuf,
}

impl ClosestRepository {
    pub(crate) fn find(context: &Context) -> Option<Self> {
        let work_tree = work_trees(context.project().ok()?, context).next()?;
        let dot_git = work_tree.join(".git");
        let own = follow_pointer(&dot_git, "gitdir:").ok()?;
        let own = own.unwrap_or_else(|| dot_git.clone());
        let shared = follow_pointer(&own.join("commondir"), "").ok()?;
        Some(Self {
            work_tree: work_tree.to_owned(),
            dot_git,
            shared: shared.unwrap_or(own),
        })
    }

    /// Whether its settings name a folder of hooks, or it has the `wanted` hook, or else any.
    pub(crate) fn has_hooks(&self, wanted: Option<&str>) -> Result<bool> {
        let config = GitConfig::read(&self.shared.join("config"))?;
        if !config.paths("hooksPath").is_empty() {
            return Ok(true);
        }
        let entries = match self.shared.join("hooks").read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            listed => listed?,
        };
        for entry in entries {
            let name = entry?.file_name();
            let is_sample = name.as_encoded_bytes().ends_with(b".sample");
            if wanted.map_or(!is_sample, |wanted| name == wanted) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
