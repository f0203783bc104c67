//! Finds the FIFOs through which root controls the machine's services, such as `/run/initctl`.
//!
//! A read-only mount does not close a FIFO, so without Landlock each must be covered.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::{Effect, PathRules};

/// runit's and s6's lie deepest, as in `/run/runit/service/NAME/supervise/control`.
const MAX_DEPTH: usize = 5;
const MAX_FOLDERS: usize = 2000;
/// These hold other file systems, which may be large or silent.
const MOUNT_FOLDERS: [&str; 5] = [
    "/run/user",
    "/run/media",
    "/run/host",
    "/run/containerd",
    "/run/docker",
];

/// Other users cannot open these FIFOs anyway.
pub(crate) fn cover_for_root(rules: &mut PathRules) {
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let mut folders = vec![PathBuf::from("/run")];
    let mut next = 0;
    while next < folders.len().min(MAX_FOLDERS) {
        // The command could not list such a folder either.
        let entries = folders[next].read_dir().into_iter().flatten().flatten();
        next += 1;
        for entry in entries {
            let path = entry.path();
            match entry.file_type() {
                Ok(kind) if kind.is_fifo() => rules.add(path, Effect::Replace(Vec::new())),
                Ok(kind) if kind.is_dir() && is_searched(&path) => folders.push(path),
                _ => {}
            }
        }
    }
}

fn is_searched(folder: &Path) -> bool {
    let depth = folder.iter().skip(1).count();
    depth <= MAX_DEPTH && !MOUNT_FOLDERS.map(Path::new).contains(&folder)
}
