//! Keeps a repository from being made to run code, also when commits are allowed.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use outgate_sandbox::{Access, Effect, PathRules, Rank, resolve};

use crate::context::Context;
use crate::files::read_text;

/// What names programs for git to run, or another place to find them. `modules` holds the
/// submodules' own.
const CONTROLS: &[&str] = &[
    "hooks",
    "config",
    "config.worktree",
    "commondir",
    "gitdir",
    "modules",
];
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Commits {
    Allowed,
    Refused,
}

/// `dot_git` is a repository's folder, or the file that points to one.
///
/// Returns the paths to quarantine if the command creates them.
pub(super) fn protect(
    dot_git: &Path,
    commits: Commits,
    paths: &mut PathRules,
) -> Result<Vec<PathBuf>> {
    let repository = match follow_pointer(dot_git, "gitdir:") {
        Some(own) => protect_linked(dot_git, &own, commits, paths)?,
        None => Some(dot_git.to_owned()),
    };
    let Some(repository) = repository else {
        return Ok(Vec::new());
    };
    protect_what_settings_name(dot_git, &repository, paths)?;
    Ok(match commits {
        Commits::Allowed => protect_controls(&repository, paths),
        Commits::Refused => Vec::new(),
    })
}

pub(super) fn is_repository(folder: &Path) -> bool {
    folder.join("objects").is_dir() && folder.join("HEAD").is_file()
}

/// The outermost work tree that `folder` is part of. One that holds the home does not count.
pub(super) fn work_tree<'a>(folder: &'a Path, context: &Context) -> Option<&'a Path> {
    let home = resolve(context.home().unwrap_or(Path::new("/"))).path;
    folder
        .ancestors()
        .take_while(|folder| !home.starts_with(folder) && *folder != Path::new("/tmp"))
        .filter(|folder| folder.join(".git").exists())
        .last()
}

/// The case of a linked worktree or a submodule, whose `dot_git` points to the folder `own`.
///
/// Returns the repository that holds the objects, if it confirms the link.
fn protect_linked(
    dot_git: &Path,
    own: &Path,
    commits: Commits,
    paths: &mut PathRules,
) -> Result<Option<PathBuf>> {
    // The project wrote the pointer, so by itself it may only close things.
    paths.access(dot_git, Access::DenyWrite, Rank::User);
    paths.access(own, Access::DenyWrite, Rank::Default);
    if let Some(common) = follow_pointer(&own.join("commondir"), "") {
        paths.access(common, Access::DenyWrite, Rank::Default);
    }
    let Some(repository) = confirmed_repository(dot_git, own) else {
        ensure!(
            commits == Commits::Refused,
            "{dot_git:?} points to {own:?}, which is not a repository that points back"
        );
        return Ok(None);
    };
    paths.add(&repository, Effect::Keep);
    if commits == Commits::Allowed {
        paths.access(own, Access::Write, Rank::User);
        paths.access(&repository, Access::Write, Rank::User);
    }
    Ok(Some(repository))
}

/// Protects what git takes from the work tree: a hooks folder, included settings, and the pointers
/// of submodules.
fn protect_what_settings_name(
    dot_git: &Path,
    repository: &Path,
    paths: &mut PathRules,
) -> Result<()> {
    let work_tree = dot_git.parent().unwrap_or(dot_git);
    let mut named = Vec::new();
    let config = GitConfig::read(&repository.join("config"))?;
    for hooks in config.paths("hooksPath") {
        named.push(work_tree.join(hooks));
    }
    for included in config.paths("path") {
        named.push(repository.join(included));
    }
    match GitConfig::read(&work_tree.join(".gitmodules")) {
        Ok(modules) => {
            for submodule in modules.paths("path") {
                named.push(work_tree.join(submodule).join(".git"));
            }
        }
        // The file may be in the middle of a merge, which the command may be there to finish.
        Err(error) => tracing::warn!("submodules are not protected: {error:#}"),
    }
    for path in named {
        let path = resolve(&path).path;
        if path.starts_with(work_tree) && path != work_tree {
            paths.access(path, Access::DenyWrite, Rank::Default);
        }
    }
    Ok(())
}

/// Returns the paths to quarantine. A `commondir` file makes git take all its settings and hooks
/// from another folder, and git never adds one to a folder that lacks it.
fn protect_controls(repository: &Path, paths: &mut PathRules) -> Vec<PathBuf> {
    let mut folders = vec![repository.to_owned()];
    if let Ok(worktrees) = repository.join("worktrees").read_dir() {
        folders.extend(worktrees.flatten().map(|entry| entry.path()));
    }
    let mut quarantined = Vec::new();
    for folder in folders {
        for name in CONTROLS {
            paths.access(folder.join(name), Access::DenyWrite, Rank::Default);
        }
        quarantined.push(resolve(&folder.join("commondir")).path);
    }
    quarantined
}

/// The repository behind `own`, if `own` names `dot_git` in turn.
fn confirmed_repository(dot_git: &Path, own: &Path) -> Option<PathBuf> {
    let repository =
        repository_of_worktree(dot_git, own).or_else(|| repository_of_submodule(dot_git, own))?;
    is_repository(repository).then(|| repository.to_owned())
}

/// A linked worktree's folder is `REPOSITORY/worktrees/NAME`, and its `gitdir` file points back.
fn repository_of_worktree<'a>(dot_git: &Path, own: &'a Path) -> Option<&'a Path> {
    let repository = own.parent()?.parent()?;
    let is_listed = own.parent()? == repository.join("worktrees");
    let points_back = follow_pointer(&own.join("gitdir"), "")? == resolve(dot_git).path;
    (is_listed && points_back).then_some(repository)
}

/// A submodule's folder is a whole repository, and its `core.worktree` setting points back.
fn repository_of_submodule<'a>(dot_git: &Path, own: &'a Path) -> Option<&'a Path> {
    let config = GitConfig::read(&own.join("config")).ok()?;
    let work_tree = own.join(config.paths("worktree").first()?);
    (resolve(&work_tree).path == dot_git.parent()?).then_some(own)
}

/// Where a file that holds `prefix` and a path points to.
fn follow_pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    // Only a regular file is opened, because a FIFO would never answer.
    if !file.is_file() {
        return None;
    }
    let text = read_text(file, MAX_FILE_BYTES).ok()?;
    let target = text.strip_prefix(prefix)?.trim();
    Some(resolve(&file.parent()?.join(target)).path)
}

/// A file in the format of git's settings. One that does not exist has no settings.
struct GitConfig(gix_config::File);

impl GitConfig {
    fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        // Only a regular file is opened, because a FIFO would never answer.
        if path.is_file() {
            bytes = crate::files::read_bytes(path, MAX_FILE_BYTES)?;
        }
        let metadata = gix_config::file::Metadata::api();
        let parsed = gix_config::File::from_bytes_no_includes(&bytes, metadata, Default::default());
        Ok(Self(parsed.with_context(|| {
            format!("cannot read {}", path.display())
        })?))
    }

    /// Every value of `key`, in whatever section.
    fn paths(&self, key: &str) -> Vec<PathBuf> {
        let values = self.0.sections().flat_map(|section| section.values(key));
        values
            .map(|value| OsString::from_vec(value.into()).into())
            .collect()
    }
}
