//! What mounts cannot protect, and is therefore checked after the run.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use outgate_sandbox::{View, resolve};

use super::report::{Tampering, TamperingKind};

/// The protected paths in writable folders, as they were at the start.
pub(super) struct ProtectedPaths(Vec<ProtectedPath>);

struct ProtectedPath {
    path: PathBuf,
    before: Option<Incarnation>,
    /// It is too dangerous to leave in place if it appears.
    is_quarantined: bool,
}

/// Tells a file from an earlier one at the same path. An inode's number is reused at once, but its
/// birth time is not.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Incarnation {
    inode: u64,
    born: Option<SystemTime>,
}

impl ProtectedPaths {
    /// The `log` is left out, because rotating it replaces it.
    pub(super) fn note(view: &View, quarantined: &[PathBuf], log: Option<&Path>) -> Self {
        let mut noted = Vec::new();
        for path in view.exposed() {
            if Some(path.as_path()) != log {
                noted.push(ProtectedPath {
                    path: path.clone(),
                    before: Incarnation::at(path),
                    is_quarantined: quarantined.contains(path),
                });
            }
        }
        Self(noted)
    }

    /// Finds those that have appeared or were replaced, and moves the dangerous ones aside.
    pub(super) fn check(self) -> Vec<Tampering> {
        let mut found = Vec::new();
        for protected in self.0 {
            let kind = match (protected.before, Incarnation::at(&protected.path)) {
                (None, Some(_)) if protected.is_quarantined => move_aside(&protected.path),
                (None, Some(_)) => TamperingKind::Appeared,
                (Some(before), Some(now)) if before != now => TamperingKind::Replaced,
                _ => continue,
            };
            found.push(Tampering {
                path: protected.path,
                kind,
            });
        }
        found
    }
}

fn move_aside(path: &Path) -> TamperingKind {
    let harmless_name = path.with_added_extension("blocked");
    match std::fs::rename(path, &harmless_name) {
        Ok(()) => TamperingKind::MovedAside(harmless_name),
        Err(_) => TamperingKind::Appeared,
    }
}

impl Incarnation {
    fn at(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            born: metadata.created().ok(),
        })
    }
}

/// Whether the command could put another file at `path`, if no mount protected it.
pub(super) fn is_in_writable_folder(view: &View, path: &Path) -> bool {
    let resolved = resolve(path);
    let steps = resolved.links.iter().chain([&resolved.path]);
    let mut folders = steps.flat_map(|step| step.ancestors().skip(1));
    folders.any(|folder| view.is_writable(folder))
}
