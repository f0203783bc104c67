//! A folder whose entries a command may be changing. No link in it is ever followed.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use rustix::fs::OFlags;

pub(super) const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_ENTRIES: usize = 10_000;
const OWNERS_RIGHTS: u32 = 0o700;

/// The command cannot reach the folders above it, so its own path always leads to it.
pub(super) struct Folder(PathBuf);

/// What is at one name.
#[derive(Clone, PartialEq)]
pub(super) enum Entry {
    Absent,
    File {
        content: Vec<u8>,
        mode: u32,
    },
    Link(PathBuf),
    Folder,
    /// A socket, a FIFO, a device, or a file that is too large.
    Other,
}

impl Folder {
    /// Makes it if it is missing.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || -> io::Result<Self> {
            let mut builder = DirBuilder::new();
            builder.recursive(true).mode(OWNERS_RIGHTS).create(path)?;
            Ok(Self(path.canonicalize()?))
        };
        open().with_context(|| format!("cannot make {path:?}"))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// An earlier command may have taken the user's rights to it away.
    pub(super) fn unlock(&self) -> io::Result<()> {
        fs::set_permissions(&self.0, PermissionsExt::from_mode(OWNERS_RIGHTS))
    }

    /// Keeps other runs waiting until the file is dropped.
    pub(super) fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.0)?;
        folder.lock()?;
        Ok(folder)
    }

    pub(super) fn read(&self, name: &OsStr) -> io::Result<Entry> {
        Entry::at(&self.0.join(name))
    }

    /// A folder that is not empty stays as it is.
    pub(super) fn put(&self, name: &OsStr, entry: &Entry) -> io::Result<()> {
        let path = self.0.join(name);
        let outcome = match entry {
            Entry::File { content, mode } => replace_file(&path, content, *mode),
            Entry::Folder if path.symlink_metadata().is_ok_and(|found| found.is_dir()) => Ok(()),
            Entry::Folder => remove(&path).and_then(|()| fs::create_dir(&path)),
            Entry::Link(target) => remove(&path).and_then(|()| symlink(target, &path)),
            Entry::Absent | Entry::Other => remove(&path),
        };
        match outcome {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
            outcome => outcome,
        }
    }
}

pub(super) fn names_in(folder: &Path) -> Result<Vec<OsString>> {
    let list = || -> io::Result<Vec<OsString>> {
        let entries = folder.read_dir()?.take(MAX_ENTRIES + 1);
        entries.map(|entry| Ok(entry?.file_name())).collect()
    };
    let names = list().with_context(|| format!("cannot list {folder:?}"))?;
    anyhow::ensure!(
        names.len() <= MAX_ENTRIES,
        "{folder:?} has more than {MAX_ENTRIES} entries"
    );
    Ok(names)
}

/// A reader finds either the old file or the new one, and no hard link is written through.
pub(super) fn replace_file(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    file.as_file()
        .set_permissions(PermissionsExt::from_mode(mode))?;
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        fs::remove_dir(path)?;
    }
    file.persist(path)?;
    Ok(())
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => fs::remove_dir(path),
        outcome => outcome,
    }
}

impl Entry {
    pub(super) fn at(path: &Path) -> io::Result<Self> {
        let found = match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::Absent),
            found => found?,
        };
        if found.is_dir() {
            return Ok(Self::Folder);
        }
        if found.is_symlink() {
            return Ok(Self::Link(path.read_link()?));
        }
        if !found.is_file() || found.len() > MAX_FILE_BYTES {
            return Ok(Self::Other);
        }
        // It may have been swapped for a link, a FIFO or a larger file since.
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        let mut content = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
        Ok(Self::File {
            content,
            mode: found.mode() & OWNERS_RIGHTS | 0o600,
        })
    }

    pub(super) fn content(&self) -> Option<&[u8]> {
        match self {
            Self::File { content, .. } => Some(content),
            _ => None,
        }
    }
}
