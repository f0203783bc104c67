//! A copy, in memory, of what is at one path.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::folder::{Entry, Folder};

const MAX_ENTRIES: usize = 20_000;
const MAX_BYTES: u64 = 64 << 20;
/// Each folder on the way takes a descriptor and a part of the stack.
const MAX_DEPTH: usize = 100;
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
        let (Some(above), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        match Folder::at(above)? {
            Some(folder) => Self::read_entry(folder.entry(name), open, budget, 0),
            None => Ok(Self::Absent),
        }
    }

    fn read_entry(
        entry: Entry<'_>,
        open: &[PathBuf],
        budget: &mut Budget,
        depth: usize,
    ) -> io::Result<Self> {
        if open.contains(&entry.path()) {
            return Ok(Self::Open);
        }
        let Some(found) = entry.look()? else {
            return Ok(Self::Absent);
        };
        budget.spend(found.len())?;
        let mode = found.mode() & MODE_BITS;
        if found.is_symlink() {
            return Ok(Self::Link(entry.held_path().read_link()?.into()));
        }
        if found.is_file() {
            return Ok(Self::File {
                mode,
                links: found.nlink(),
                content: content_of(entry, found.len())?,
            });
        }
        if !found.is_dir() {
            return Ok(Self::Open);
        }
        if depth == MAX_DEPTH {
            let cause = format!("its folders are more than {MAX_DEPTH} deep");
            return Err(io::Error::other(cause));
        }
        let folder = entry.open_folder()?;
        let mut entries = BTreeMap::new();
        for name in folder.names()? {
            let name = name?;
            let tree = Self::read_entry(folder.entry(&name), open, budget, depth + 1)?;
            entries.insert(name, tree);
        }
        Ok(Self::Folder { mode, entries })
    }

    /// What cannot be looked at counts as changed.
    pub(super) fn is_at(&self, entry: Entry<'_>) -> bool {
        self.compare(entry).unwrap_or(false)
    }

    fn compare(&self, entry: Entry<'_>) -> io::Result<bool> {
        let Some(found) = entry.look()? else {
            return Ok(matches!(self, Self::Absent | Self::Open));
        };
        let found_mode = found.mode() & MODE_BITS;
        Ok(match self {
            Self::Absent => false,
            Self::Open => true,
            Self::Link(target) => found.is_symlink() && entry.held_path().read_link()? == *target,
            Self::File {
                mode,
                links,
                content,
            } => {
                found.is_file()
                    && found_mode == *mode
                    && found.nlink() <= *links
                    && found.len() == content.len() as u64
                    && content_of(entry, found.len())? == *content
            }
            Self::Folder { mode, entries } => {
                if !found.is_dir() || found_mode != *mode {
                    return Ok(false);
                }
                let folder = entry.open_folder()?;
                for name in folder.names()? {
                    if !entries.contains_key(&name?) {
                        return Ok(false);
                    }
                }
                let mut saved = entries.iter();
                saved.all(|(name, tree)| tree.is_at(folder.entry(name)))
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

    /// Nothing may be at `entry`.
    pub(super) fn write(&self, entry: Entry<'_>) -> io::Result<()> {
        match self {
            Self::Absent | Self::Open => Ok(()),
            Self::Link(target) => symlink(target, entry.held_path()),
            Self::File { mode, content, .. } => {
                let mut options = File::options();
                let mut file = options
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(entry.held_path())?;
                file.write_all(content)?;
                file.set_permissions(Permissions::from_mode(*mode))
            }
            Self::Folder { mode, entries } => {
                let folder = entry.make_folder()?;
                for (name, tree) in entries {
                    tree.write(folder.entry(name))?;
                }
                folder.set_mode(*mode)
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
fn content_of(file: Entry<'_>, length: u64) -> io::Result<Vec<u8>> {
    let mut options = File::options();
    options
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let mut content = Vec::new();
    let opened = options.open(file.held_path())?;
    opened.take(length).read_to_end(&mut content)?;
    Ok(content)
}
