//! The back ends. Each lowers the same [`View`] to what one mechanism of the kernel enforces.
//!
//! Lowering happens in the launcher, and its results are plain data. The sandbox's init applies them.

mod content;
pub(crate) mod fifos;
pub(crate) mod grants;
pub(crate) mod landlock_alone;
mod listing;
pub(crate) mod mirror;
pub(crate) mod mounts;
mod nested;
pub(crate) mod secrets;

use serde::{Deserialize, Serialize};

use self::grants::Grants;
use self::landlock_alone::PathsToSave;
use self::mounts::{Backing, Mounts};
use crate::kernel::SocketGuard;
use crate::{Error, Kernel, Level, Stage, View};

/// How a view is enforced.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Enforcement {
    /// There are none at the `landlock` level, or where an enclosing sandbox forbids them.
    pub(crate) mounts: Option<Mounts>,
    /// There are none at the `namespaces` level.
    pub(crate) grants: Option<Grants>,
    /// There are none where mounts protect them.
    pub(crate) to_save: PathsToSave,
}

/// Fails if `kernel` cannot enforce all of `view` at `level`.
pub(crate) fn lower(view: &View, kernel: Kernel, level: Level) -> Result<Enforcement, Error> {
    let mut enforcement = Enforcement::default();
    match level {
        Level::Full if kernel.forbids_mounts() => enforcement.grants = Some(nested::lower(view)?),
        Level::Full => {
            enforcement.mounts = Some(mounts::lower(view, Backing::Landlock)?);
            enforcement.grants = Some(grants::behind_mounts(view));
        }
        Level::Namespaces => enforcement.mounts = Some(mounts::lower(view, Backing::Nothing)?),
        Level::Landlock => {
            let (grants, to_save) = landlock_alone::lower(view)?;
            enforcement.grants = Some(grants);
            enforcement.to_save = to_save;
        }
    }
    if let SocketGuard::OnlyPairs(obstacle) = kernel.socket_guard(level)
        && !view.sockets.is_empty()
    {
        let cause = format!("that takes Landlock 9 or a supervisor, and {obstacle}");
        return Err(Error::new(Stage::Landlock, "pass a socket in", cause));
    }
    Ok(enforcement)
}

#[cfg(test)]
pub(crate) mod fixture {
    use std::path::PathBuf;

    use crate::{Effect, PathRules, View};

    /// A fresh folder that holds `a/b/c`, and `a/link`, which leads there.
    pub(crate) struct Folder {
        pub(crate) root: PathBuf,
        _guard: tempfile::TempDir,
    }

    impl Folder {
        pub(crate) fn new() -> Self {
            let guard = tempfile::tempdir().unwrap();
            let root = guard.path().canonicalize().unwrap();
            std::fs::create_dir_all(root.join("a/b/c")).unwrap();
            std::os::unix::fs::symlink("b/c", root.join("a/link")).unwrap();
            Self {
                root,
                _guard: guard,
            }
        }

        /// The view of these rules, whose paths are relative to the folder.
        pub(crate) fn view(&self, rules: &[(&str, Effect)]) -> View {
            let mut paths = PathRules::default();
            for (path, effect) in rules {
                paths.add(self.root.join(path), effect.clone());
            }
            View::new(paths).unwrap()
        }
    }
}
