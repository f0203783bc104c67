//! The settings that take one of a few words.

use outgate_matcher::Unlisted;

/// A setting that takes one of a few words, in flags and in policy files alike.
pub(crate) trait Choice: Copy + PartialEq + 'static {
    const WORDS: &'static [(&'static str, Self)];

    fn word(self) -> &'static str {
        let entry = Self::WORDS.iter().find(|(_, value)| *value == self);
        entry.map_or("", |(word, _)| word)
    }
}

/// A setting whose values let more or less through.
pub(crate) trait Breadth: Choice {
    const NARROWEST_FIRST: &'static [Self];

    fn is_wider_than(self, other: Self) -> bool {
        let rank = |value| Self::NARROWEST_FIRST.iter().position(|one| *one == value);
        rank(self) > rank(other)
    }
}

/// What the command may write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// The project, apart from its protected folders.
    #[default]
    WorkspaceWrite,
    /// Nothing that outlasts the run.
    ReadOnly,
    /// Whatever the user can. The network is still filtered, and secrets are still hidden.
    FullAccess,
}

/// Which of the user's variables the command inherits. A later one passes fewer.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Inherit {
    #[default]
    All,
    Core,
    None,
}

/// What a rule under `[filesystem]` does to its path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum PathAction {
    Write,
    DenyWrite,
    Read,
    DenyRead,
    Socket,
    Device,
}

impl PathAction {
    pub(crate) fn denies(self) -> bool {
        matches!(self, Self::DenyRead | Self::DenyWrite)
    }
}

impl Breadth for Unlisted {
    const NARROWEST_FIRST: &'static [Self] = &[Self::Deny, Self::Ask, Self::Report];
}

impl Breadth for Mode {
    const NARROWEST_FIRST: &'static [Self] =
        &[Self::ReadOnly, Self::WorkspaceWrite, Self::FullAccess];
}

impl Choice for Unlisted {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("deny", Self::Deny),
        ("report", Self::Report),
        ("ask", Self::Ask),
    ];
}

impl Choice for Mode {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("workspace-write", Self::WorkspaceWrite),
        ("read-only", Self::ReadOnly),
        ("full-access", Self::FullAccess),
    ];
}

impl Choice for Inherit {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("all", Self::All),
        ("core", Self::Core),
        ("none", Self::None),
    ];
}

/// The words are the keys under `[filesystem]`.
impl Choice for PathAction {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("write", Self::Write),
        ("deny_write", Self::DenyWrite),
        ("read", Self::Read),
        ("deny_read", Self::DenyRead),
        ("sockets", Self::Socket),
        ("devices", Self::Device),
    ];
}

impl Choice for outgate_matcher::Action {
    const WORDS: &'static [(&'static str, Self)] = &[("allow", Self::Allow), ("deny", Self::Deny)];
}
