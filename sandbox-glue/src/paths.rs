//! Resolves paths as the kernel would, and remembers the symlinks on the way.

use std::ffi::OsString;
use std::fs::FileType;
use std::path::{Component, Path, PathBuf};

use foldhash::HashMap;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// A path with no symlink in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    /// Where the path leads. Its last parts need not exist.
    pub path: PathBuf,
    /// The symlinks that were followed. Whoever can replace one decides where the path leads.
    pub links: Vec<PathBuf>,
}

/// Resolves an absolute `path`. In a loop of symlinks it stops at one of them.
pub fn resolve(path: &Path) -> Resolved {
    Survey::default().resolve(path)
}

/// Remembers what is at each path, so that each is looked at only once.
///
/// A sandbox's rules name hundreds of paths, and most of them share their folders or do not exist.
#[derive(Debug, Default)]
pub(crate) struct Survey(HashMap<OsString, Option<FileType>>);

impl Survey {
    pub(crate) fn resolve(&mut self, path: &Path) -> Resolved {
        let mut resolved = Resolved {
            path: PathBuf::from("/"),
            links: Vec::new(),
        };
        self.follow(path, &mut resolved);
        resolved
    }

    /// What is at `path`, whose folders hold no symlink.
    pub(crate) fn kind(&mut self, path: &Path) -> Option<FileType> {
        if let Some(&kind) = self.0.get(path.as_os_str()) {
            return kind;
        }
        let folder_exists = path
            .parent()
            .is_none_or(|parent| self.kind(parent).is_some());
        let mut kind = None;
        if folder_exists && let Ok(metadata) = path.symlink_metadata() {
            kind = Some(metadata.file_type());
        }
        self.0.insert(path.into(), kind);
        kind
    }

    fn follow(&mut self, path: &Path, so_far: &mut Resolved) {
        for component in path.components() {
            match component {
                Component::RootDir => so_far.path = PathBuf::from("/"),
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
        let is_link = self
            .kind(&so_far.path)
            .is_some_and(|kind| kind.is_symlink());
        if !is_link || so_far.links.len() >= MAX_LINKS {
            return;
        }
        if let Ok(target) = so_far.path.read_link() {
            so_far.links.push(so_far.path.clone());
            so_far.path.pop();
            self.follow(&target, so_far);
        }
    }
}
