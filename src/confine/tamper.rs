//! What mounts cannot protect, and is therefore checked after the run.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use outgate_sandbox::View;

use crate::report::say;

/// The protected paths in writable folders, as they were at the start.
pub(crate) struct Seals(Vec<(PathBuf, Option<Identity>)>);

/// An inode's number is reused at once, and its birth time is not.
type Identity = (u64, Option<SystemTime>);

fn identity(path: &Path) -> Option<Identity> {
    path.symlink_metadata()
        .ok()
        .map(|metadata| (metadata.ino(), metadata.created().ok()))
}

impl Seals {
    pub(crate) fn new(view: &View) -> Self {
        Self(
            view.exposed()
                .iter()
                .map(|path| (path.clone(), identity(path)))
                .collect(),
        )
    }

    /// Says which have appeared, and which were replaced from outside, which detaches a mount.
    pub(crate) fn report(&self, expected: Option<&Path>) {
        for (path, before) in self.0.iter().filter(|(path, _)| Some(&**path) != expected) {
            let what = match (before, identity(path)) {
                // It makes git take all its settings and hooks from another folder, and git itself never adds one.
                (None, Some(_))
                    if path.ends_with("commondir")
                        && std::fs::rename(path, path.with_extension("blocked")).is_ok() =>
                {
                    "appeared during the run, and is now named commondir.blocked"
                }
                (None, Some(_)) => "appeared during the run; look at it before other tools use it",
                (Some(before), Some(now)) if *before != now => {
                    "was replaced during the run, and was open to the command from then on"
                }
                _ => continue,
            };
            say(format_args!("the protected path {path:?} {what}"));
        }
    }
}
