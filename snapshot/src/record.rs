//! What the store knows about one run.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::content::Hash;
use crate::encoding;
use crate::error::{Error, Result, unless_absent};
use crate::gitignore::OuterFile;
use crate::tree;

const HEADING: &[u8] = b"outgate snapshot run, version 1\n";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) kind: RunKind,
    /// The time just after the first picture, by the clock that stamps files.
    pub(crate) started: i64,
    pub(crate) scope: Scope,
    pub(crate) before: Hash,
    /// A run that was killed, or that filled the disk, has none.
    pub(crate) after: Option<Hash>,
    pub(crate) change_count: u64,
}

/// What a run's pictures cover, apart from the rules that are in the pictures themselves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scope {
    pub(crate) outer_rules: Vec<OuterFile>,
    /// These are not in the pictures at all.
    pub(crate) excluded: Vec<Vec<u8>>,
    /// The command could not read these, so no copy of them may get another name.
    pub(crate) hidden: Vec<Vec<u8>>,
}

/// What made a run's changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunKind {
    /// The command with this description.
    Command(String),
    /// An undo.
    Undo {
        /// The run that it undid.
        of: u64,
        /// Whether it left nothing of that run to undo.
        is_complete: bool,
    },
}

/// Whether a run has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    /// It is still going on.
    Running,
    /// It ended with this many changes.
    Finished(u64),
    /// It ended without a second picture, so it is compared with the project as it is now.
    Interrupted,
}

/// A run, without its pictures.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunSummary {
    /// Each project counts its runs from 1.
    pub number: u64,
    /// What made its changes.
    pub kind: RunKind,
    /// When it began.
    pub started: SystemTime,
    /// Whether it has ended.
    pub state: RunState,
}

impl Record {
    /// Gives `None` if there is no such file.
    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        let Some(bytes) = unless_absent(fs::read(path))? else {
            return Ok(None);
        };
        let Some(mut rest) = bytes.strip_prefix(HEADING) else {
            return Err(Error::Damaged(format!("{path:?} is no record of a run")));
        };
        encoding::take(&mut rest).map(Some)
    }

    /// Replaces the file in one step, which outlasts a crash of the machine.
    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        let mut bytes = HEADING.to_vec();
        encoding::put(self, &mut bytes)?;
        let folder = path.parent().unwrap_or(path);
        let mut temporary = NamedTempFile::new_in(folder)?;
        temporary.as_file_mut().write_all(&bytes)?;
        temporary.as_file().sync_all()?;
        temporary.persist(path).map_err(io::Error::from)?;
        Ok(File::open(folder)?.sync_all()?)
    }

    pub(crate) fn start_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.started.max(0) as u64)
    }
}

impl Scope {
    /// The excluded names in the folder at `path`.
    pub(crate) fn excluded_in(&self, path: &[u8]) -> Vec<&[u8]> {
        let mut names = Vec::new();
        for excluded in &self.excluded {
            if let Some(name) = excluded.strip_prefix(&tree::join(path, b"")[..])
                && !name.contains(&b'/')
            {
                names.push(name);
            }
        }
        names
    }

    /// Whether something hidden is at, above or under `path`.
    pub(crate) fn touches_hidden(&self, path: &[u8]) -> bool {
        let touches =
            |hidden: &Vec<u8>| tree::is_within(path, hidden) || tree::is_within(hidden, path);
        self.hidden.iter().any(touches)
    }
}
