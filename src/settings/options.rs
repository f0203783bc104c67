//! The settings that say what a run reports, and what it keeps.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::PublishedPort;

/// What `outgate run` says and writes when the command has ended.
#[derive(Clone, Default)]
pub(crate) struct Output {
    pub(crate) report: Option<PathBuf>,
    pub(crate) quiet: Option<bool>,
    pub(crate) explain: Option<bool>,
    pub(crate) fail_on_block: Option<bool>,
}

/// What the administrator lets no flag open, each with the place where that is written.
#[derive(Clone, Default)]
pub(crate) struct Locks {
    pub(crate) paths: Option<String>,
    pub(crate) hosts: Option<String>,
    pub(crate) publish: Option<String>,
    pub(crate) project: Option<String>,
}

/// The bounds of one of outgate's stores. Each store has defaults of its own.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Retention {
    pub(crate) max_age: Option<Duration>,
    /// In bytes.
    pub(crate) max_size: Option<u64>,
}

/// Reads `PORT` or `PORT:INNER`.
impl FromStr for PublishedPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let port = |text: &str| match text.parse() {
            Ok(0) | Err(_) => Err("write PORT or PORT:INNER, each from 1 to 65535"),
            Ok(port) => Ok(port),
        };
        let (outer, inner) = text.split_once(':').unwrap_or((text, text));
        Ok(Self::new(port(outer)?, port(inner)?))
    }
}

impl std::fmt::Display for PublishedPort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.outer == self.inner {
            return write!(f, "{}", self.outer);
        }
        write!(f, "{}:{}", self.outer, self.inner)
    }
}
