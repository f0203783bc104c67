//! The store's contents, each in a file that is named after its hash.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::content::{self, Failure, Hash};
use crate::dir::look_at_open;
use crate::error::{Error, Result, unless_absent};

/// Up to this many new objects are flushed one by one. For more, flushing the whole disk is quicker.
const MAX_SINGLE_FLUSHES: usize = 64;
const FAN_OUT_DIGITS: usize = 2;

/// One operation's access to the objects. It keeps count of what it adds.
#[derive(Debug)]
pub(crate) struct Objects {
    folder: PathBuf,
    added_bytes: AtomicU64,
    unflushed: Mutex<Vec<Hash>>,
}

impl Objects {
    pub(crate) fn in_folder(folder: PathBuf) -> Self {
        Self {
            folder,
            added_bytes: AtomicU64::new(0),
            unflushed: Mutex::default(),
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn path(&self, hash: Hash) -> PathBuf {
        let name = hash.to_hex();
        self.folder.join(&name[..FAN_OUT_DIGITS]).join(name)
    }

    pub(crate) fn added_bytes(&self) -> u64 {
        self.added_bytes.load(Ordering::Relaxed)
    }

    /// A crash of the machine can leave an object short, and then it is written again.
    pub(crate) fn has(&self, hash: Hash, length: u64) -> io::Result<bool> {
        let metadata = unless_absent(fs::metadata(self.path(hash)))?;
        Ok(metadata.is_some_and(|metadata| metadata.len() == length))
    }

    /// Copies `file`, whose hash was `expected` a moment ago. Gives the hash of what was copied.
    pub(crate) fn add_file(
        &self,
        file: &File,
        length: u64,
        expected: Hash,
    ) -> std::result::Result<Hash, Failure> {
        let temporary = self.temporary_for(expected).map_err(Failure::Writing)?;
        let hash = content::copy(file, length, temporary.as_file())?;
        if hash != expected {
            self.make_folder_for(hash).map_err(Failure::Writing)?;
        }
        self.keep(temporary, hash).map_err(Failure::Writing)?;
        Ok(hash)
    }

    pub(crate) fn add_bytes(&self, bytes: &[u8]) -> Result<Hash> {
        let hash = Hash::of_bytes(bytes);
        match self.read(hash) {
            Ok(_) => return Ok(hash),
            Err(Error::Damaged(_)) => {}
            Err(error) => return Err(error),
        }
        let mut temporary = self.temporary_for(hash)?;
        temporary.as_file_mut().write_all(bytes)?;
        self.keep(temporary, hash)?;
        Ok(hash)
    }

    /// Reads an object that is known to be small, and checks it.
    pub(crate) fn read(&self, hash: Hash) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(hash)?.read_to_end(&mut bytes)?;
        if Hash::of_bytes(&bytes) != hash {
            return Err(damaged(hash, "has changed"));
        }
        Ok(bytes)
    }

    /// Fills the empty file `target` from an object, and checks it.
    pub(crate) fn copy_to(&self, hash: Hash, length: u64, target: &File) -> io::Result<()> {
        let source = self.open(hash).map_err(io::Error::other)?;
        if content::copy(&source, length, target)? != hash {
            return Err(io::Error::other(damaged(hash, "has changed")));
        }
        Ok(())
    }

    /// Puts the new objects on the disk. Nothing may refer to them before that.
    pub(crate) fn flush(&self) -> io::Result<()> {
        let unflushed = std::mem::take(&mut *self.unflushed.lock());
        if unflushed.len() > MAX_SINGLE_FLUSHES {
            return Ok(rustix::fs::syncfs(File::open(&self.folder)?)?);
        }
        for hash in unflushed {
            File::open(self.path(hash))?.sync_all()?;
            File::open(self.folder_for(hash))?.sync_all()?;
        }
        Ok(())
    }

    fn open(&self, hash: Hash) -> Result<File> {
        let file = unless_absent(File::open(self.path(hash)))?;
        file.ok_or_else(|| damaged(hash, "is missing"))
    }

    fn folder_for(&self, hash: Hash) -> PathBuf {
        self.folder.join(&hash.to_hex()[..FAN_OUT_DIGITS])
    }

    fn make_folder_for(&self, hash: Hash) -> io::Result<()> {
        make_private_folder(&self.folder_for(hash))
    }

    /// One folder for all temporary files would make the threads wait for each other.
    fn temporary_for(&self, hash: Hash) -> io::Result<NamedTempFile> {
        let folder = self.folder_for(hash);
        match NamedTempFile::new_in(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.make_folder_for(hash)?;
                NamedTempFile::new_in(&folder)
            }
            outcome => outcome,
        }
    }

    fn keep(&self, temporary: NamedTempFile, hash: Hash) -> io::Result<()> {
        let bytes = look_at_open(temporary.as_file())?.allocated_bytes;
        temporary.persist(self.path(hash))?;
        self.added_bytes.fetch_add(bytes, Ordering::Relaxed);
        let mut unflushed = self.unflushed.lock();
        if unflushed.len() <= MAX_SINGLE_FLUSHES {
            unflushed.push(hash);
        }
        Ok(())
    }
}

pub(crate) fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn damaged(hash: Hash, what: &str) -> Error {
    Error::Damaged(format!("the object {} {what}", hash.to_hex()))
}
