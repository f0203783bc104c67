//! Finds the point that a mount is attached to, or makes it in a folder of the sandbox's own.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, FileType, Mode};
use rustix::io::Errno;

use super::calls::open;
use crate::descriptors::is_folder;
use crate::lower::mounts::{Enclosing, Mount, Source};
use crate::view::Found;

/// Gives `None` if a cache's layer has removed or replaced what the mount would cover.
pub(super) fn find_or_make(mount: &Mount, tree: &OwnedFd) -> io::Result<Option<OwnedFd>> {
    let path = &mount.path;
    let point = match (open(path), mount.enclosing) {
        (Ok(point), Enclosing::Layer) if is_folder(&point)? != needs_folder(mount, tree)? => {
            return Ok(None);
        }
        (Ok(point), _) => point,
        (Err(error), Enclosing::Layer) if leads_nowhere(&error) => return Ok(None),
        (Err(error), Enclosing::Rebuilt | Enclosing::Own)
            if error.kind() == io::ErrorKind::NotFound =>
        {
            if needs_folder(mount, tree)? {
                make_folders(path)?
            } else {
                make_file(path)?
            }
        }
        (Err(error), _) => return Err(error),
    };
    Ok(Some(point))
}

pub(super) fn make_link(path: &Path, target: &Path) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default();
    Ok(fs::symlinkat(target, make_parent(path)?, name)?)
}

fn make_file(path: &Path) -> io::Result<OwnedFd> {
    let name = path.file_name().unwrap_or_default();
    fs::mknodat(
        make_parent(path)?,
        name,
        FileType::RegularFile,
        Mode::RUSR,
        0,
    )?;
    open(path)
}

/// Makes the folder at `path`, and any missing folder above it.
fn make_folders(path: &Path) -> io::Result<OwnedFd> {
    let name = path.file_name().unwrap_or_default();
    fs::mkdirat(make_parent(path)?, name, Mode::from_raw_mode(0o755))?;
    open(path)
}

fn make_parent(path: &Path) -> io::Result<OwnedFd> {
    let parent = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    match open(parent) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => make_folders(parent),
        opened => opened,
    }
}

/// Whether the path has no file at its end. A symlink on the way counts as none, because what that
/// leads to has rules of its own.
fn leads_nowhere(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
    )
}

fn needs_folder(mount: &Mount, tree: &OwnedFd) -> io::Result<bool> {
    match mount.source {
        // The machine's tree is not asked, since it may be a mount whose server does not answer.
        Source::Machine { found, .. } => Ok(found == Found::Folder),
        _ => Ok(is_folder(tree)?),
    }
}
