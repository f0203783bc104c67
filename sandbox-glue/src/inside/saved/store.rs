//! Keeps the saved paths on disk too, for runs that overlap and for runs that are killed.
//!
//! A run that starts beside another must not save what that one's command has changed. So each path
//! has one record, which the first run writes and the last removes. Each run holds a shared lock on it.

use std::ffi::OsString;
use std::fs::{self, File, Permissions, TryLockError};
use std::hash::Hasher;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::folder::open_up;
use super::tree::Tree;
use crate::caches::make_private_folders;

/// A record starts with this line.
const FORMAT: &[u8] = b"outgate saved path, version 1\n";
/// That line and the longest path fit in this.
const MAX_HEAD_BYTES: u64 = 8192;

pub(super) struct Store {
    folder: PathBuf,
    /// It is a file, because a command could open and lock the folder.
    lock: File,
}

/// While this lasts, no other run reads, writes or removes a record.
pub(super) struct Turn<'a>(&'a File);

pub(super) struct Record {
    path: PathBuf,
    file: File,
}

/// What another run has saved for a path.
pub(super) enum Earlier {
    Nothing,
    /// That run still goes on.
    Shared(Tree),
    /// That run was killed, or failed to put the path back.
    Abandoned(Tree),
}

#[derive(Serialize, Deserialize)]
struct Content {
    path: OsString,
    tree: Tree,
}

impl Store {
    /// Gives `None` if the user has no place for it, as in a container with a read-only home.
    pub(super) fn open(folder: &Path) -> io::Result<Option<Self>> {
        match make_private_folders(folder) {
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => return Ok(None),
            // A folder of the user's own may have lost its mode to an earlier command.
            Err(_) if !has_a_folder_of_the_user(folder) => return Ok(None),
            outcome => outcome?,
        }
        open_up(folder)?;
        Ok(Some(Self {
            folder: folder.to_owned(),
            lock: open_or_create(&folder.join("lock"))?,
        }))
    }

    /// Without the lock, the paths must be put back all the same.
    pub(super) fn wait_for_turn(&self) -> Turn<'_> {
        let _ = self.lock.lock();
        Turn(&self.lock)
    }

    /// The paths that have a record. Call it during a turn.
    pub(super) fn paths(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for entry in self.folder.read_dir()? {
            let mut start = Vec::new();
            let file = open_or_create(&entry?.path())?;
            file.take(MAX_HEAD_BYTES).read_to_end(&mut start)?;
            if let Some(body) = start.strip_prefix(FORMAT)
                && let Ok((path, _)) = postcard::take_from_bytes::<OsString>(body)
            {
                paths.push(path.into());
            }
        }
        paths.sort();
        Ok(paths)
    }

    /// Opens or makes the record for `path`, and holds it for this run. Call it during a turn.
    pub(super) fn record(&self, path: &Path) -> io::Result<(Record, Earlier)> {
        let record_path = self.folder.join(record_name(path));
        let mut record = Record {
            file: open_or_create(&record_path)?,
            path: record_path,
        };
        let earlier = match (record.file.try_lock(), record.read(path)?) {
            (Ok(()), None) => Earlier::Nothing,
            (Ok(()), Some(tree)) => Earlier::Abandoned(tree),
            (Err(TryLockError::WouldBlock), Some(tree)) => Earlier::Shared(tree),
            (Err(error), _) => return Err(error.into()),
        };
        record.file.lock_shared()?;
        Ok((record, earlier))
    }
}

impl Record {
    /// Removes it, unless another run still needs it. Call it during a turn.
    pub(super) fn release(self) {
        if self.file.try_lock().is_ok() {
            let _ = fs::remove_file(&self.path);
        }
    }

    /// A record that is empty or cut short was never complete, and so no command has run since.
    fn read(&mut self, path: &Path) -> io::Result<Option<Tree>> {
        let mut bytes = Vec::new();
        self.file.read_to_end(&mut bytes)?;
        let Some(body) = bytes.strip_prefix(FORMAT) else {
            if FORMAT.starts_with(&bytes) {
                return Ok(None);
            }
            return Err(io::Error::other(format!(
                "{:?} is of another version",
                self.path
            )));
        };
        match postcard::from_bytes::<Content>(body) {
            Ok(content) if content.path == path => Ok(Some(content.tree)),
            Ok(_) => Err(io::Error::other(format!(
                "{:?} is for another path",
                self.path
            ))),
            Err(_) => Ok(None),
        }
    }

    /// Stores the `tree`, and gives it back.
    pub(super) fn write(&mut self, path: &Path, tree: Tree) -> io::Result<Tree> {
        let content = Content {
            path: path.into(),
            tree,
        };
        let bytes = postcard::to_extend(&content, FORMAT.to_vec()).map_err(io::Error::other)?;
        self.file.set_len(0)?;
        self.file.rewind()?;
        self.file.write_all(&bytes)?;
        Ok(content.tree)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn open_or_create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    match options.open(path) {
        // Any command can change a mode.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            fs::set_permissions(path, Permissions::from_mode(0o600)).map_err(|_| error)?;
            options.open(path)
        }
        outcome => outcome,
    }
}

/// Whether the closest folder on the way to `path` that can be looked at is the user's.
fn has_a_folder_of_the_user(path: &Path) -> bool {
    let closest = path.ancestors().find_map(|folder| folder.metadata().ok());
    let user = rustix::process::geteuid().as_raw();
    closest.is_some_and(|found| found.uid() == user)
}

/// The path's 64-bit FNV-1a hash, in hexadecimal. A record holds its path, so a clash is noticed.
fn record_name(path: &Path) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(path.as_os_str().as_bytes());
    format!("{:016x}", hasher.finish())
}
