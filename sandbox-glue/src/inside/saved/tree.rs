//! A copy, in memory, of what is at one path.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::look;

const MAX_ENTRIES: usize = 20_000;
const MAX_BYTES: u64 = 64 << 20;
const MODE_BITS: u32 = 0o7777;

/// The order of the variants is part of the stored format.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Tree {
    Absent,
    /// The command may change it, or it is a socket or the like, which cannot be saved.
    Open,
    File {
        mode: u32,
        /// With a new hard link, a later run could change the file under another name.
        links: u64,
        content: Vec<u8>,
    },
    Link(OsString),
    Folder {
        mode: u32,
        entries: BTreeMap<OsString, Tree>,
    },
}

/// What all of a run's copies have taken so far.
#[derive(Default)]
pub(super) struct Budget {
    entries: usize,
    bytes: u64,
}

impl Tree {
    /// Leaves out what is at the `open` paths.
    pub(super) fn read(path: &Path, open: &[PathBuf], budget: &mut Budget) -> io::Result<Self> {
        if open.iter().any(|known| known == path) {
            return Ok(Self::Open);
        }
        let Some(found) = look(path)? else {
            return Ok(Self::Absent);
        };
        budget.spend(found.len())?;
        let mode = found.mode() & MODE_BITS;
        if found.is_symlink() {
            return Ok(Self::Link(path.read_link()?.into()));
        }
        if found.is_file() {
            return Ok(Self::File {
                mode,
                links: found.nlink(),
                content: content_of(path, found.len())?,
            });
        }
        if !found.is_dir() {
            return Ok(Self::Open);
        }
        let mut entries = BTreeMap::new();
        for entry in path.read_dir()? {
            let entry = entry?;
            entries.insert(entry.file_name(), Self::read(&entry.path(), open, budget)?);
        }
        Ok(Self::Folder { mode, entries })
    }

    /// What cannot be looked at counts as changed.
    pub(super) fn is_at(&self, path: &Path) -> bool {
        self.compare(path).unwrap_or(false)
    }

    fn compare(&self, path: &Path) -> io::Result<bool> {
        let Some(found) = look(path)? else {
            return Ok(matches!(self, Self::Absent | Self::Open));
        };
        let found_mode = found.mode() & MODE_BITS;
        Ok(match self {
            Self::Absent => false,
            Self::Open => true,
            Self::Link(target) => found.is_symlink() && path.read_link()? == *target,
            Self::File {
                mode,
                links,
                content,
            } => {
                found.is_file()
                    && found_mode == *mode
                    && found.nlink() <= *links
                    && found.len() == content.len() as u64
                    && content_of(path, found.len())? == *content
            }
            Self::Folder { mode, entries } => {
                if !found.is_dir() || found_mode != *mode {
                    return Ok(false);
                }
                for entry in path.read_dir()? {
                    if !entries.contains_key(&entry?.file_name()) {
                        return Ok(false);
                    }
                }
                let mut saved = entries.iter();
                saved.all(|(name, entry)| entry.is_at(&path.join(name)))
            }
        })
    }

    pub(super) fn holds_an_open_path(&self) -> bool {
        match self {
            Self::Open => true,
            Self::Folder { entries, .. } => entries.values().any(Self::holds_an_open_path),
            _ => false,
        }
    }

    /// Nothing may be at `path`.
    pub(super) fn write(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Absent | Self::Open => Ok(()),
            Self::Link(target) => symlink(target, path),
            Self::File { mode, content, .. } => {
                let mut options = File::options();
                let mut file = options
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(path)?;
                file.write_all(content)?;
                file.set_permissions(Permissions::from_mode(*mode))
            }
            Self::Folder { mode, entries } => {
                fs::create_dir(path)?;
                for (name, entry) in entries {
                    entry.write(&path.join(name))?;
                }
                fs::set_permissions(path, Permissions::from_mode(*mode))
            }
        }
    }
}

impl Budget {
    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        if self.entries > MAX_ENTRIES || self.bytes > MAX_BYTES {
            return Err(io::Error::other(format!(
                "the protected paths hold more than {MAX_ENTRIES} files or {} MiB; \
                 open the large part with --write",
                MAX_BYTES >> 20
            )));
        }
        Ok(())
    }
}

/// Another run's command may swap the file for a link, a FIFO or a larger one meanwhile.
fn content_of(file: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut options = File::options();
    options
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let mut content = Vec::new();
    options.open(file)?.take(length).read_to_end(&mut content)?;
    Ok(content)
}
