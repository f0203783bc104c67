//! Keeps the index of one path in step with its files.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context as _, Result};

use super::index::{Builder, Index};
use super::survey::Survey;
use super::{records, store};

/// Reading more than this makes a pause that needs explaining.
const MAX_QUIET_BYTES: u64 = 16 << 20;

/// An OSV record's file, a zip file of records, or a folder of both.
pub(super) struct Source {
    path: PathBuf,
    /// Where its index is stored, if there is a state folder.
    index_path: Option<PathBuf>,
}

pub(super) enum Opened {
    Checked(Index),
    /// The uppermost folders are as they were, but a file inside may have changed.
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
        let opened_at = SystemTime::now();
        let stored = self.index_path.as_deref().and_then(Index::open);
        match stored {
            Some(index) if index.sources().is_large() && index.sources().tops_are_unchanged() => {
                Ok(Opened::Unchecked {
                    source: self,
                    index,
                    opened_at,
                })
            }
            stored => {
                let survey = Survey::take(&self.path)?;
                match stored {
                    Some(index) if *index.sources() == survey.stamps => Ok(Opened::Checked(index)),
                    _ => Ok(Opened::Checked(self.build(&survey)?)),
                }
            }
        }
    }

    /// Does what [`Self::open`] left undone, while the command runs. Gives the indexes that apply.
    fn check(&self, index: Index, opened_at: SystemTime) -> Result<Vec<Index>> {
        let survey = match Survey::take(&self.path) {
            Ok(survey) if survey.stamps == *index.sources() => return Ok(vec![index]),
            changed => changed,
        };
        // This run may end before it has a new index, and the next must not trust the old one.
        index.discard();
        tracing::warn!(
            "the advisories {:?} have changed and are being read again; \
             until the next start, they do not apply to packages in a run's caches",
            self.path
        );
        let mut indexes = vec![self.build(&survey?)?];
        // The command must gain nothing by removing a record.
        if Survey::take(&self.path)?.last_change >= opened_at {
            indexes.push(index);
        }
        Ok(indexes)
    }

    fn build(&self, survey: &Survey) -> Result<Index> {
        if survey.bytes > MAX_QUIET_BYTES {
            tracing::info!("making an index of the advisories {:?}", self.path);
        }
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

    pub(super) fn index(&self) -> &Index {
        match self {
            Self::Checked(index) | Self::Unchecked { index, .. } => index,
        }
    }

    pub(super) fn check(self) -> Result<Vec<Index>> {
        match self {
            Self::Checked(index) => Ok(vec![index]),
            Self::Unchecked {
                source,
                index,
                opened_at,
            } => source.check(index, opened_at),
        }
    }
}
