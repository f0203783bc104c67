//! Keeps the machine's cgroups from a command that can make mounts.
//!
//! In a cgroup namespace of its own, the command could mount the cgroups that it is in. If the user
//! can write those, it could then kill, freeze or limit the other processes in them.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const HIERARCHIES: &str = "/sys/fs/cgroup";
/// A larger tree is not searched, and counts as the user's.
const MAX_FOLDERS: usize = 1000;
const WRITABLE_BY_OTHERS: u32 = 0o022;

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
    are_closed_to(user, folders)
}

/// Whether `user` can change none of the cgroups at and under these `folders`.
fn are_closed_to(user: u32, mut folders: Vec<PathBuf>) -> io::Result<bool> {
    for _ in 0..MAX_FOLDERS {
        let Some(folder) = folders.pop() else {
            return Ok(true);
        };
        for path in [&folder, &folder.join("cgroup.procs")] {
            let metadata = path.metadata()?;
            // The user's other groups have no number in this namespace, so any group counts.
            if metadata.uid() == user || metadata.mode() & WRITABLE_BY_OTHERS != 0 {
                return Ok(false);
            }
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

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// Whether a cgroup with one child is closed to `user`, once `path` in it has `mode`.
    fn is_closed(user: u32, path: &str, mode: u32) -> bool {
        let top = tempfile::tempdir().unwrap();
        let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
        for folder in [top.path(), &top.path().join("child")] {
            fs::create_dir_all(folder).unwrap();
            set_mode(folder, 0o755).unwrap();
            fs::write(folder.join("cgroup.procs"), "").unwrap();
            set_mode(&folder.join("cgroup.procs"), 0o644).unwrap();
        }
        set_mode(&top.path().join(path), mode).unwrap();
        are_closed_to(user, vec![top.path().to_owned()]).unwrap()
    }

    #[test]
    fn a_cgroup_is_open_to_its_owner_and_closed_to_others() {
        let owner = rustix::process::geteuid().as_raw();
        assert!(!is_closed(owner, "cgroup.procs", 0o644));
        assert!(is_closed(owner + 1, "cgroup.procs", 0o644));
    }

    #[test]
    fn a_cgroup_that_a_group_can_write_is_open_at_any_depth() {
        let other = rustix::process::geteuid().as_raw() + 1;
        assert!(!is_closed(other, "child/cgroup.procs", 0o664));
        assert!(!is_closed(other, "child", 0o775));
    }
}
