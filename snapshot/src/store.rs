//! The folder that holds every project's snapshots.
//!
//! ```text
//! 1/lock                     shared while objects are in use, exclusive while they are removed
//! 1/usage                    numbers of bytes, which add up to about the store's size
//! 1/cleaned                  its mtime is the time of the last clean-up
//! 1/objects/AB/HASH          a file's contents, or a part of a picture
//! 1/projects/ID/NUMBER.run   a run's record
//! 1/projects/ID/NUMBER.alive locked while the run goes on; its mtime is the last sign of life
//! ```

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::Result;
use crate::objects::{Objects, make_private_folder};
use crate::project::Project;
use crate::workers::Progress;

/// A release with another format uses another folder, so the two cannot harm each other.
const FORMAT_VERSION: &str = "1";

/// The snapshots of all of a user's projects. Any number of processes can use one store.
#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) folder: PathBuf,
    pub(crate) limits: Limits,
    pub(crate) report_progress: fn(Progress),
}

/// How much a store keeps.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Older runs are removed.
    pub max_age: Duration,
    /// Past this many bytes, the oldest runs are removed.
    pub max_size: u64,
}

/// While this exists, no object is removed.
#[derive(Debug)]
pub(crate) struct InUse {
    pub(crate) objects: Objects,
    usage: PathBuf,
    _lock: File,
}

impl Store {
    /// The store in `folder`. Nothing is made until it is needed.
    pub fn new(folder: &Path, limits: Limits) -> Self {
        Self {
            folder: folder.join(FORMAT_VERSION),
            limits,
            report_progress: |_| {},
        }
    }

    /// Has `report` called every few seconds while a picture is slow.
    #[must_use]
    pub fn with_progress(mut self, report: fn(Progress)) -> Self {
        self.report_progress = report;
        self
    }

    /// Makes the store's folders, which only the user can enter.
    pub fn create(&self) -> Result<()> {
        make_private_folder(&self.objects_folder())?;
        Ok(make_private_folder(&self.projects_folder())?)
    }

    /// The snapshots of the folder `root`, whose path must be absolute and hold no link.
    pub fn project(&self, root: &Path) -> Project {
        Project::new(self.clone(), root)
    }

    /// The nearest project at or above `folder` that has any runs.
    pub fn project_around(&self, folder: &Path) -> Result<Option<Project>> {
        for root in folder.ancestors() {
            let project = self.project(root);
            if !project.numbers()?.is_empty() {
                return Ok(Some(project));
            }
        }
        Ok(None)
    }

    pub(crate) fn begin_use(&self) -> Result<InUse> {
        self.create()?;
        let lock = open_lock(&self.lock_path())?;
        lock.lock_shared()?;
        Ok(InUse {
            objects: Objects::in_folder(self.objects_folder()),
            usage: self.usage_path(),
            _lock: lock,
        })
    }

    pub(crate) fn objects_folder(&self) -> PathBuf {
        self.folder.join("objects")
    }

    pub(crate) fn projects_folder(&self) -> PathBuf {
        self.folder.join("projects")
    }

    pub(crate) fn lock_path(&self) -> PathBuf {
        self.folder.join("lock")
    }

    pub(crate) fn usage_path(&self) -> PathBuf {
        self.folder.join("usage")
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let bytes = self.objects.added_bytes();
        // If this fails, the next clean-up comes later than it might, and counts afresh.
        if bytes > 0
            && let Ok(mut usage) = private_file().append(true).open(&self.usage)
        {
            let _ = usage.write_all(format!("{bytes}\n").as_bytes());
        }
    }
}

pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

pub(crate) fn open_lock(path: &Path) -> io::Result<File> {
    private_file().open(path)
}
