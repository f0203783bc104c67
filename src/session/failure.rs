//! A sandbox that could not be built, with the likely cause on this machine and the choices.

use std::fmt;

use outgate_sandbox::{Kernel, Machine, Stage};

use super::isolation;
use crate::settings::Isolation;

/// A sandbox's failure, with the likely cause on this machine and the fix.
#[derive(Clone, Debug)]
pub(crate) struct SandboxFailure {
    pub(crate) error: outgate_sandbox::Error,
    pub(crate) advice: Option<String>,
    /// What another isolation level would do.
    alternative: Option<String>,
    pub(crate) timing: Timing,
}

/// When a failure was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    /// Nothing had been tried yet.
    WhilePlanning,
    /// Every earlier stage had succeeded.
    WhileBuilding,
}

/// What a sandbox is built on, which is also what explains its failure.
#[derive(Clone, Copy)]
pub(super) struct Platform {
    pub(super) level: Isolation,
    pub(super) kernel: Kernel,
}

impl Platform {
    pub(super) fn failure(self, error: outgate_sandbox::Error, timing: Timing) -> SandboxFailure {
        let machine = Machine::inspect();
        let mut failure = SandboxFailure {
            advice: machine.advice(&error),
            alternative: isolation::alternative(self.level, &error, &machine, self.kernel),
            error,
            timing,
        };
        // The advice is about namespaces, unless Landlock itself is what failed.
        if self.level == Isolation::Landlock && failure.error.stage() != Stage::Landlock {
            failure.advice = None;
        }
        failure
    }
}

impl SandboxFailure {
    /// Whether this machine is the cause, so that a sandbox with other rules would fail too.
    pub(super) fn is_the_machines(&self) -> bool {
        let has_known_cause = self.advice.is_some() || self.alternative.is_some();
        has_known_cause || self.error.stage() == Stage::Namespaces
    }
}

impl fmt::Display for SandboxFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)?;
        for line in self.advice.iter().chain(&self.alternative) {
            write!(f, "\n{line}")?;
        }
        Ok(())
    }
}

impl std::error::Error for SandboxFailure {}
