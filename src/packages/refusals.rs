//! What a client and the user are told when a request to a registry is refused.

use std::fmt::Display;

use outgate_packages::Objection;
use outgate_proxy::{Cause, Fault, Refusal};

pub(super) fn cause_of(objection: &Objection) -> Cause {
    Cause {
        code: objection.code(),
        phrase: objection.to_string().into(),
    }
}

pub(super) fn objection(objection: Objection) -> Refusal {
    Refusal::Package(Box::new(cause_of(&objection)))
}

/// The request cannot be tied to a package.
pub(super) fn unknown(why: impl Display) -> Refusal {
    refusal("package-unknown", why)
}

/// The package is locked, or there is none, but the URL is not one that the lockfile leads to.
pub(super) fn beyond_lockfile(why: impl Display) -> Refusal {
    refusal(Objection::NotLocked.code(), why)
}

/// There is a minimum age, and no listing was found that could give a date.
pub(super) fn undated(why: impl Display) -> Refusal {
    refusal(Objection::Undated.code(), why)
}

/// The origin's answer cannot be judged.
pub(super) fn unreadable(why: impl Display) -> Refusal {
    let why = format_args!("the registry's answer cannot be judged, because {why}");
    refusal("package-unreadable", why)
}

/// outgate cannot apply a rule.
pub(super) fn unjudged(why: impl Display) -> Refusal {
    refusal("package-unreadable", why)
}

/// A later try may work.
pub(super) fn fault(fault: Fault, why: impl Display) -> Refusal {
    Refusal::Failed(fault, Some(why.to_string().into()))
}

fn refusal(code: &'static str, why: impl Display) -> Refusal {
    let phrase = why.to_string().into();
    Refusal::Package(Box::new(Cause { code, phrase }))
}
