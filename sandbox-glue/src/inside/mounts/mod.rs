//! Makes the mounts: prepares each as a detached tree, makes the machine read-only, attaches them.

mod calls;
mod sources;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, FileType, Mode};
use rustix::mount::{self, MountPropagationFlags};
use rustix::thread::UnshareFlags;

use self::calls::{INERT, READ_ONLY, attach, open};
use self::sources::Workshop;
use crate::channel::Channel;
use crate::error::During;
use crate::lower::mounts::{IfMissing, Mount, Mounts, Source};
use crate::sys::{self, Reach};
use crate::view::Fixture;
use crate::{Error, Stage};

/// `layers` is the folder for the caches' layers. With none, they are kept in memory.
pub(super) fn apply(
    mounts: &Mounts,
    layers: Option<&Path>,
    launcher: &Channel,
) -> Result<(), Error> {
    sys::unshare(UnshareFlags::NEWNS).during(Stage::Namespaces, "make the mount namespace")?;
    // A disk that is mounted later would otherwise appear inside, writable.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount::mount_change("/", private).during(Stage::Files, "make the mounts private")?;

    // The workshop covers the machine's /dev, so what comes from the machine is taken first.
    let mut originals = Vec::new();
    for mount in &mounts.list {
        originals.push(explain(sources::take_from_machine(mount), mount)?);
    }
    let mut workshop = Workshop::open(layers, launcher).during(Stage::Files, "mount a tmpfs")?;
    let mut trees = Vec::new();
    for (mount, original) in mounts.list.iter().zip(originals) {
        trees.push(explain(workshop.make_tree(mount, original), mount)?);
    }

    restrict_machine(mounts).during(Stage::Files, "make / read-only")?;
    for (mount, tree) in mounts.list.iter().zip(&trees) {
        explain(put_in_place(mount, tree.as_ref()), mount)?;
    }
    // These folders had to stay writable while mount points were made in them.
    for (mount, tree) in mounts.list.iter().zip(&trees) {
        if let (Source::Fixture(Fixture::Folder), Some(tree)) = (&mount.source, tree) {
            explain(
                sys::restrict_mount(tree.as_fd(), READ_ONLY, Reach::OneMount),
                mount,
            )?;
        }
    }
    Ok(())
}

fn explain<T>(outcome: io::Result<T>, mount: &Mount) -> Result<T, Error> {
    let stage = match mount.source {
        Source::Fixture(Fixture::Proc) => Stage::Proc,
        _ => Stage::Files,
    };
    outcome.during(stage, format_args!("mount {:?}", mount.path))
}

fn restrict_machine(mounts: &Mounts) -> io::Result<()> {
    let attributes = if mounts.writable_root {
        INERT
    } else {
        INERT | READ_ONLY
    };
    let root = open(Path::new("/"))?;
    sys::restrict_mount(root.as_fd(), attributes, Reach::WholeTree)
}

fn put_in_place(mount: &Mount, tree: Option<&OwnedFd>) -> io::Result<()> {
    let folder = mount.path.parent().unwrap_or(&mount.path);
    let name = mount.path.file_name().unwrap_or_default();
    if let Source::Fixture(Fixture::Symlink(target)) = &mount.source {
        return Ok(fs::symlinkat(target, make_folders(folder)?, name)?);
    }
    let Some(tree) = tree else {
        return Ok(());
    };
    let point = match (open(&mount.path), mount.if_missing) {
        // A layer may also have put a file in place of a folder, or the other way round.
        (Ok(point), IfMissing::Skip) if is_folder(&point)? != is_folder(tree)? => return Ok(()),
        (Ok(point), _) => point,
        (Err(error), IfMissing::Fail) => return Err(error),
        (Err(_), IfMissing::Skip) => return Ok(()),
        (Err(_), IfMissing::Create) if is_folder(tree)? => make_folders(&mount.path)?,
        (Err(_), IfMissing::Create) => {
            fs::mknodat(
                make_folders(folder)?,
                name,
                FileType::RegularFile,
                Mode::RUSR,
                0,
            )?;
            open(&mount.path)?
        }
    };
    attach(tree, &point)
}

/// Opens the folder at `path`, after making it and any missing folder above it.
fn make_folders(path: &Path) -> io::Result<OwnedFd> {
    let opened = open(path);
    if let Err(error) = &opened
        && error.kind() == io::ErrorKind::NotFound
        && let (Some(parent), Some(name)) = (path.parent(), path.file_name())
    {
        fs::mkdirat(make_folders(parent)?, name, Mode::from_raw_mode(0o755))?;
        return open(path);
    }
    opened
}

fn is_folder(opened: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(fs::fstat(opened)?.st_mode).is_dir())
}
