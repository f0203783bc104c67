//! Lowers a view for a sandbox inside another, whose Landlock forbids mounts.
//!
//! Landlock alone can confine writes to some folders, and hide what lies outside them. It cannot
//! make an exception inside a writable folder. Each such exception must therefore hold already,
//! because the enclosing sandbox made it.

use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags};

use super::content::has_content;
use super::grants::Grants;
use crate::view::{Found, Location, Shown};
use crate::{Error, Stage, View};

pub(super) fn lower(view: &View) -> Result<Grants, Error> {
    let mut grants = Grants::starting_from(view);
    for (path, location) in view.differences() {
        add(&mut grants, &path, location)?;
    }
    Ok(grants)
}

fn add(grants: &mut Grants, path: &Path, location: &Location) -> Result<(), Error> {
    let is_in_writable_folder = grants.writable_root
        || grants
            .writable
            .iter()
            .any(|folder| path.starts_with(folder));
    match &location.shown {
        Shown::Hidden if location.found == Found::Nothing => grants.secrets.close(path),
        Shown::Hidden | Shown::Redacted(_) if is_already_masked(path, location) => {
            grants.secrets.mask(path);
        }
        Shown::Hidden | Shown::Redacted(_) if is_in_writable_folder => {
            return Err(cannot("hide", path));
        }
        Shown::Hidden | Shown::Redacted(_) => grants.secrets.close(path),
        Shown::Machine { writable: false } => {
            if is_in_writable_folder && !is_read_only(path) {
                return Err(cannot("protect", path));
            }
            if grants.secrets.closes(path) {
                grants.reopened.push(path.to_owned());
            }
        }
        // A cache is writable only if the enclosing sandbox has put a layer on it.
        Shown::Cache { .. } if !is_mount_point(path) => {}
        _ => grants.allow_what_is_shown(path, location),
    }
    Ok(())
}

fn cannot(promise: &str, path: &Path) -> Error {
    let cause = "a nested sandbox cannot mount, so give the enclosing one this rule";
    Error::new(Stage::Files, format_args!("{promise} {path:?}"), cause)
}

/// Whether the enclosing sandbox shows, at a secret's path, just what this one would.
fn is_already_masked(path: &Path, location: &Location) -> bool {
    let shows_the_same = match &location.shown {
        Shown::Redacted(content) => has_content(path, content),
        _ if location.found == Found::Folder => path
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none()),
        _ => has_content(path, b""),
    };
    shows_the_same && is_read_only(path)
}

fn is_read_only(path: &Path) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|stat| stat.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn is_mount_point(path: &Path) -> bool {
    rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::empty())
        .is_ok_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lower::fixture::Folder;
    use crate::{Access, Effect, Rank};

    const HIDE: Effect = Effect::Access(Access::DenyRead, Rank::User);
    const WRITE: Effect = Effect::Access(Access::Write, Rank::User);

    #[test]
    fn a_secret_outside_the_writable_folders_is_closed() {
        let folder = Folder::new();
        let grants = lower(&folder.view(&[("a/b", HIDE)])).unwrap();
        assert!(grants.secrets.closes(&folder.root.join("a/b")));
        assert!(!grants.secrets.closes(&folder.root.join("a")));
    }

    #[test]
    fn a_secret_inside_a_writable_folder_is_refused() {
        let folder = Folder::new();
        let error = lower(&folder.view(&[("a", WRITE), ("a/b", HIDE)])).unwrap_err();
        assert!(error.to_string().starts_with("cannot hide"), "{error}");
    }
}
