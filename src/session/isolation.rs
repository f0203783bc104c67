//! Chooses a session's isolation level, and says what a weaker one gives up.

use anyhow::{Result, bail};
use outgate_sandbox::{Kernel, Level, Machine, Sandbox};

use crate::context::Context;
use crate::settings::{Isolation, IsolationChoice, Settings};

/// What the `landlock` level gives up, as the lines of a list.
pub(crate) const GIVEN_UP: &str = "  \
    - The command can see other processes, and the names of hidden files.
  - It shares /dev/shm, and can change any file's mode and times.
  - Protected paths are put back only at the end. Git's index and history are not
    among them, so the command can make git run its code later.
  - There is no UDP.";

/// Turns what was asked for into one level, which [`Settings::level`] then gives.
pub(super) fn settle(settings: &mut Settings, context: &Context) -> Result<()> {
    let kernel = context.kernel();
    let strongest = strongest_allowed(settings, kernel);
    let level = match settings.isolation {
        Some(IsolationChoice::Only(level)) => level,
        Some(IsolationChoice::Best) if needs_to_fall_back(strongest, settings, kernel) => {
            warn_of_landlock(strongest, settings);
            Isolation::Landlock
        }
        Some(IsolationChoice::Best) | None => strongest,
    };
    if let Some(limit) = &settings.isolation_limit
        && !limit.allowed.contains(&level)
    {
        bail!(
            "the isolation level `{level}` is forbidden: {}",
            limit.describe()
        );
    }
    settings.isolation = Some(IsolationChoice::Only(level));
    Ok(())
}

/// The strongest of the levels that keep every promise.
fn strongest_allowed(settings: &Settings, kernel: Kernel) -> Isolation {
    let must_avoid_full =
        !is_allowed(Isolation::Full, settings) && is_allowed(Isolation::Namespaces, settings);
    if kernel.strongest_level() == Level::Full && !must_avoid_full {
        return Isolation::Full;
    }
    Isolation::Namespaces
}

/// Only the machine's own refusal counts. A passing failure, which another command might cause by
/// using something up, must not weaken this run.
fn needs_to_fall_back(strongest: Isolation, settings: &Settings, kernel: Kernel) -> bool {
    if !is_allowed(Isolation::Landlock, settings) || kernel.check(Level::Landlock).is_err() {
        return false;
    }
    if !is_allowed(strongest, settings) {
        return true;
    }
    let outcome = Sandbox::try_namespaces(strongest.into(), kernel);
    outcome.is_err_and(|error| Machine::inspect().forbids_namespaces(&error))
}

/// Every run in a container prints this, so it leaves the details to `outgate doctor`.
fn warn_of_landlock(strongest: Isolation, settings: &Settings) {
    if is_allowed(strongest, settings) {
        tracing::warn!(
            "using the `landlock` level, which protects git and processes less; see `outgate doctor`"
        );
    } else {
        // `doctor` reads no policy, so it would describe a stronger level.
        tracing::warn!(
            lines = GIVEN_UP,
            "using the `landlock` level, as the managed policy allows no stronger one here:"
        );
    }
}

fn is_allowed(level: Isolation, settings: &Settings) -> bool {
    let limit = settings.isolation_limit.as_ref();
    limit.is_none_or(|limit| limit.allowed.contains(&level))
}

/// The other level that would work, after `error` at the `failed` one.
pub(super) fn alternative(
    failed: Isolation,
    error: &outgate_sandbox::Error,
    machine: &Machine,
    kernel: Kernel,
) -> Option<String> {
    if failed != Isolation::Landlock && machine.forbids_namespaces(error) {
        return Some(match kernel.check(Level::Landlock) {
            Ok(()) => format!(
                "Or add `--isolation best`, which works here at the `landlock` level:\n{GIVEN_UP}"
            ),
            Err(obstacle) => format!("The `landlock` level does not work here either: {obstacle}."),
        });
    }
    let lacks_landlock = kernel.check(failed.into()).is_err() && failed != Isolation::Namespaces;
    let can_do_without =
        lacks_landlock && Sandbox::try_namespaces(Level::Namespaces, kernel).is_ok();
    can_do_without.then(|| "`--isolation namespaces` works here, and keeps every promise.".into())
}

impl From<Isolation> for Level {
    fn from(level: Isolation) -> Self {
        match level {
            Isolation::Full => Self::Full,
            Isolation::Namespaces => Self::Namespaces,
            Isolation::Landlock => Self::Landlock,
        }
    }
}
