//! What can go wrong.

use std::io;
use std::path::PathBuf;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a snapshot could not be taken, read or undone.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store could not be read or written.
    #[error("cannot use the snapshot store: {0}")]
    Store(io::Error),
    /// Something in the store is missing, or is not what was written.
    #[error("the snapshot store is damaged: {0}")]
    Damaged(String),
    /// A path in the project could not be looked at.
    #[error("cannot read {path:?}: {cause}")]
    Project {
        /// The path.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The project's files take more than this many bytes.
    #[error("the project's files take more than the {0} bytes that snapshots may use")]
    TooLarge(u64),
    /// The project has more than this many files and folders.
    #[error("the project has more than {0} files and folders")]
    TooMany(u64),
    /// The project has no run with this number.
    #[error("this project has no run {0}")]
    NoSuchRun(u64),
    /// The run with this number has not ended.
    #[error("run {0} is still going on")]
    StillRunning(u64),
    /// Another process is undoing something in the project.
    #[error("another undo is going on in this project")]
    Busy,
    /// The run changed nothing at or under this path.
    #[error("the run changed nothing at {0:?}")]
    NoChangeAt(PathBuf),
    /// A thread or a process could not be started.
    #[error("cannot start a helper: {0}")]
    Spawn(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Store(error)
    }
}

/// Gives `None` if the file does not exist. Any other error stays one.
pub(crate) fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
