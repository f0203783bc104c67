//! What one advisory says about one package.

use crate::Version;

/// The releases of one package that an advisory warns of.
#[derive(Clone, Debug)]
pub struct Advisory {
    /// The record's identifier, such as `MAL-2026-1`. It is safe to print.
    pub id: Box<str>,
    /// Single versions.
    pub versions: Vec<Version>,
    /// Ranges of versions.
    pub spans: Vec<Span>,
}

/// A range of versions.
#[derive(Clone, Debug)]
pub struct Span {
    /// The first version in it. `None` is before every version.
    pub introduced: Option<Version>,
    /// Where it ends.
    pub end: End,
}

/// Where a range of versions ends.
#[derive(Clone, Debug)]
pub enum End {
    /// It does not.
    Open,
    /// Just before this version.
    Fixed(Version),
    /// Just after this version.
    LastAffected(Version),
}

impl Advisory {
    /// Whether the advisory warns of `version`.
    pub fn affects(&self, version: &Version) -> bool {
        self.versions.iter().any(|own| own.covers(version))
            || self.spans.iter().any(|span| span.contains(version))
    }

    /// Whether it warns of every version that there could be.
    pub fn affects_all(&self) -> bool {
        let is_unbounded = |span: &Span| span.introduced.is_none() && matches!(span.end, End::Open);
        self.spans.iter().any(is_unbounded)
    }
}

impl Span {
    fn contains(&self, version: &Version) -> bool {
        if self
            .introduced
            .as_ref()
            .is_some_and(|first| version < first)
        {
            return false;
        }
        match &self.end {
            End::Open => true,
            End::Fixed(fixed) => version < fixed,
            End::LastAffected(last) => version <= last || last.covers(version),
        }
    }
}
