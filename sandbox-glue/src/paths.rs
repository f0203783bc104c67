//! Resolves paths as the kernel would, and remembers the symlinks on the way.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use foldhash::HashMap;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};
use rustix::io::Errno;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// The kernel takes only paths that are shorter than this.
pub(crate) const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;

/// A path with no symlink in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    /// Where the path leads. Its last parts need not exist.
    pub path: PathBuf,
    /// The symlinks that were followed. Whoever can replace one decides where the path leads.
    pub links: Vec<PathBuf>,
}

/// Resolves an absolute `path`.
///
/// In a loop of symlinks it stops at one of them. Past a step that cannot be looked at, it takes the
/// rest of the path as it is written.
pub fn resolve(path: &Path) -> Resolved {
    Survey::default().resolve(path)
}

/// Remembers what is at each path, so that each is looked at only once.
///
/// A sandbox's rules name hundreds of paths, and most of them share their folders or do not exist.
#[derive(Debug, Default)]
pub struct Survey(HashMap<OsString, Sighting>);

/// What a look at a path showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sighting {
    Absent,
    Present(FileType),
    /// Something may or may not be there.
    Unknown(Errno),
}

impl Survey {
    /// Like [`resolve`], but each step is taken as it was when this survey first looked at it.
    pub fn resolve(&mut self, path: &Path) -> Resolved {
        let mut resolved = Resolved {
            path: PathBuf::with_capacity(path.as_os_str().len()),
            links: Vec::new(),
        };
        resolved.path.push("/");
        self.follow(path, &mut resolved);
        resolved
    }

    /// Looks at `path`, whose folders hold no symlink.
    pub(crate) fn look(&mut self, path: &Path) -> Sighting {
        // A chain of links can lead 80,000 folders deep, and to remember each would take gigabytes.
        if is_too_long(path) {
            return Sighting::Unknown(Errno::NAMETOOLONG);
        }
        if let Some(&sighting) = self.0.get(path.as_os_str()) {
            return sighting;
        }
        let sighting = match path.parent().map(|parent| self.look(parent)) {
            None | Some(Sighting::Present(FileType::Directory)) => look_now(path),
            Some(Sighting::Absent | Sighting::Present(_)) => Sighting::Absent,
            Some(unknown) => unknown,
        };
        self.0.insert(path.into(), sighting);
        sighting
    }

    /// The deepest folder on the way to `path` that could be looked at.
    pub(crate) fn last_known_folder<'a>(&mut self, path: &'a Path) -> &'a Path {
        let mut steps = path.ancestors();
        let known = steps.find(|step| matches!(self.look(step), Sighting::Present(_)));
        known.unwrap_or(Path::new("/"))
    }

    fn follow(&mut self, path: &Path, so_far: &mut Resolved) {
        for component in path.components() {
            match component {
                // An absolute path replaces the one so far.
                Component::RootDir => so_far.path.push("/"),
                Component::ParentDir => {
                    so_far.path.pop();
                }
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    so_far.path.push(name);
                    self.follow_if_link(so_far);
                }
            }
        }
    }

    fn follow_if_link(&mut self, so_far: &mut Resolved) {
        let is_link = self.look(&so_far.path) == Sighting::Present(FileType::Symlink);
        if !is_link || so_far.links.len() >= MAX_LINKS {
            return;
        }
        match rustix::fs::readlink(&so_far.path, Vec::new()) {
            Ok(target) => {
                so_far.links.push(so_far.path.clone());
                so_far.path.pop();
                self.follow(Path::new(OsStr::from_bytes(target.as_bytes())), so_far);
            }
            Err(errno) => {
                let path = so_far.path.clone().into();
                self.0.insert(path, Sighting::Unknown(errno));
            }
        }
    }
}

/// `folder.join(name)`, with one allocation instead of two. Each start walks hundreds of rules.
pub(crate) fn entry_in(folder: &Path, name: &OsStr) -> PathBuf {
    let mut path = PathBuf::with_capacity(folder.as_os_str().len() + 1 + name.len());
    path.push(folder);
    path.push(name);
    path
}

pub(crate) fn is_too_long(path: &Path) -> bool {
    path.as_os_str().len() >= MAX_PATH_BYTES
}

fn look_now(path: &Path) -> Sighting {
    // A file's type never changes, so a network or FUSE server need not be asked. It might not answer.
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
    match rustix::fs::statx(CWD, path, flags, StatxFlags::TYPE) {
        Ok(stat) => Sighting::Present(FileType::from_raw_mode(stat.stx_mode.into())),
        Err(Errno::NOENT | Errno::NOTDIR) => Sighting::Absent,
        Err(errno) => Sighting::Unknown(errno),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_survey_remembers_no_path_that_is_too_long() {
        let folder = tempfile::tempdir().unwrap();
        let steps = "/a".repeat(1500);
        symlink(format!("second{steps}"), folder.path().join("first")).unwrap();
        symlink(format!("absent{steps}"), folder.path().join("second")).unwrap();
        let mut survey = Survey::default();
        let resolved = survey.resolve(&folder.path().join("first"));
        assert!(is_too_long(&resolved.path));
        assert!(!survey.0.keys().any(|path| is_too_long(path.as_ref())));
    }
}
