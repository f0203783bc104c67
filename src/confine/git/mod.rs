//! Keeps a repository from being made to run code, also when commits are allowed.
//!
//! An earlier command may have changed whatever it could write, in order to mislead this module. So
//! a file that cannot be read stops the run, and what decides is read from protected files.

mod closest;
mod named;
mod reading;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use outgate_sandbox::{Access, Effect, PathRules, Rank, resolve};

pub(crate) use self::closest::ClosestRepository;
use self::reading::{GitConfig, follow_pointer, kind_of, list};
use crate::context::Context;

/// What names programs for git to run, or another place to find them.
const CONTROLS: &[&str] = &["hooks", "config", "config.worktree", "commondir", "gitdir"];
/// This folder holds the submodules' repositories, each with controls of its own.
const MODULES: &str = "modules";
const MAX_MODULE_FOLDERS: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Commits {
    Allowed,
    /// There are no mounts, so what is protected must be small enough to save and put back.
    Unprevented,
    Refused,
}

/// The folders that a work tree's `.git` stands for.
struct Repository {
    work_tree: PathBuf,
    /// The folder of this work tree's own state.
    own: PathBuf,
    /// The folder of the objects and the settings. It differs from `own` for a linked worktree.
    shared: PathBuf,
}

/// `dot_git` is a repository's folder, or the file that points to one.
///
/// Returns the paths to quarantine if the command creates them.
pub(super) fn protect(
    dot_git: &Path,
    commits: Commits,
    context: &Context,
    paths: &mut PathRules,
) -> Result<Vec<PathBuf>> {
    if kind_of(dot_git)?.is_none() {
        return Ok(Vec::new());
    }
    let repository = match follow_pointer(dot_git, "gitdir:")? {
        Some(own) => protect_linked(dot_git, own, commits, paths)?,
        None => Some(Repository::in_folder(dot_git)?),
    };
    let Some(repository) = repository else {
        return Ok(Vec::new());
    };
    named::protect(&repository, context, paths)?;
    match commits {
        Commits::Allowed => {
            let quarantined = protect_controls(&repository.shared, paths)?;
            for folder in control_folders(&repository.shared)? {
                paths.access(folder.join(MODULES), Access::DenyWrite, Rank::Default);
            }
            Ok(quarantined)
        }
        Commits::Unprevented => protect_controls_of_modules_too(&repository.shared, paths),
        Commits::Refused => Ok(Vec::new()),
    }
}

/// Protects what the repositories above `project` take from it, such as a hooks folder.
pub(super) fn protect_enclosing(
    project: &Path,
    context: &Context,
    paths: &mut PathRules,
) -> Result<()> {
    for work_tree in work_trees(project, context).filter(|folder| *folder != project) {
        protect(&work_tree.join(".git"), Commits::Refused, context, paths)?;
    }
    Ok(())
}

/// Whether `folder` is a repository's own. A command that may commit can remove the objects and
/// `HEAD`, but not the settings, so either sign is enough.
pub(super) fn is_repository(folder: &Path) -> Result<bool> {
    let holds = |name: &str| anyhow::Ok(kind_of(&folder.join(name))?.is_some());
    if holds("HEAD")? && holds("objects")? {
        return Ok(true);
    }
    if !holds("config")? {
        return Ok(false);
    }
    // Other folders have a file of that name too, in any format.
    let config = GitConfig::read(&folder.join("config"));
    Ok(config.is_ok_and(|config| !config.paths("repositoryFormatVersion").is_empty()))
}

/// The outermost work tree that `folder` is part of.
pub(super) fn work_tree<'a>(folder: &'a Path, context: &Context) -> Option<&'a Path> {
    work_trees(folder, context).last()
}

/// The work trees that `folder` is part of, from the inside out. One that holds the home does not count.
fn work_trees<'a>(folder: &'a Path, context: &Context) -> impl Iterator<Item = &'a Path> + use<'a> {
    let home = resolve(context.home().unwrap_or(Path::new("/"))).path;
    folder
        .ancestors()
        .take_while(move |folder| !home.starts_with(folder) && *folder != Path::new("/tmp"))
        .filter(|folder| !matches!(kind_of(&folder.join(".git")), Ok(None)))
}

impl Repository {
    fn in_folder(dot_git: &Path) -> Result<Self> {
        // A run that was killed had no chance to move this aside.
        let pointer = dot_git.join("commondir");
        if kind_of(&pointer)?.is_some() {
            tracing::warn!(
                "{pointer:?} makes git take its settings and hooks from another folder; \
                 remove it unless you made it"
            );
        }
        Ok(Self {
            work_tree: dot_git.parent().unwrap_or(dot_git).to_owned(),
            own: dot_git.to_owned(),
            shared: dot_git.to_owned(),
        })
    }
}

/// The case of a linked worktree or a submodule, whose `dot_git` points to the folder `own`.
///
/// Returns the repository, if it confirms the link.
fn protect_linked(
    dot_git: &Path,
    own: PathBuf,
    commits: Commits,
    paths: &mut PathRules,
) -> Result<Option<Repository>> {
    // The project wrote the pointer, so by itself it may only close things.
    paths.access(dot_git, Access::DenyWrite, Rank::User);
    paths.access(&own, Access::DenyWrite, Rank::Default);
    if let Some(common) = follow_pointer(&own.join("commondir"), "")? {
        paths.access(common, Access::DenyWrite, Rank::Default);
    }
    let Some(shared) = confirmed_repository(dot_git, &own)? else {
        ensure!(
            commits == Commits::Refused,
            "{dot_git:?} points to {own:?}, which is not a repository that points back"
        );
        return Ok(None);
    };
    paths.add(&shared, Effect::Keep);
    if commits != Commits::Refused {
        paths.access(&own, Access::Write, Rank::User);
        paths.access(&shared, Access::Write, Rank::User);
    }
    let work_tree = dot_git.parent().unwrap_or(dot_git).to_owned();
    Ok(Some(Repository {
        work_tree,
        own,
        shared,
    }))
}

/// Returns the paths to quarantine. A `commondir` file makes git take all its settings and hooks
/// from another folder, and git never adds one to a folder that lacks it.
fn protect_controls(repository: &Path, paths: &mut PathRules) -> Result<Vec<PathBuf>> {
    let mut quarantined = Vec::new();
    for folder in control_folders(repository)? {
        for name in CONTROLS {
            paths.access(folder.join(name), Access::DenyWrite, Rank::Default);
        }
        quarantined.push(resolve(&folder.join("commondir")).path);
    }
    Ok(quarantined)
}

fn control_folders(repository: &Path) -> Result<Vec<PathBuf>> {
    let mut folders = list(&repository.join("worktrees"))?;
    folders.push(repository.to_owned());
    Ok(folders)
}

/// A submodule's name may have slashes, so its repository can lie at any depth.
fn protect_controls_of_modules_too(top: &Path, paths: &mut PathRules) -> Result<Vec<PathBuf>> {
    let mut quarantined = Vec::new();
    let mut folders = vec![top.to_owned()];
    for _ in 0..MAX_MODULE_FOLDERS {
        let Some(folder) = folders.pop() else {
            return Ok(quarantined);
        };
        if folder != top && !is_repository(&folder)? {
            folders.extend(list(&folder)?);
            continue;
        }
        quarantined.extend(protect_controls(&folder, paths)?);
        for holder in control_folders(&folder)? {
            folders.extend(list(&holder.join(MODULES))?);
        }
    }
    anyhow::bail!("{top:?} has more than {MAX_MODULE_FOLDERS} folders of submodules")
}

/// The repository behind `own`, if `own` names `dot_git` in turn.
fn confirmed_repository(dot_git: &Path, own: &Path) -> Result<Option<PathBuf>> {
    // A linked worktree's folder is `REPOSITORY/worktrees/NAME`, and its `gitdir` file points back.
    if let Some(repository) = own.ancestors().nth(2)
        && own.starts_with(repository.join("worktrees"))
        && follow_pointer(&own.join("gitdir"), "")? == Some(resolve(dot_git).path)
    {
        return Ok(is_repository(repository)?.then(|| repository.to_owned()));
    }
    // A submodule's folder is a whole repository, and its `core.worktree` setting points back.
    if !is_repository(own)? {
        return Ok(None);
    }
    let work_trees = GitConfig::read(&own.join("config"))?.paths("worktree");
    let points_back =
        |work_tree: &PathBuf| Some(&*resolve(&own.join(work_tree)).path) == dot_git.parent();
    Ok(work_trees
        .first()
        .is_some_and(points_back)
        .then(|| own.to_owned()))
}
