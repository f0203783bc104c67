//! Reads git's files. Only "not found" counts as absent, and any other failure is an error.

use std::ffi::OsStr;
use std::fs::FileType;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use outgate_sandbox::resolve;

use crate::files::{means_absent, read_bytes};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A file in the format of git's settings. One that does not exist has no settings.
pub(super) struct GitConfig(Option<gix_config::File>);

/// What `path` leads to, if anything.
pub(super) fn kind_of(path: &Path) -> Result<Option<FileType>> {
    let metadata = unless_absent(path.metadata(), path)?;
    Ok(metadata.map(|metadata| metadata.file_type()))
}

/// The folders in `folder`.
pub(super) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for entry in unless_absent(folder.read_dir(), folder)?
        .into_iter()
        .flatten()
    {
        let path = entry
            .with_context(|| format!("cannot list {folder:?}"))?
            .path();
        if kind_of(&path)?.is_some_and(|kind| kind.is_dir()) {
            folders.push(path);
        }
    }
    Ok(folders)
}

/// Where `file` points, if it is a file that holds `prefix` and a path.
pub(super) fn follow_pointer(file: &Path, prefix: &str) -> Result<Option<PathBuf>> {
    let content = content_of(file)?;
    let target = content
        .as_deref()
        .and_then(|bytes| bytes.strip_prefix(prefix.as_bytes()));
    let folder = file.parent().unwrap_or(file);
    Ok(target.map(|target| resolve(&folder.join(as_path(target.trim_ascii()))).path))
}

impl GitConfig {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let Some(bytes) = content_of(path)? else {
            return Ok(Self(None));
        };
        let metadata = gix_config::file::Metadata::api();
        let parsed = gix_config::File::from_bytes_no_includes(&bytes, metadata, Default::default());
        Ok(Self(Some(parsed.with_context(|| {
            format!("cannot read {}", path.display())
        })?)))
    }

    /// Every value of `key`, in whatever section.
    pub(super) fn paths(&self, key: &str) -> Vec<PathBuf> {
        let sections = self.0.iter().flat_map(gix_config::File::sections);
        sections
            .flat_map(|section| section.values(key))
            .map(|value| as_path(&value))
            .collect()
    }

    pub(super) fn included_files(&self) -> Vec<PathBuf> {
        let sections = self.sections("include").chain(self.sections("includeIf"));
        sections
            .flat_map(|section| section.values("path"))
            .map(|value| as_path(&value))
            .collect()
    }

    pub(super) fn submodule_names(&self) -> Vec<PathBuf> {
        let names = self
            .sections("submodule")
            .filter_map(|section| section.header().subsection_name());
        names.map(|name| as_path(name)).collect()
    }

    fn sections(
        &self,
        name: &'static str,
    ) -> impl Iterator<Item = gix_config::file::SectionRef<'_>> {
        self.0
            .iter()
            .filter_map(move |file| file.sections_by_name(name))
            .flatten()
    }
}

fn content_of(file: &Path) -> Result<Option<Vec<u8>>> {
    // Only a regular file is opened, because a FIFO would never answer.
    if !kind_of(file)?.is_some_and(|kind| kind.is_file()) {
        return Ok(None);
    }
    Ok(Some(read_bytes(file, MAX_FILE_BYTES)?))
}

fn unless_absent<T>(outcome: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match outcome {
        Ok(found) => Ok(Some(found)),
        Err(error) if means_absent(&error) => Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(error).with_context(|| {
            format!("cannot look at {path:?}; if a command changed a folder's mode, `chmod u+rx` undoes that")
        }),
        Err(error) => Err(error).with_context(|| format!("cannot look at {path:?}")),
    }
}

fn as_path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
