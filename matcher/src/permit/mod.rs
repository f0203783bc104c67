//! Proof that a target passed the rules. The checks that follow from it are in the two submodules.

mod guard;
mod requests;

pub use self::guard::Screened;
use crate::hit::{Flags, Hit, Matches};
use crate::{Decider, Policy, Target};

/// Proof that the policy allows a target. Only [`Policy::judge`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Permit<'a> {
    policy: &'a Policy,
    target: &'a Target,
    /// The closest allow rule, if the target is listed.
    rule: Option<Hit>,
    /// The union of every matching allow rule's flags.
    flags: Flags,
    /// The policy's setting, unless the target is a forwarded port that is no registry.
    download_only: bool,
}

/// An unlisted target that passes if an approver says so.
#[derive(Debug)]
pub struct Question<'a>(pub(crate) Permit<'a>);

impl<'a> Question<'a> {
    /// Takes the approver's yes. Deny rules and the address guard still apply.
    pub fn approve(self) -> Permit<'a> {
        self.0
    }
}

impl<'a> Permit<'a> {
    #[inline]
    pub(crate) fn new(
        policy: &'a Policy,
        target: &'a Target,
        rule: Option<Hit>,
        flags: Flags,
    ) -> Self {
        Self {
            policy,
            target,
            rule,
            flags,
            download_only: policy.options.download_only,
        }
    }

    /// A permit that serves only to ask `policy` about its limits on requests to `target`.
    fn for_limits(policy: &'a Policy, target: &'a Target) -> Self {
        let mut matches = Matches::default();
        policy.visit(&target.host, |hit| matches.add(hit, target.port));
        Self {
            download_only: false,
            ..Self::new(policy, target, matches.allow, matches.flags)
        }
    }

    /// The permitted target.
    pub fn target(&self) -> &'a Target {
        self.target
    }

    /// The policy that made this permit.
    pub fn policy(&self) -> &'a Policy {
        self.policy
    }

    /// What allowed the target.
    pub fn by(&self) -> Decider<'a> {
        match self.rule {
            Some(hit) if hit.has(Flags::LIST) => {
                let entry = self.policy.find_in_allow_lists(&self.target.host);
                entry.unwrap_or(Decider::Unlisted)
            }
            Some(hit) => self.policy.decider(hit),
            None => Decider::Unlisted,
        }
    }

    /// Whether an address or range rule allows the target.
    pub fn by_address(&self) -> bool {
        self.flags.contains(Flags::RANGE)
    }
}
