//! Refuses the symlinks that the repository, or an earlier run, could have planted.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use outgate_sandbox::resolve;

use super::user_rules::writable_roots;
use super::{files, git};
use crate::context::Context;
use crate::settings::Settings;

/// Resolves a path that is about to be opened up or written to. A link in one of the `suspect`
/// folders is refused.
pub(crate) fn reject_symlinks(path: &Path, suspect: &[PathBuf]) -> Result<PathBuf> {
    let resolved = resolve(path);
    for link in &resolved.links {
        if !is_the_kernels(link) && suspect.iter().any(|root| link.starts_with(root)) {
            bail!(
                "{link:?} is a symlink that a command could have planted; if you mean {:?}, name that",
                resolved.path
            );
        }
    }
    Ok(resolved.path)
}

/// Whether `path` lies where no command can create anything.
pub(crate) fn is_the_kernels(path: &Path) -> bool {
    path.starts_with("/proc") || (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
}

/// The writable folders, and those that would be if no other project had been named.
pub(crate) fn suspect_folders(settings: &Settings, context: &Context) -> Result<Vec<PathBuf>> {
    let mut folders = writable_roots(settings, context)?;
    if settings.project.is_some() {
        folders.extend(likely_projects(context)?);
        folders.extend(settings.trusted_root.clone());
    }
    Ok(folders)
}

/// The current folder and its repository, which earlier runs are likely to have had as their project.
pub(crate) fn likely_projects(context: &Context) -> Result<Vec<PathBuf>> {
    let here = context.directory()?;
    let mut folders = vec![here.to_owned()];
    folders.extend(git::work_tree(here, context).map(Path::to_owned));
    // The links in a home are the user's own, and so is one that leads to it.
    folders.retain(|folder| !files::holds_the_home(folder, context));
    Ok(folders)
}
