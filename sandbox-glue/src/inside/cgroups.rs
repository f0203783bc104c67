//! Keeps the machine's cgroups from a command that can make mounts.
//!
//! In a cgroup namespace of its own, the command could mount the cgroups that it is in. If the user
//! owns those, it could then kill, freeze or limit the other processes in them.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const HIERARCHIES: &str = "/sys/fs/cgroup";
/// A larger tree is not searched, and counts as the user's.
const MAX_FOLDERS: usize = 1000;

/// Call it in the sandbox's user namespace, whose limit also holds for those that the command makes.
pub(super) fn keep_out_of_reach() -> io::Result<()> {
    // Other sandboxes ask for a cgroup namespace, so it stays allowed where it gives nothing.
    if all_belong_to_others().is_ok_and(|all| all) {
        return Ok(());
    }
    std::fs::write("/proc/sys/user/max_cgroup_namespaces", "0")
}

/// Looks at this process's cgroups, and at those under them.
fn all_belong_to_others() -> io::Result<bool> {
    let user = rustix::process::geteuid().as_raw();
    let mut folders = Vec::new();
    for line in std::fs::read_to_string("/proc/self/cgroup")?.lines() {
        folders.push(folder_of(line).ok_or(io::ErrorKind::InvalidData)?);
    }
    for _ in 0..MAX_FOLDERS {
        let Some(folder) = folders.pop() else {
            return Ok(true);
        };
        if folder.join("cgroup.procs").metadata()?.uid() == user {
            return Ok(false);
        }
        for entry in folder.read_dir()? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(false)
}

/// A line is `NUMBER:CONTROLLERS:PATH`. Version 2 of cgroups names no controllers.
fn folder_of(line: &str) -> Option<PathBuf> {
    let (_, rest) = line.split_once(':')?;
    let (controllers, path) = rest.split_once(':')?;
    let hierarchies = Path::new(HIERARCHIES);
    let name = match controllers {
        "" if hierarchies.join("cgroup.procs").exists() => "",
        "" => "unified",
        _ => controllers.trim_start_matches("name="),
    };
    Some(hierarchies.join(name).join(path.trim_start_matches('/')))
}
