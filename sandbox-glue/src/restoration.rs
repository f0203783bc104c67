//! What became of a protected path that no mount could protect, and that was changed.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::wire;

/// A protected path that had changed when the last process ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Restoration {
    /// The protected path, or what had taken the place of a folder above it.
    #[serde(with = "wire::OnePath")]
    pub path: PathBuf,
    /// What was done about it.
    pub outcome: RestorationOutcome,
}

/// What was done about a protected path that had changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestorationOutcome {
    /// It is as it was. What was found in its place now has this path, if anything was.
    PutBack(#[serde(with = "wire::MaybePath")] Option<PathBuf>),
    /// It could not be put back, for this reason.
    Failed(String),
}
