//! The kernel's mount calls, on descriptors.
//!
//! Every path is opened without following symlinks. So a link that was planted after the plan was
//! made cannot redirect a mount.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags,
};

use crate::sys::{self, Reach};

pub(super) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
/// Set-user-id programs and device nodes have no effect.
pub(super) const INERT: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

pub(super) enum MountOption<'a> {
    Flag(&'a str),
    Value(&'a str, &'a str),
}

pub(super) fn open(path: &Path) -> io::Result<OwnedFd> {
    open_in(CWD, path)
}

/// If a mount has covered `folder` since it was opened, this still finds what lies beneath.
pub(super) fn open_in(folder: impl AsFd, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    Ok(fs::openat2(
        folder,
        path.as_ref(),
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}

/// A detached copy of what is mounted at and under `opened`.
pub(super) fn copy_tree(opened: &OwnedFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_NO_AUTOMOUNT;
    Ok(mount::open_tree(opened, "", flags)?)
}

/// The same, with `attributes` added to each mount of the copy.
pub(super) fn copy_restricted(opened: &OwnedFd, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let tree = copy_tree(opened)?;
    sys::restrict_mount(tree.as_fd(), attributes, Reach::WholeTree)?;
    Ok(tree)
}

pub(super) fn attach(tree: &OwnedFd, point: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", point, "", flags)?)
}

pub(super) fn new_file_system(
    kind: &str,
    options: &[MountOption<'_>],
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let unfinished = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for option in options {
        match *option {
            MountOption::Flag(name) => mount::fsconfig_set_flag(&unfinished, name)?,
            MountOption::Value(name, value) => {
                mount::fsconfig_set_string(&unfinished, name, value)?;
            }
        }
    }
    mount::fsconfig_create(&unfinished)?;
    Ok(mount::fsmount(
        &unfinished,
        FsMountFlags::FSMOUNT_CLOEXEC,
        attributes,
    )?)
}
