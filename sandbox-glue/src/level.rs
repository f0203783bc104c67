//! The ways to confine a command. [`Kernel::check`](crate::Kernel::check) says what each needs.

use std::ffi::OsStr;

use serde::{Deserialize, Serialize};

/// Which of the kernel's mechanisms confine the command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Level {
    /// Namespaces and mounts, with Landlock behind them.
    Full,
    /// Namespaces and mounts alone. Programs inside can make mounts of their own.
    Namespaces,
    /// Landlock and a supervisor, with no namespace. This works in a default container.
    ///
    /// The command shares the machine's loopback and processes, and can change any file's mode.
    /// Protected paths in writable folders are put back when it has ended.
    Landlock,
}

impl Level {
    const ALL: [Self; 3] = [Self::Full, Self::Namespaces, Self::Landlock];

    /// The helper gets this word as its argument, where a nested sandbox can read it too.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Namespaces => "namespaces",
            Self::Landlock => "landlock",
        }
    }

    pub(crate) fn from_word(word: &OsStr) -> Option<Self> {
        Self::ALL.into_iter().find(|level| word == level.word())
    }
}
