//! Resolves paths as the kernel would, and remembers the symlinks on the way.

use std::path::{Component, Path, PathBuf};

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
    let mut resolved = Resolved { path: PathBuf::from("/"), links: Vec::new() };
    follow(path, &mut resolved);
    resolved
}

fn follow(path: &Path, so_far: &mut Resolved) {
    for component in path.components() {
        match component {
            Component::RootDir => so_far.path = PathBuf::from("/"),
            Component::ParentDir => drop(so_far.path.pop()),
            Component::CurDir | Component::Prefix(_) => {}
            Component::Normal(name) => {
                so_far.path.push(name);
                if let Some(target) = so_far.path.read_link().ok().filter(|_| so_far.links.len() < MAX_LINKS) {
                    so_far.links.push(so_far.path.clone());
                    so_far.path.pop();
                    follow(&target, so_far);
                }
            }
        }
    }
}
