//! What a list stores for each name.

use crate::{Domain, Host, Hosts, Pattern, Ports};

/// It is packed, so that the table of names needs no padding for it.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed)]
pub(super) struct Entry {
    pub(super) line: u32,
    pub(super) scope: Scope,
    pub(super) effect: Effect,
}

/// Which hosts an entry covers, given its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Name,
    Subdomains,
    Both,
}

/// What an entry does to its hosts. Where several match, a later one here wins, as in AdBlock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    Lists,
    /// `@@` takes hosts off this list. It allows nothing.
    Excepts,
    /// `$important`
    ListsFirmly,
    ExceptsFirmly,
}

impl Scope {
    /// Splits a pattern into a name and a scope, if it is no more than that.
    pub(super) fn of(pattern: &Pattern) -> Option<(&Domain, Self)> {
        if pattern.ports != Ports::ALL {
            return None;
        }
        match &pattern.hosts {
            Hosts::Exact(name) => Some((name, Self::Name)),
            Hosts::Below(name) => Some((name, Self::Subdomains)),
            Hosts::Tree(name) => Some((name, Self::Both)),
            Hosts::Any | Hosts::Glob { .. } | Hosts::Range(_) => None,
        }
    }

    /// The hosts that this scope covers for `name`, if that is a name.
    pub(super) fn hosts(self, name: &str) -> Option<Hosts> {
        let Ok(Host::Name(name)) = name.parse() else {
            return None;
        };
        Some(match self {
            Self::Name => Hosts::Exact(name),
            Self::Subdomains => Hosts::Below(name),
            Self::Both => Hosts::Tree(name),
        })
    }

    #[inline]
    pub(super) fn covers(self, other: Self) -> bool {
        self == other || self == Self::Both
    }

    pub(super) fn shared_with(self, other: Self) -> Option<Self> {
        if self.covers(other) {
            return Some(other);
        }
        other.covers(self).then_some(self)
    }
}

impl Effect {
    #[inline]
    pub(super) fn is_exception(self) -> bool {
        matches!(self, Self::Excepts | Self::ExceptsFirmly)
    }
}
