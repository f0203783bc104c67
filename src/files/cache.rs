//! The version of each policy file and list that was last read.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use super::{Stamp, means_absent, open_without_waiting, read_within};

/// The version of each file that a load used, or failed on.
pub(crate) type Stamps = BTreeMap<PathBuf, Stamp>;

/// Whether the configuration is read before anything runs, or while a proxy is serving.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment<'a> {
    Start,
    Reload {
        /// The files that are being written. They keep their last version.
        unsettled: &'a [PathBuf],
    },
}

/// What a file is read as.
pub(crate) trait Content: Clone {
    const MAX_BYTES: u64;
    /// A file that is slow to parse is read again only if its stamp has changed.
    const IS_SLOW_TO_PARSE: bool;

    fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self>;
}

/// Reads files, and keeps them for a reload at which they cannot or need not be read again.
#[derive(Clone)]
pub(crate) struct FileCache<T> {
    versions: HashMap<PathBuf, Version<T>>,
    /// The files that this load has asked for. Pipes are left out, because they cannot change.
    stamps: Stamps,
}

#[derive(Clone)]
enum Version<T> {
    Absent,
    File(Stamp, T),
    /// A pipe, as from `--config <(...)`, can be read only once.
    Piped(T),
}

impl<T: Content> FileCache<T> {
    /// A copy for another load. If that load is not applied, this cache stays as it was.
    pub(crate) fn for_next_load(&self) -> Self {
        let mut versions = self.versions.clone();
        versions.retain(|path, version| {
            matches!(version, Version::Piped(_)) || self.stamps.contains_key(path)
        });
        Self {
            versions,
            stamps: Stamps::new(),
        }
    }

    pub(crate) fn stamps(&self) -> &Stamps {
        &self.stamps
    }

    pub(crate) fn is_piped(&self, path: &Path) -> bool {
        let version = std::path::absolute(path).map(|key| self.versions.get(&key));
        matches!(version, Ok(Some(Version::Piped(_))))
    }

    /// A file that cannot even be looked for is an error, because it may hold denials.
    pub(crate) fn read_if_present(&mut self, path: &Path, moment: Moment<'_>) -> Result<Option<T>> {
        let key = std::path::absolute(path)?;
        let is_absent = if moment.is_unsettled(&key) {
            matches!(self.versions.get(&key), Some(Version::Absent))
        } else {
            is_absent(path)
        };
        if !is_absent {
            return self.read(path, moment).map(Some);
        }
        self.stamps.insert(key.clone(), Stamp::ABSENT);
        self.versions.insert(key, Version::Absent);
        Ok(None)
    }

    pub(crate) fn read(&mut self, path: &Path, moment: Moment<'_>) -> Result<T> {
        let key = std::path::absolute(path)?;
        match self.versions.get(&key) {
            Some(Version::Piped(content)) => return Ok(content.clone()),
            Some(Version::File(stamp, content)) if moment.is_unsettled(&key) => {
                self.stamps.insert(key, *stamp);
                return Ok(content.clone());
            }
            _ => {}
        }
        // If the file cannot be opened, this stamp tells when to try again.
        self.stamps.insert(key.clone(), Stamp::of(path));
        ensure!(
            !moment.is_unsettled(&key),
            "{} is still being written",
            path.display()
        );
        let opened = match moment {
            Moment::Start => File::open(path),
            Moment::Reload { .. } => open_without_waiting(path),
        };
        let file = opened.with_context(|| cannot_read(path))?;
        let metadata = file.metadata().with_context(|| cannot_read(path))?;
        if metadata.is_file() {
            return self.read_file(&file, Stamp::from(&metadata), path, moment);
        }
        // A pipe that has taken a file's place is somebody else's, and could also hang a reload.
        ensure!(
            moment == Moment::Start,
            "{} is no longer a regular file",
            path.display()
        );
        let bytes = read_within(&file, T::MAX_BYTES).with_context(|| cannot_read(path))?;
        let content = T::parse(path, bytes)?;
        self.stamps.remove(&key);
        self.versions.insert(key, Version::Piped(content.clone()));
        Ok(content)
    }

    /// `stamp` was taken before any reading, so an edit from then on differs from it.
    fn read_file(
        &mut self,
        file: &File,
        stamp: Stamp,
        path: &Path,
        moment: Moment<'_>,
    ) -> Result<T> {
        let key = std::path::absolute(path)?;
        self.stamps.insert(key.clone(), stamp);
        if let Some(Version::File(known, content)) = self.versions.get(&key)
            && *known == stamp
            && T::IS_SLOW_TO_PARSE
        {
            return Ok(content.clone());
        }
        let bytes = read_within(file, T::MAX_BYTES).with_context(|| cannot_read(path))?;
        if moment != Moment::Start {
            // The reloader compares this with the stamp that it saw settle, to notice a torn read.
            let afterwards = file.metadata().with_context(|| cannot_read(path))?;
            self.stamps.insert(key.clone(), Stamp::from(&afterwards));
        }
        let content = T::parse(path, bytes)?;
        self.versions
            .insert(key, Version::File(stamp, content.clone()));
        Ok(content)
    }
}

impl<T> Default for FileCache<T> {
    fn default() -> Self {
        Self {
            versions: HashMap::new(),
            stamps: Stamps::new(),
        }
    }
}

impl Moment<'_> {
    fn is_unsettled(self, path: &Path) -> bool {
        match self {
            Self::Start => false,
            Self::Reload { unsettled } => unsettled.iter().any(|other| other == path),
        }
    }
}

/// A symlink that leads nowhere is not absent: its target may hold denials, on a disk that is away.
pub(crate) fn is_absent(path: &Path) -> bool {
    match path.symlink_metadata() {
        Ok(_) => false,
        Err(error) => means_absent(&error),
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    type Texts = FileCache<Arc<str>>;

    #[test]
    fn an_edit_after_the_read_differs_from_the_stamp() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut cache = Texts::default();
        cache.read(file.path(), Moment::Start).unwrap();
        assert!(cache.stamps()[file.path()] == Stamp::of(file.path()));
        std::fs::write(file.path(), "edited").unwrap();
        assert!(cache.stamps()[file.path()] != Stamp::of(file.path()));
    }

    #[test]
    fn a_file_that_is_being_written_gives_its_last_version() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), "whole").unwrap();
        let mut cache = Texts::default();
        cache.read(file.path(), Moment::Start).unwrap();
        std::fs::write(file.path(), "ha").unwrap();

        let read = |unsettled: &[PathBuf]| {
            let mut next = cache.for_next_load();
            next.read(file.path(), Moment::Reload { unsettled })
                .unwrap()
        };
        assert_eq!(&*read(&[file.path().to_owned()]), "whole");
        assert_eq!(&*read(&[]), "ha");
    }

    #[test]
    fn only_a_missing_file_is_absent() {
        let folder = tempfile::tempdir().unwrap();
        let looped = folder.path().join("loop");
        std::os::unix::fs::symlink(&looped, &looped).unwrap();
        let read = |path: &Path| Texts::default().read_if_present(path, Moment::Start);

        assert_eq!(read(&folder.path().join("policy")).unwrap(), None);
        assert!(read(&looped.join("policy")).is_err());
        assert!(Stamp::of(&looped.join("policy")) != Stamp::ABSENT);
    }
}
