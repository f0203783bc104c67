//! Lowers a view for the `landlock` level, which has no mounts.
//!
//! Landlock can confine writes to some folders, and hide what lies outside them. It can make no
//! exception inside a writable folder. So a protected path there is saved and put back, and a secret
//! there stops the run.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::content::has_content;
use super::grants::Grants;
use crate::view::{Fixture, Found, Location, Shown};
use crate::{Access, Error, PathRules, Rank, Sharing, Stage, View, resolve, wire};

/// POSIX semaphores live here, and no variable moves them. Python's `multiprocessing` needs them.
const SHARED_MEMORY: &str = "/dev/shm";

/// The protected paths in writable folders.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PathsToSave {
    /// None of these lies under another, unless an open path comes between them.
    #[serde(with = "wire::Paths")]
    pub(crate) protected: Vec<PathBuf>,
    /// Paths under those that the command may change after all.
    #[serde(with = "wire::Paths")]
    pub(crate) open: Vec<PathBuf>,
}

/// Lets the command write the machine's `/dev/shm`. By default a view has a private folder there,
/// which this level could only close.
pub(crate) fn share_memory(paths: &mut PathRules) {
    paths.access(SHARED_MEMORY, Access::Write, Rank::Default);
}

pub(super) fn lower(view: &View) -> Result<(Grants, PathsToSave), Error> {
    if view.root_is_writable() {
        let cause = "without mounts, no secret could then be hidden; \
                     run in a project's folder, and name other folders with --write";
        return Err(Error::new(Stage::Files, "make / writable", cause));
    }
    let mut grants = Grants::starting_from(view);
    let mut to_save = PathsToSave::default();
    for (path, location) in view.differences() {
        if let Shown::StandIn(folder) = &location.shown {
            grants.writable.push(folder.clone());
        }
        match writable_folder_above(&grants, &path) {
            Some(folder) => to_save.add(&path, location, folder)?,
            None => grant(&mut grants, &path, location),
        }
    }
    to_save.add_links(view, &view.root, Path::new("/"));
    to_save.add_absent(view, &grants);
    Ok((grants, to_save))
}

fn writable_folder_above<'a>(grants: &'a Grants, path: &Path) -> Option<&'a Path> {
    let mut folders = grants.writable.iter().map(PathBuf::as_path);
    folders.find(|folder| path.starts_with(folder))
}

/// The case of a path outside the writable folders.
fn grant(grants: &mut Grants, path: &Path, location: &Location) {
    match &location.shown {
        Shown::Machine { writable: true } => grants.writable.push(path.to_owned()),
        Shown::Machine { writable: false } | Shown::Cache { warm: true }
            if grants.secrets.closes(path) =>
        {
            grants.reopened.push(path.to_owned());
        }
        // Some programs find their settings by a way that no variable changes.
        Shown::Redacted(content) if has_content(path, content) => {}
        Shown::Hidden | Shown::Redacted(_) | Shown::Private(_) => grants.secrets.close(path),
        Shown::Fixture(Fixture::Folder) => grants.secrets.close(path),
        Shown::Fixture(Fixture::Device(device)) => grants.devices.push(device.clone()),
        // The folder holds the user's other terminals. The supervisor opens the command's own.
        Shown::Fixture(Fixture::Terminals) => {
            grants.devices.push(resolve(Path::new("/dev/ptmx")).path);
        }
        _ => {}
    }
}

impl PathsToSave {
    /// The case of a path in the writable `folder`.
    fn add(&mut self, path: &Path, location: &Location, folder: &Path) -> Result<(), Error> {
        match &location.shown {
            Shown::Machine { writable: true } => self.open.push(path.to_owned()),
            Shown::Machine { writable: false } | Shown::StandIn(_) => self.protect(path),
            Shown::Redacted(content) if has_content(path, content) => self.protect(path),
            Shown::Hidden if location.found == Found::Nothing => {}
            Shown::Hidden | Shown::Redacted(_) | Shown::Private(Sharing::Owner) => {
                let cause = format!(
                    "the command can write {folder:?}, and without mounts nothing in such a \
                     folder can be hidden; move it out, or run in a narrower folder"
                );
                return Err(Error::new(
                    Stage::Files,
                    format_args!("hide {path:?}"),
                    cause,
                ));
            }
            _ => {}
        }
        Ok(())
    }

    /// Whoever replaces a link on the way to a protected path decides what is found there.
    fn add_links(&mut self, view: &View, folder: &Location, path: &Path) {
        for (name, child) in folder.children.iter().filter(|(_, child)| child.pinned) {
            let child_path = path.join(name);
            if child.found == Found::Symlink && view.is_writable(path) {
                self.protect(&child_path);
            }
            self.add_links(view, child, &child_path);
        }
    }

    /// Protects the paths that do not exist yet, apart from those directly in a writable folder.
    ///
    /// Every level lets the command create such a one, as `git init` does, and the caller reports it.
    fn add_absent(&mut self, view: &View, grants: &Grants) {
        for path in view.exposed() {
            let is_at_the_top = path.parent() == writable_folder_above(grants, path);
            if !is_at_the_top {
                self.protect(path);
            }
        }
    }

    /// Keeps each of the `paths` as it is, even if it is absent and at the top.
    pub(crate) fn keep_absent(&mut self, view: &View, paths: &[PathBuf]) {
        for path in paths {
            if view.exposed().contains(path) {
                self.protect(path);
            }
        }
    }

    /// Adds `path`, unless a protected folder above it already covers it.
    fn protect(&mut self, path: &Path) {
        for step in path.ancestors() {
            if self.protected.iter().any(|protected| protected == step) {
                return;
            }
            if self.open.iter().any(|open| open == step) {
                break;
            }
        }
        self.protected.push(path.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lower::fixture::Folder;
    use crate::{Access, Effect, Rank};

    const HIDE: Effect = Effect::Access(Access::DenyRead, Rank::User);
    const PROTECT: Effect = Effect::Access(Access::DenyWrite, Rank::User);
    const WRITE: Effect = Effect::Access(Access::Write, Rank::User);

    /// The paths that are saved, relative to the fixture's folder.
    fn saved(rules: &[(&str, Effect)]) -> Vec<String> {
        let folder = Folder::new();
        let (_, to_save) = lower(&folder.view(rules)).unwrap();
        let relative = |path: &PathBuf| {
            let path = path.strip_prefix(&folder.root).unwrap();
            path.display().to_string()
        };
        to_save.protected.iter().map(relative).collect()
    }

    #[test]
    fn a_protected_path_is_saved_only_in_a_writable_folder() {
        assert_eq!(saved(&[("a", WRITE), ("a/b", PROTECT)]), ["a/b"]);
        assert!(saved(&[("a/b", PROTECT)]).is_empty());
    }

    #[test]
    fn a_link_to_a_protected_path_is_saved_too() {
        let found = saved(&[("a", WRITE), ("a/link", PROTECT)]);
        assert_eq!(found, ["a/b/c", "a/link"]);
    }

    #[test]
    fn an_absent_path_is_kept_absent_unless_it_is_at_the_top() {
        let found = saved(&[("a", WRITE), ("a/new", PROTECT), ("a/b/new", PROTECT)]);
        assert_eq!(found, ["a/b/new"]);
    }

    #[test]
    fn a_secret_inside_a_writable_folder_is_refused() {
        let folder = Folder::new();
        let error = lower(&folder.view(&[("a", WRITE), ("a/b", HIDE)])).unwrap_err();
        assert!(error.to_string().starts_with("cannot hide"), "{error}");
    }
}
