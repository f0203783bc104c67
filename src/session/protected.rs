//! What mounts cannot protect, and is therefore checked after the run.

use std::fs::{DirEntry, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use outgate_sandbox::{Restoration, RestorationOutcome, View, resolve};

use super::report::{Tampering, TamperingKind};
use crate::files::means_absent;

/// The protected paths in writable folders, as they were at the start.
pub(super) struct ProtectedPaths(Vec<ProtectedPath>);

struct ProtectedPath {
    path: PathBuf,
    before: Option<Incarnation>,
    if_it_appears: Response,
}

#[derive(Clone, Copy)]
enum Response {
    Report,
    /// It is too dangerous to leave in place.
    MoveAside,
    /// The same, but Claude Code's own sandbox leaves empty folders there, which do no harm.
    MoveAsideUnlessEmpty,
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
            // A path that cannot be looked at lies in another user's folder, or the plan had failed.
            if Some(path.as_path()) != log
                && let Ok(before) = Incarnation::at(path)
            {
                let mut if_it_appears = Response::Report;
                if quarantined.contains(path) {
                    if_it_appears = Response::MoveAside;
                }
                noted.push(ProtectedPath {
                    path: path.clone(),
                    before,
                    if_it_appears,
                });
            }
        }
        Self(noted)
    }

    pub(super) fn with_agents_settings(mut self, paths: &[PathBuf]) -> Self {
        for protected in &mut self.0 {
            if paths.contains(&protected.path) {
                protected.if_it_appears = Response::MoveAsideUnlessEmpty;
            }
        }
        self
    }

    /// Leaves those that exist to a sandbox which puts them back itself.
    pub(super) fn only_absent(mut self) -> Self {
        self.0.retain(|protected| protected.before.is_none());
        self
    }

    /// Finds those that have appeared or were replaced, and moves the dangerous ones aside.
    pub(super) fn check(self) -> Vec<Tampering> {
        let mut found = Vec::new();
        for protected in self.0 {
            if let Some(kind) = protected.check() {
                found.push(Tampering {
                    path: protected.path,
                    kind,
                });
            }
        }
        found
    }
}

pub(super) fn tampering_from(restoration: &Restoration) -> Tampering {
    let kind = match restoration.outcome.clone() {
        RestorationOutcome::PutBack(kept_as) => TamperingKind::PutBack(kept_as),
        RestorationOutcome::Failed(cause) => TamperingKind::NotPutBack(cause),
    };
    Tampering {
        path: restoration.path.clone(),
        kind,
    }
}

impl ProtectedPath {
    fn check(&self) -> Option<TamperingKind> {
        let now = despite_modes(&self.path, || Incarnation::at(&self.path));
        match (self.before, now) {
            (None, Ok(Some(_))) => match self.if_it_appears {
                Response::Report => Some(TamperingKind::Appeared),
                Response::MoveAsideUnlessEmpty if holds_only_empty_folders(&self.path) => None,
                Response::MoveAside | Response::MoveAsideUnlessEmpty => {
                    Some(move_aside(&self.path))
                }
            },
            (Some(before), Ok(Some(now))) if before != now => Some(TamperingKind::Replaced),
            (_, Ok(_)) => None,
            (_, Err(error)) => Some(TamperingKind::Unchecked(error.to_string())),
        }
    }
}

/// What cannot be listed may hold anything.
fn holds_only_empty_folders(path: &Path) -> bool {
    let all_entries = |folder: &Path, fit: &dyn Fn(&Path) -> bool| {
        let is_folder = folder.symlink_metadata().is_ok_and(|found| found.is_dir());
        let fits = |entry: io::Result<DirEntry>| entry.is_ok_and(|entry| fit(&entry.path()));
        is_folder && folder.read_dir().is_ok_and(|mut entries| entries.all(fits))
    };
    all_entries(path, &|folder| all_entries(folder, &|_| false))
}

fn move_aside(path: &Path) -> TamperingKind {
    let mut harmless_name = path.with_added_extension("blocked");
    // The command may have taken that name too, but it cannot have foreseen the time.
    if harmless_name.symlink_metadata().is_ok() {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        harmless_name.add_extension(now.as_nanos().to_string());
    }
    match despite_modes(path, || std::fs::rename(path, &harmless_name)) {
        Ok(()) => TamperingKind::MovedAside(harmless_name),
        Err(_) => TamperingKind::Appeared,
    }
}

/// Makes an attempt on `path`. The command may have taken the user's rights to the folders above it
/// away, so after a refusal they are given back and the attempt is repeated.
fn despite_modes<T>(path: &Path, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    const OWNERS_RIGHTS: u32 = 0o700;
    match attempt() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        outcome => return outcome,
    }
    let mut folders: Vec<_> = path.ancestors().skip(1).collect();
    folders.reverse();
    for folder in folders {
        let metadata = folder.symlink_metadata()?;
        // A link that the command put on the way could lead anywhere.
        if !metadata.is_dir() {
            break;
        }
        let is_the_users = metadata.uid() == rustix::process::geteuid().as_raw();
        let blocks_the_way = metadata.mode() & 0o100 == 0 || Some(folder) == path.parent();
        if is_the_users && blocks_the_way {
            std::fs::set_permissions(
                folder,
                Permissions::from_mode(metadata.mode() | OWNERS_RIGHTS),
            )?;
        }
    }
    attempt()
}

impl Incarnation {
    fn at(path: &Path) -> io::Result<Option<Self>> {
        match path.symlink_metadata() {
            Ok(metadata) => Ok(Some(Self {
                inode: metadata.ino(),
                born: metadata.created().ok(),
            })),
            Err(error) if means_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Whether the command could put another file at `path`, if no mount protected it.
pub(super) fn is_in_writable_folder(view: &View, path: &Path) -> bool {
    let resolved = resolve(path);
    let steps = resolved.links.iter().chain([&resolved.path]);
    let mut folders = steps.flat_map(|step| step.ancestors().skip(1));
    folders.any(|folder| view.is_writable(folder))
}
