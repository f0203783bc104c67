//! Applies a view: gathers each mount as a detached tree, makes the machine read-only, attaches them.
//!
//! Every path is opened without following symlinks, so one planted since the view was worked out
//! cannot redirect a mount.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{self, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags,
};
use rustix::thread::UnshareFlags;

use super::layers;
use crate::channel::{Channel, Report};
use crate::diagnosis::During;
use crate::plan::{Mount, Point, Source, View};
use crate::{Error, Stage, sys};

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
const INERT: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
/// The sandbox's own files are made in one tmpfs here, which its `/dev` then covers.
const STAGING: &str = "/dev";

pub(super) fn apply(view: &View, slot: Option<&Path>, channel: &Channel) -> Result<(), Error> {
    sys::unshare(UnshareFlags::NEWNS).during(Stage::Namespaces, "make the mount namespace")?;
    // A disk mounted later would otherwise appear inside, writable.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount::mount_change("/", private).during(Stage::Files, "make the mounts private")?;
    let at = |mount: &Mount, outcome: io::Result<Option<OwnedFd>>| {
        let stage = if mount.source == Source::Proc {
            Stage::Proc
        } else {
            Stage::Files
        };
        outcome.during(stage, format_args!("mount {:?}", mount.path))
    };
    let mut trees = view
        .mounts
        .iter()
        .map(|mount| at(mount, from_machine(mount)))
        .collect::<Result<Vec<_>, _>>()?;
    let staging = new_file_system("tmpfs", &[("mode", "755")], INERT)
        .and_then(|tmpfs| attach(&tmpfs, &open(STAGING.as_ref())?));
    staging.during(Stage::Files, "mount a tmpfs")?;
    for (number, (mount, tree)) in view.mounts.iter().zip(&mut trees).enumerate() {
        *tree = at(
            mount,
            make(
                mount,
                tree.take(),
                &Path::new(STAGING).join(number.to_string()),
                slot,
                channel,
            ),
        )?;
    }

    let machine = if view.writable_root {
        INERT
    } else {
        INERT | READ_ONLY
    };
    open("/".as_ref())
        .and_then(|root| sys::restrict_mount(root.as_fd(), machine, true))
        .during(Stage::Files, "make / read-only")?;
    for (mount, tree) in view.mounts.iter().zip(&trees) {
        at(mount, place(mount, tree.as_ref()).map(|()| None))?;
    }
    // These had to stay writable while mount points were made in them.
    for (mount, tree) in view.mounts.iter().zip(&trees) {
        if let (Source::Folder { .. }, Some(tree)) = (&mount.source, tree) {
            at(
                mount,
                sys::restrict_mount(tree.as_fd(), READ_ONLY, false).map(|()| None),
            )?;
        }
    }
    Ok(())
}

/// What a mount takes from the machine: a copy of its tree, or the folder under a layer.
fn from_machine(mount: &Mount) -> io::Result<Option<OwnedFd>> {
    let copy = |path: &Path, attributes| restricted(copy_tree(&open(path)?)?, attributes);
    let tree = match &mount.source {
        Source::Real { writable } => copy(
            &mount.path,
            if *writable { INERT } else { INERT | READ_ONLY },
        ),
        // Devices work on a read-only mount, and their modes and owners cannot be changed.
        Source::Device(device) => copy(device, READ_ONLY),
        Source::Layer { warm: true } => open(&mount.path),
        _ => return Ok(None),
    };
    match tree {
        // An entry of a rebuilt folder may have gone since it was listed.
        Err(error) if mount.point == Point::Made && error.kind() == io::ErrorKind::NotFound => {
            Ok(None)
        }
        tree => tree.map(Some),
    }
}

fn make(
    mount: &Mount,
    from_machine: Option<OwnedFd>,
    staged: &Path,
    slot: Option<&Path>,
    channel: &Channel,
) -> io::Result<Option<OwnedFd>> {
    let folder = |mode| {
        std::fs::create_dir(staged)?;
        std::fs::set_permissions(staged, PermissionsExt::from_mode(mode))?;
        copy_tree(&open(staged)?)
    };
    Ok(Some(match &mount.source {
        Source::Real { .. } | Source::Device(_) | Source::Symlink(_) => return Ok(from_machine),
        Source::Folder { .. } => folder(0o755)?,
        Source::Private if mount.path.ends_with("tmp") || mount.path.ends_with("shm") => {
            folder(0o1777)?
        }
        Source::Private => folder(0o700)?,
        Source::File { content, secret } => {
            std::fs::write(staged, content)?;
            std::fs::set_permissions(
                staged,
                PermissionsExt::from_mode(if *secret { 0o600 } else { 0o644 }),
            )?;
            restricted(copy_tree(&open(staged)?)?, READ_ONLY)?
        }
        Source::Terminals => new_file_system(
            "devpts",
            &[("ptmxmode", "666"), ("mode", "620")],
            MountAttrFlags::MOUNT_ATTR_NOSUID,
        )?,
        // Root owns the files that control the kernel, and needs no capability to write them.
        Source::Proc => {
            let access = if rustix::process::geteuid().is_root() {
                READ_ONLY
            } else {
                MountAttrFlags::empty()
            };
            new_file_system(
                "proc",
                &[],
                INERT | MountAttrFlags::MOUNT_ATTR_NOEXEC | access,
            )?
        }
        Source::Layer { .. } => {
            let slot = slot.unwrap_or(staged);
            let upper = open(&layers::folder(slot, &mount.path, false)?)?;
            let warm = from_machine
                .map(|lower| overlay(&lower, &upper, &layers::folder(slot, &mount.path, true)?));
            if let Some(Err(error)) = &warm {
                // As in a container, where the store is on an overlay itself.
                channel.send(&Report::Notice(format!(
                    "{:?} starts empty: it cannot take an overlay: {error}",
                    mount.path
                )))?;
            }
            warm.and_then(Result::ok)
                .map_or_else(|| restricted(copy_tree(&upper)?, INERT), Ok)?
        }
    }))
}

/// `volatile` spares a sync of the whole disk at the end of each run.
fn overlay(lower: &OwnedFd, upper: &OwnedFd, work: &Path) -> io::Result<OwnedFd> {
    let work = open(work)?;
    // By descriptor, since the options have no safe way to spell every path.
    let [lower, upper, work] =
        [lower, upper, &work].map(|folder| format!("/proc/self/fd/{}", folder.as_raw_fd()));
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &upper),
        ("workdir", &work),
        ("userxattr", ""),
        ("volatile", ""),
    ];
    new_file_system("overlay", &options, INERT)
}

fn place(mount: &Mount, tree: Option<&OwnedFd>) -> io::Result<()> {
    let name = mount.path.file_name().unwrap_or_default();
    let parent = || make_folders(mount.path.parent().unwrap_or(&mount.path));
    if let Source::Symlink(target) = &mount.source {
        return Ok(fs::symlinkat(target, parent()?, name)?);
    }
    let Some(tree) = tree else { return Ok(()) };
    let is_folder = |opened: &OwnedFd| {
        fs::fstat(opened).map(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
    };
    let point = match (open(&mount.path), mount.point) {
        (Ok(point), Point::Optional) if is_folder(&point)? != is_folder(tree)? => return Ok(()),
        (Err(_), Point::Optional) => return Ok(()),
        (Err(_), Point::Made) if is_folder(tree)? => make_folders(&mount.path)?,
        (Err(_), Point::Made) => {
            fs::mknodat(parent()?, name, FileType::RegularFile, Mode::RUSR, 0)?;
            open(&mount.path)?
        }
        (point, _) => point?,
    };
    attach(tree, &point)
}

fn make_folders(path: &Path) -> io::Result<OwnedFd> {
    match (open(path), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            fs::mkdirat(make_folders(parent)?, name, Mode::from_raw_mode(0o755))?;
            open(path)
        }
        (opened, _) => opened,
    }
}

fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    Ok(fs::openat2(
        CWD,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}

fn copy_tree(opened: &OwnedFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    Ok(mount::open_tree(
        opened,
        "",
        flags | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_NO_AUTOMOUNT,
    )?)
}

fn restricted(tree: OwnedFd, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    sys::restrict_mount(tree.as_fd(), attributes, true).map(|()| tree)
}

fn attach(tree: &OwnedFd, point: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", point, "", flags)?)
}

/// An option with an empty value is a flag.
fn new_file_system(
    kind: &str,
    options: &[(&str, &str)],
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        match value {
            "" => mount::fsconfig_set_flag(&context, key),
            _ => mount::fsconfig_set_string(&context, key, value),
        }?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        attributes,
    )?)
}
