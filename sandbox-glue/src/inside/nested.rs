//! A sandbox inside another, whose Landlock forbids mounts.
//!
//! Landlock alone can confine writes to some folders and hide what lies outside them. It cannot make
//! an exception inside a writable folder, so each such exception must already hold.

use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags};

use crate::plan::{Mount, Source, View};
use crate::{Error, Stage};

pub(super) fn check(view: &View) -> Result<(), Error> {
    let writable: Vec<_> = view
        .mounts
        .iter()
        .filter(|mount| is_writable(mount))
        .map(|mount| &mount.path)
        .collect();
    let exposed = |mount: &&Mount| {
        view.writable_root || writable.iter().any(|folder| mount.path.starts_with(folder))
    };
    for mount in view.mounts.iter().filter(exposed) {
        let (holds, promise) = match mount.source {
            Source::Real { writable: false } => (is_read_only(&mount.path), "protect"),
            Source::Folder { secret: true } | Source::File { secret: true, .. } => {
                (is_already_masked(mount), "hide")
            }
            _ => continue,
        };
        if !holds {
            let cause = "a nested sandbox cannot mount, so give the enclosing one this rule";
            return Err(Error::new(
                Stage::Files,
                format_args!("{promise} {:?}", mount.path),
                cause,
            ));
        }
    }
    Ok(())
}

/// A cache is writable only if the enclosing sandbox has put a layer on it.
pub(super) fn is_writable(mount: &Mount) -> bool {
    match mount.source {
        Source::Real { writable } => writable,
        Source::Private => true,
        Source::Layer { .. } => {
            rustix::fs::statx(CWD, &mount.path, AtFlags::empty(), StatxFlags::empty())
                .is_ok_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        }
        _ => false,
    }
}

pub(super) fn is_already_masked(mount: &Mount) -> bool {
    let shows_the_same = match &mount.source {
        Source::File { content, .. } => {
            std::fs::read(&mount.path).is_ok_and(|found| found == *content)
        }
        _ => mount
            .path
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none()),
    };
    shows_the_same && is_read_only(&mount.path)
}

fn is_read_only(path: &Path) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|stat| stat.f_flag.contains(StatVfsMountFlags::RDONLY))
}
