//! The small summary of a rule that the index stores, and what several of them add up to.

use std::cmp::Reverse;

use bitflags::bitflags;

use crate::{Action, Ports, Requests, Rule};

/// What a verdict needs from a rule. The index stores it, so a lookup never loads the rule itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hit {
    /// The rule's position in the policy.
    pub(crate) rule: u32,
    pub(crate) ports: Ports,
    /// Among the rules that match one host, a higher rank names it more closely.
    pub(crate) rank: u16,
    pub(crate) flags: Flags,
}

bitflags! {
    /// Facts about a rule.
    #[derive(Clone, Copy, Debug, Default)]
    pub(crate) struct Flags: u16 {
        /// It is a deny rule.
        const DENY = 1 << 0;
        /// It lets its hosts resolve to internal addresses.
        const PRIVATE = 1 << 1;
        /// It says something about requests.
        const REQUESTS = 1 << 2;
        /// It names one host.
        const SINGLE = 1 << 3;
        /// It is an address or a range.
        const RANGE = 1 << 4;
        /// It is a range that opens the internal addresses in it.
        const OPENS = 1 << 5;
        /// It matches the name that it is stored under.
        const APEX = 1 << 6;
        /// It matches the subdomains of the name that it is stored under.
        const BELOW = 1 << 7;
        /// It is a name on an allow list, and so has no position among the rules.
        const LIST = 1 << 8;
    }
}

/// The rules that match one target, reduced to what a verdict needs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Matches {
    /// The closest deny rule.
    pub(crate) deny: Option<Hit>,
    /// The closest allow rule.
    pub(crate) allow: Option<Hit>,
    /// The union of the allow rules' flags.
    pub(crate) flags: Flags,
}

impl Hit {
    /// The rank of `*`. Every other rule is closer.
    pub(crate) const WILDCARD_RANK: u16 = 0;

    /// Stands for any name on an allow list. Such a name covers every port, and has no options.
    pub(crate) const FROM_A_LIST: Self = Self {
        rule: u32::MAX,
        ports: Ports::ALL,
        rank: Self::WILDCARD_RANK,
        flags: Flags::LIST,
    };

    /// Summarises all of `rule` but its hosts, for which the index adds a rank and more flags.
    pub(crate) fn new(position: u32, rule: &Rule) -> Self {
        let mut flags = Flags::empty();
        flags.set(Flags::DENY, rule.action == Action::Deny);
        flags.set(Flags::PRIVATE, rule.private);
        flags.set(Flags::REQUESTS, rule.requests != Requests::Unstated);
        Self {
            rule: position,
            ports: rule.pattern.ports,
            rank: Self::WILDCARD_RANK,
            flags,
        }
    }

    #[inline]
    pub(crate) fn has(self, flag: Flags) -> bool {
        self.flags.contains(flag)
    }

    /// Whether this rule is closer than `other`, or as close and written first.
    #[inline]
    fn outranks(self, other: Self) -> bool {
        (self.rank, Reverse(self.rule)) > (other.rank, Reverse(other.rule))
    }
}

impl Matches {
    /// Counts a rule that matches the target's host, if it also covers `port`.
    #[inline]
    pub(crate) fn add(&mut self, hit: Hit, port: u16) {
        if !hit.ports.contains(port) {
            return;
        }
        let closest = if hit.has(Flags::DENY) {
            &mut self.deny
        } else {
            self.flags |= hit.flags;
            &mut self.allow
        };
        if closest.is_none_or(|closest| hit.outranks(closest)) {
            *closest = Some(hit);
        }
    }
}
