//! Keeps the index of one path in step with its files.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context as _, Result};

use super::index::{Builder, Index};
use super::survey::{self, Survey};
use super::{records, store};

/// Up to this many files are looked at before the start, which takes a few milliseconds.
pub(super) const MAX_FILES_CHECKED_AT_ONCE: u64 = 2000;

/// An OSV record's file, a zip file of records, or a folder of both.
pub(super) struct Source {
    path: PathBuf,
    /// Where its index is stored, if there is a state folder.
    index_path: Option<PathBuf>,
}

pub(super) enum Opened {
    Checked(Index),
    /// The folder itself is as it was, but a file inside may have changed.
    Unchecked {
        source: Source,
        index: Index,
        opened_at: SystemTime,
    },
}

impl Source {
    pub(super) fn new(path: &Path, store: Option<&Path>) -> Result<Self> {
        let path = path
            .canonicalize()
            .with_context(|| format!("cannot find the advisories {path:?}"))?;
        let index_path = store.map(|store| store::path_for(store, &path));
        Ok(Self { path, index_path })
    }

    pub(super) fn open(self) -> Result<Opened> {
        let path = self.path.clone();
        let opened = self.open_index()?;
        let (Opened::Checked(index) | Opened::Unchecked { index, .. }) = &opened;
        for warning in index.tally().warnings(&path) {
            tracing::warn!("{warning}");
        }
        Ok(opened)
    }

    fn open_index(self) -> Result<Opened> {
        let opened_at = SystemTime::now();
        let stored = self.index_path.as_deref().and_then(Index::open);
        let top = survey::stamp_of(&self.path)?;
        let index = match stored {
            Some(index) if index.sources().top == top => index,
            _ => return Ok(Opened::Checked(self.build(&Survey::take(&self.path)?)?)),
        };
        if index.sources().files > MAX_FILES_CHECKED_AT_ONCE {
            return Ok(Opened::Unchecked {
                source: self,
                index,
                opened_at,
            });
        }
        let survey = Survey::take(&self.path)?;
        if survey.stamps == *index.sources() {
            return Ok(Opened::Checked(index));
        }
        Ok(Opened::Checked(self.build(&survey)?))
    }

    fn build(&self, survey: &Survey) -> Result<Index> {
        survey.wait_for_next_tick();
        let mut builder = Builder::default();
        let tally = records::read_all(&self.path, &mut builder)?;
        let bytes = builder.finish(survey.stamps.clone(), tally)?;
        if let Some(index_path) = &self.index_path {
            match store::save(index_path, &bytes) {
                Ok(file) => return Index::from_file(file, index_path),
                Err(error) => tracing::warn!(
                    "cannot store an index at {index_path:?}, so each start reads every advisory: {error}"
                ),
            }
        }
        Index::from_bytes(bytes)
    }
}

impl Opened {
    pub(super) fn is_checked(&self) -> bool {
        matches!(self, Self::Checked(_))
    }

    /// Gives the indexes that apply.
    pub(super) fn check(self) -> Result<Vec<Index>> {
        match self {
            Self::Checked(index) => Ok(vec![index]),
            Self::Unchecked {
                source,
                index,
                opened_at,
            } => {
                let survey = Survey::take(&source.path)?;
                if survey.stamps == *index.sources() {
                    return Ok(vec![index]);
                }
                let mut indexes = vec![source.build(&survey)?];
                // The command is running by now, and must gain nothing by removing a record.
                if Survey::take(&source.path)?.last_change >= opened_at {
                    indexes.push(index);
                }
                Ok(indexes)
            }
        }
    }
}
