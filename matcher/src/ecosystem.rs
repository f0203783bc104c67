//! The kinds of registry whose packages can be judged.

use std::fmt;
use std::str::FromStr;

/// A kind of package registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ecosystem {
    /// The registries of npm, pnpm, Yarn and bun.
    Npm,
    /// The indexes of pip, uv and poetry.
    PyPi,
    /// cargo's sparse registries.
    Cargo,
}

/// The word names no [`Ecosystem`].
#[derive(Debug, thiserror::Error)]
#[error("the kinds of registry are npm, pypi and cargo")]
pub struct UnknownEcosystem;

impl Ecosystem {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Npm, Self::PyPi, Self::Cargo];

    /// The word that policies and package URLs use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::PyPi => "pypi",
            Self::Cargo => "cargo",
        }
    }
}

impl FromStr for Ecosystem {
    type Err = UnknownEcosystem;

    fn from_str(word: &str) -> Result<Self, UnknownEcosystem> {
        let is_named = |kind: &Self| kind.as_str().eq_ignore_ascii_case(word.trim());
        Self::ALL.into_iter().find(is_named).ok_or(UnknownEcosystem)
    }
}

impl fmt::Display for Ecosystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
