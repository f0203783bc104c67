//! A rule as its author wrote it.

use std::fmt;
use std::sync::Arc;

use crate::{Ecosystem, PathGlob, Pattern, PatternError, Requests};

/// What a rule does to the targets it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Lets them through, unless a deny rule matches too.
    Allow,
    /// Refuses them, whatever else matches.
    Deny,
}

/// Where a rule was written: a file and line, or a flag.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The file's path or the flag's name.
    pub source: Arc<str>,
    /// The line, counted from 1.
    pub line: Option<u32>,
}

/// One entry of a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rule {
    /// The targets it matches.
    pub pattern: Pattern,
    /// What it does to them.
    pub action: Action,
    /// Whether they may resolve to internal addresses.
    pub private: bool,
    /// Which HTTP requests may be sent to them.
    pub requests: Requests,
    /// Paths where a POST only reads, and so passes a download-only policy.
    pub download_posts: Box<[PathGlob]>,
    /// Whether they are a package registry, to which download-only applies even on a forwarded port.
    pub is_registry: bool,
    /// The kinds of package that they serve, to which any package rules apply.
    pub packages: Box<[Ecosystem]>,
    /// The author's explanation, shown in denials.
    pub reason: Option<Box<str>>,
    /// Where it was written.
    pub origin: Origin,
}

impl Rule {
    /// A rule with no options.
    pub fn new(action: Action, pattern: Pattern, origin: Origin) -> Self {
        Self {
            pattern,
            action,
            private: false,
            requests: Requests::Unstated,
            download_posts: Box::default(),
            is_registry: false,
            packages: Box::default(),
            reason: None,
            origin,
        }
    }

    /// Parses an allow rule.
    pub fn allow(pattern: &str) -> Result<Self, PatternError> {
        let pattern = pattern.parse()?;
        Ok(Self::new(Action::Allow, pattern, Origin::default()))
    }

    /// Parses a deny rule.
    pub fn deny(pattern: &str) -> Result<Self, PatternError> {
        let pattern = pattern.parse()?;
        Ok(Self::new(Action::Deny, pattern, Origin::default()))
    }

    /// The same rule, written somewhere else.
    #[must_use]
    pub fn written_at(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// The same rule, with internal addresses opened.
    #[must_use]
    pub fn private(self) -> Self {
        Self {
            private: true,
            ..self
        }
    }
}

impl Origin {
    /// A place with no lines, such as a flag.
    pub fn named(source: &str) -> Self {
        Self {
            source: source.into(),
            line: None,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        Ok(())
    }
}
