//! A step of building a sandbox that failed.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// The steps of building a sandbox, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Stage {
    /// Starting the helper and talking to it.
    Launch,
    /// Making the namespaces and mapping the user into them.
    Namespaces,
    /// Bringing up loopback and binding the listeners.
    Network,
    /// Making the mounts.
    Files,
    /// Mounting a `/proc` for the sandbox's own processes.
    Proc,
    /// Applying Landlock.
    Landlock,
    /// Dropping capabilities and loading the seccomp filter.
    Seccomp,
}

/// A step that failed. The command has not run.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    stage: Stage,
    action: String,
    cause: String,
    /// The kernel's error number, if a system call failed.
    errno: Option<i32>,
}

impl Error {
    pub(crate) fn new(stage: Stage, action: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self {
            stage,
            action: action.to_string(),
            cause: cause.to_string(),
            errno: None,
        }
    }

    /// Where it failed.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Whether the kernel refused the call, as it does under a security module or a seccomp filter.
    pub(crate) fn was_refused(&self) -> bool {
        matches!(self.errno, Some(libc::EPERM | libc::EACCES | libc::ENOSYS))
    }
}

/// Names the step that a failure belongs to.
pub(crate) trait During<T> {
    fn during(self, stage: Stage, action: impl fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, stage: Stage, action: impl fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| {
            let cause: io::Error = cause.into();
            Error {
                errno: cause.raw_os_error(),
                ..Error::new(stage, action, cause)
            }
        })
    }
}
