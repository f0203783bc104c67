//! What an undo tells the user about each path.

use std::fmt;
use std::path::PathBuf;

use crate::compare::NotSaved;
use crate::listing::Listing;
use crate::tree::{self, Reason};

/// What an undo does, or did. Paths start at the project.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The paths that get their old contents, mode or target back.
    pub restored: Listing<PathBuf>,
    /// The paths that the run added.
    pub removed: Listing<PathBuf>,
    /// The paths that stay as they are, though they should have been undone.
    pub left: Listing<(PathBuf, Left)>,
    /// The paths that need a word, but are no failure.
    pub notes: Listing<(PathBuf, Note)>,
    /// What was not saved, and which the run removed or replaced.
    pub lost: Listing<NotSaved>,
    /// Whether some note is of a path that has changed since the run, even one that was not kept.
    pub(super) has_conflicts: bool,
}

/// Why a path was not undone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Left {
    /// It has changed since the run.
    ChangedSince,
    /// A folder has its name, and holds something that is not to be removed.
    FolderInTheWay,
    /// It is older than the run, which moved it here from a place that was not saved.
    MovedIn,
    /// What is there now could not be saved, so replacing it could not be undone.
    NoCopy(Reason),
    /// It is not known well enough to be undone.
    NotSaved(Reason),
    /// It has changed since the run, and a copy of it would not be hidden from commands.
    Hidden,
    /// The system refused, in these words.
    Failed(String),
}

/// Something to know about a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// It has changed since the run, and the old one is at this path.
    CopiedTo(PathBuf),
    /// A folder was in the way, and is now at this path.
    MovedTo(PathBuf),
    /// The run added it, and it stays because it has changed since.
    Kept,
    /// The run added it, and it stays because it is a folder that is never saved.
    Unsaved(Reason),
    /// It is removed, and there is no copy.
    Discarded,
}

impl Outcome {
    pub(super) fn leave(&mut self, path: &[u8], why: Left) {
        self.left.push(path, || (tree::to_path(path), why));
    }

    pub(super) fn note(&mut self, path: &[u8], note: Note) {
        self.has_conflicts |= matches!(note, Note::CopiedTo(_) | Note::Kept);
        self.notes.push(path, || (tree::to_path(path), note));
    }

    pub(super) fn restore(&mut self, path: &[u8]) {
        self.restored.push(path, || tree::to_path(path));
    }

    pub(super) fn remove(&mut self, path: &[u8]) {
        self.removed.push(path, || tree::to_path(path));
    }
}

impl fmt::Display for Left {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ChangedSince => f.write_str("changed since the run"),
            Self::FolderInTheWay => f.write_str("a folder with other things in it is in the way"),
            Self::MovedIn => {
                f.write_str("older than the run, and moved here from a place that was not saved")
            }
            Self::NoCopy(reason) => write!(f, "no copy of it can be kept: {reason}"),
            Self::NotSaved(reason) => write!(f, "not saved: {reason}"),
            Self::Hidden => f.write_str("changed since the run, and commands could read a copy"),
            Self::Failed(cause) => f.write_str(cause),
        }
    }
}
