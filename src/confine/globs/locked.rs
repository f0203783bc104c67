//! Stops a run whose denials may have been blinded by an earlier one.
//!
//! Closing a folder that cannot be searched hides its files. But a denied path in it may be a
//! symlink, and the file that it leads to could then be read under its own name.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use outgate_sandbox::resolve;
use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::Covered;
use crate::settings::PathAction;

/// `writable` are the folders in which a command could have changed a mode.
pub(in crate::confine) fn reject_locked_folders(
    denials: &[Covered<'_>],
    writable: &[PathBuf],
) -> Result<()> {
    let hiding = || {
        let all = denials.iter();
        all.filter(|denial| denial.rule.action == PathAction::DenyRead)
    };
    // No command can reach a folder that is hidden, so the user has locked that one.
    let is_hidden = |folder: &Path| {
        let mut hidden = hiding().flat_map(|denial| &denial.paths);
        let is_reopened = |path: &Path| writable.iter().any(|root| root.starts_with(path));
        hidden.any(|path| folder.starts_with(path) && !is_reopened(path))
    };
    for denial in hiding() {
        for folder in locked_folders(denial, writable) {
            if !is_hidden(&folder) {
                bail!(
                    "{}: {folder:?} cannot be searched, so what a link in it leads to cannot be \
                     hidden; run `chmod u+rx` on it, or pass it to --deny-read",
                    denial.rule.describe()
                );
            }
        }
    }
    Ok(())
}

fn locked_folders(denial: &Covered<'_>, writable: &[PathBuf]) -> Vec<PathBuf> {
    let mut needs = Vec::new();
    for path in &denial.paths {
        let mut folder = resolve(path).path;
        folder.pop();
        needs.push((folder, Access::EXEC_OK));
    }
    for folder in &denial.unsearched {
        needs.push((resolve(folder).path, Access::READ_OK | Access::EXEC_OK));
    }
    let mut locked = Vec::new();
    for (folder, needed) in needs {
        if writable.iter().any(|root| folder.starts_with(root))
            && access(&folder, needed) == Err(Errno::ACCESS)
        {
            locked.extend(obstacle_of_the_users(&folder));
        }
    }
    locked
}

/// The folder that bars the way to `folder`, if the user can change its mode.
fn obstacle_of_the_users(folder: &Path) -> Option<PathBuf> {
    for step in folder.ancestors() {
        if let Ok(metadata) = step.symlink_metadata() {
            let is_the_users = metadata.uid() == rustix::process::getuid().as_raw();
            return (is_the_users && metadata.is_dir()).then(|| step.to_owned());
        }
    }
    None
}
