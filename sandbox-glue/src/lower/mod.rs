//! The back ends. Each lowers the same [`View`] to what one mechanism of the kernel enforces.
//!
//! Lowering happens in the launcher, and its results are plain data. The sandbox's init applies them.

pub(crate) mod grants;
pub(crate) mod mounts;
mod nested;

use serde::{Deserialize, Serialize};

use self::grants::Grants;
use self::mounts::Mounts;
use crate::kernel::SocketGuard;
use crate::{Error, Kernel, Stage, View};

/// How a view is enforced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Enforcement {
    /// A nested sandbox has none, because the enclosing one's Landlock forbids mounts.
    pub(crate) mounts: Option<Mounts>,
    pub(crate) grants: Grants,
}

/// Fails if `kernel` cannot enforce all of `view`.
pub(crate) fn lower(view: &View, kernel: Kernel) -> Result<Enforcement, Error> {
    let enforcement = if kernel.is_nested {
        Enforcement {
            mounts: None,
            grants: nested::lower(view)?,
        }
    } else {
        Enforcement {
            mounts: Some(mounts::lower(view)),
            grants: grants::behind_mounts(view),
        }
    };
    if kernel.landlock_abi() == 0 {
        let cause = "the kernel does not offer it";
        return Err(Error::new(Stage::Landlock, "apply Landlock", cause));
    }
    if let SocketGuard::OnlyPairs(obstacle) = kernel.socket_guard()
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
