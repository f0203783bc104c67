//! The version of a release, ordered as its registry orders it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use crate::Ecosystem;

/// npm's limit.
const MAX_VERSION: usize = 256;

/// A valid version. Two spellings that the registry takes for one release are equal.
#[derive(Clone, Debug)]
pub struct Version {
    written: Box<str>,
    order: Order,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Order {
    /// This has no build metadata, which tells no two releases apart.
    Semantic(semver::Version),
    Python(pep440_rs::Version),
}

/// The text is no version in that registry.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a whole version in {ecosystem}")]
pub struct VersionError {
    ecosystem: Ecosystem,
    text: String,
}

impl Version {
    /// Reads a semantic version, or for PyPI one of PEP 440.
    pub fn parse(ecosystem: Ecosystem, text: &str) -> Result<Self, VersionError> {
        match Order::parse(ecosystem, text) {
            Some(order) => Ok(Self {
                written: text.into(),
                order,
            }),
            None => Err(VersionError {
                ecosystem,
                text: text.chars().take(MAX_VERSION).collect(),
            }),
        }
    }

    /// The version as it was spelt.
    pub fn as_str(&self) -> &str {
        &self.written
    }

    /// Whether this is no pre-release.
    pub fn is_stable(&self) -> bool {
        match &self.order {
            Order::Semantic(version) => version.pre.is_empty(),
            Order::Python(version) => version.is_stable(),
        }
    }

    /// Whether naming this version also names `other`. As in pip, `2.0` covers `2.0+cpu`.
    pub fn covers(&self, other: &Self) -> bool {
        match (&self.order, &other.order) {
            (Order::Python(own), Order::Python(other)) if !own.is_local() => {
                *own == other.clone().without_local()
            }
            _ => self == other,
        }
    }

    /// Whether a lockfile that has this version lets a client ask for `other`. Build metadata that
    /// the lockfile lacks could carry stolen data.
    pub(crate) fn admits(&self, other: &Self) -> bool {
        let has_metadata = matches!(other.order, Order::Semantic(_)) && other.written.contains('+');
        self == other && (!has_metadata || self.written == other.written)
    }
}

impl Order {
    fn parse(ecosystem: Ecosystem, text: &str) -> Option<Self> {
        // PEP 440 permits spaces around a version, which have no place in a message or a URL.
        if text.len() > MAX_VERSION || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        match ecosystem {
            Ecosystem::PyPi => text.parse().ok().map(Self::Python),
            Ecosystem::Npm | Ecosystem::Cargo => {
                let mut version = semver::Version::parse(text).ok()?;
                version.build = semver::BuildMetadata::EMPTY;
                Some(Self::Semantic(version))
            }
        }
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Version {}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.order.cmp(&other.order)
    }
}

impl Hash for Version {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.order.hash(state);
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
