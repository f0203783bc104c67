//! The isolation levels, and how one is asked for.

use std::fmt;

use super::{Breadth, Choice};

/// Which of the kernel's mechanisms confine a command. `docs/security.md` compares them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Namespaces and mounts, with Landlock behind them.
    #[default]
    Full,
    /// Namespaces and mounts alone, so that the command can have a sandbox of its own.
    Namespaces,
    /// Landlock and a supervisor. It works in a default container, and keeps fewer promises.
    Landlock,
}

/// The level that is asked for. With none, a run takes the strongest that keeps every promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IsolationChoice {
    /// This one, or none.
    Only(Isolation),
    /// The strongest that works on this machine, whatever it gives up.
    Best,
}

/// The levels to which the administrator restricts every run.
#[derive(Clone)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct IsolationLimit {
    pub(crate) allowed: Vec<Isolation>,
    /// Where that is written.
    pub(crate) origin: String,
}

impl IsolationLimit {
    pub(crate) fn describe(&self) -> String {
        let words: Vec<_> = self.allowed.iter().map(|level| level.word()).collect();
        format!("{} allows only: {}", self.origin, words.join(", "))
    }
}

impl Choice for Isolation {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("full", Self::Full),
        ("namespaces", Self::Namespaces),
        ("landlock", Self::Landlock),
    ];
}

impl Choice for IsolationChoice {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("full", Self::Only(Isolation::Full)),
        ("namespaces", Self::Only(Isolation::Namespaces)),
        ("landlock", Self::Only(Isolation::Landlock)),
        ("best", Self::Best),
    ];
}

impl Breadth for IsolationChoice {
    const NARROWEST_FIRST: &'static [Self] = &[
        Self::Only(Isolation::Full),
        Self::Only(Isolation::Namespaces),
        Self::Best,
        Self::Only(Isolation::Landlock),
    ];
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}
