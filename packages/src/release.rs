//! One version of one package.

use std::fmt;

use crate::{Name, Version};

/// One version of one package.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Release {
    /// The package.
    pub name: Name,
    /// Its version.
    pub version: Version,
}

impl Release {
    /// The package URL, such as `pkg:npm/name@1.0.0`.
    pub fn package_url(&self) -> String {
        self.name.package_url_at(Some(&self.version))
    }
}

/// The form that a policy uses, such as `npm:name@1.0.0`.
impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.version)
    }
}
