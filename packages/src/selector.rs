//! How a policy names packages: `npm:name`, `npm:name@1.0.0` or `npm:@scope/*`.

use std::fmt;
use std::str::FromStr;

use globset::{Glob, GlobMatcher};
use outgate_matcher::UnknownEcosystem;

use crate::name::normalise;
use crate::{Ecosystem, Name, NameError, Version, VersionError};

/// Some packages, or one version of them.
#[derive(Clone, Debug)]
pub struct Selector {
    written: Box<str>,
    names: Names,
    version: Option<Version>,
}

#[derive(Clone, Debug)]
enum Names {
    One(Name),
    Glob(Ecosystem, GlobMatcher),
}

/// Why text is no selector.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum SelectorError {
    #[error(
        "a package is written with its registry first, as in npm:NAME, pypi:NAME or cargo:NAME@1.0.0"
    )]
    NoEcosystem,
    #[error(transparent)]
    Ecosystem(#[from] UnknownEcosystem),
    #[error("{0}; a version follows the name after an `@`")]
    Name(NameError),
    #[error("{0}; name one exact version, or leave it out to mean them all")]
    Version(VersionError),
    #[error("the pattern is too complex")]
    Glob,
}

impl Selector {
    /// Whether this names the package, at any version or at one.
    pub fn matches(&self, name: &Name) -> bool {
        match &self.names {
            Names::One(own) => own == name,
            Names::Glob(ecosystem, glob) => {
                *ecosystem == name.ecosystem() && glob.is_match(name.normal())
            }
        }
    }

    /// The one version that this names, if it does not name them all.
    pub fn version(&self) -> Option<&Version> {
        self.version.as_ref()
    }

    pub(crate) fn covers(&self, version: &Version) -> bool {
        self.version().is_none_or(|own| own.covers(version))
    }

    /// The one package that this names, unless it is a pattern.
    pub fn single_name(&self) -> Option<&Name> {
        match &self.names {
            Names::One(name) => Some(name),
            Names::Glob(..) => None,
        }
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let text = text.trim();
        let (ecosystem, rest) = text.split_once(':').ok_or(SelectorError::NoEcosystem)?;
        let ecosystem: Ecosystem = ecosystem.parse()?;
        let rest = rest.trim_start();
        // An `@` in the first place starts a scope.
        let (names, version) = match rest.rsplit_once('@') {
            Some((names, version)) if !names.is_empty() => {
                let version = Version::parse(ecosystem, version).map_err(SelectorError::Version)?;
                (names, Some(version))
            }
            _ => (rest, None),
        };
        Ok(Self {
            written: format!("{ecosystem}:{rest}").into(),
            names: Names::parse(ecosystem, names)?,
            version,
        })
    }
}

impl Names {
    fn parse(ecosystem: Ecosystem, text: &str) -> Result<Self, SelectorError> {
        if !text.contains('*') {
            return Name::parse(ecosystem, text)
                .map(Self::One)
                .map_err(SelectorError::Name);
        }
        // A name holds none of the other marks that a glob acts on.
        Name::parse(ecosystem, &text.replace('*', "x")).map_err(SelectorError::Name)?;
        let glob = Glob::new(&normalise(ecosystem, text)).map_err(|_| SelectorError::Glob)?;
        Ok(Self::Glob(ecosystem, glob.compile_matcher()))
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl Eq for Selector {}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
