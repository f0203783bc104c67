//! What a policy answers, and why.

use std::sync::Arc;

use crate::{Domain, HostList, Permit, Question, RequestFault, Rule};

/// The policy's answer.
#[derive(Debug)]
#[must_use]
pub enum Verdict<'a> {
    /// The target may be resolved, screened and dialled.
    Allow(Permit<'a>),
    /// No rule names the target, and the policy leaves it to an approver.
    Ask(Question<'a>),
    /// The target is refused.
    Deny(Denial<'a>),
}

/// A refusal and what caused it.
#[derive(Clone, Copy, Debug)]
pub struct Denial<'a> {
    /// Which check refused.
    pub reason: Reason,
    /// The rule behind it. For the address guard, the allow rule that was not enough.
    pub by: Decider<'a>,
}

/// The check that refused a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// No allow rule matches.
    Unlisted,
    /// A deny rule matches the host or one of its addresses.
    Denied,
    /// The address is internal, and nothing opens it.
    Internal,
    /// The address is in 198.18.0.0/15, from which some VPNs answer every name.
    VpnRange,
    /// The address is link-local or a metadata endpoint.
    Restricted,
    /// The address is unspecified, multicast or broadcast.
    Never,
    /// The host is allowed, but not this request.
    Request(RequestFault),
}

/// What decided a verdict.
#[derive(Clone, Copy, Debug)]
pub enum Decider<'a> {
    /// A rule.
    Rule(&'a Arc<Rule>),
    /// A name that a list covers, with the line of its entry.
    List(&'a HostList, &'a Domain, u32),
    /// The policy's `unlisted` setting.
    Unlisted,
}

impl<'a> Denial<'a> {
    /// No allow rule matches.
    #[inline]
    pub(crate) fn unlisted() -> Self {
        Self {
            reason: Reason::Unlisted,
            by: Decider::Unlisted,
        }
    }

    /// A deny rule or a deny list matches.
    #[inline]
    pub(crate) fn denied_by(by: Decider<'a>) -> Self {
        Self {
            reason: Reason::Denied,
            by,
        }
    }
}

impl Decider<'_> {
    /// The deciding rule. An entry of a list is given as the rule it stands for.
    pub fn rule(self) -> Option<Arc<Rule>> {
        match self {
            Self::Rule(rule) => Some(rule.clone()),
            Self::List(list, name, line) => Some(Arc::new(list.rule_for(name, line))),
            Self::Unlisted => None,
        }
    }
}
