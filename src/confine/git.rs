//! Keeps a repository from being made to run code, also when commits are allowed.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use outgate_sandbox::{Access, Layout, Rank, resolve};

use crate::config::read_text;

/// What names programs for git to run, or another place to find them. `modules` holds submodules' own.
const CONTROLS: &[&str] = &[
    "hooks",
    "config",
    "config.worktree",
    "commondir",
    "gitdir",
    "modules",
];
const MAX_POINTER_BYTES: u64 = 1 << 20;

/// `dot_git` is a repository's folder, or the file that points to one.
pub(super) fn protect(dot_git: &Path, commits_allowed: bool, layout: &mut Layout) -> Result<()> {
    let Some(own) = pointer(dot_git, "gitdir:") else {
        close_named(dot_git, dot_git, layout);
        if commits_allowed {
            close_controls(dot_git, layout);
        }
        return Ok(());
    };
    // The project wrote the pointer, so by itself it may only close things.
    layout.rule(dot_git, Access::DenyWrite, Rank::User);
    for folder in [Some(own.clone()), pointer(&own.join("commondir"), "")]
        .into_iter()
        .flatten()
    {
        layout.rule(&folder, Access::DenyWrite, Rank::Default);
    }
    let shared = confirmed(dot_git, &own);
    ensure!(
        shared.is_some() || !commits_allowed,
        "{dot_git:?} points to {own:?}, which is not a repository that points back"
    );
    if let Some(shared) = shared {
        layout.keep(&shared);
        close_named(dot_git, &shared, layout);
        if commits_allowed {
            [&own, &shared]
                .into_iter()
                .for_each(|folder| layout.rule(folder, Access::Write, Rank::User));
            close_controls(&shared, layout);
        }
    }
    Ok(())
}

pub(super) fn is_repository(folder: &Path) -> bool {
    folder.join("objects").is_dir() && folder.join("HEAD").is_file()
}

/// The outermost work tree that `folder` is part of, short of one that holds the home.
pub(crate) fn work_tree(folder: &Path) -> Option<&Path> {
    let home = resolve(&std::env::home_dir().unwrap_or_else(|| "/".into())).path;
    let is_shared = |folder: &&Path| home.starts_with(folder) || *folder == Path::new("/tmp");
    folder
        .ancestors()
        .take_while(|folder| !is_shared(folder))
        .filter(|folder| folder.join(".git").exists())
        .last()
}

/// What git takes from the work tree: a hooks folder, included settings, and submodules' pointers.
fn close_named(dot_git: &Path, repository: &Path, layout: &mut Layout) {
    let work_tree = dot_git.parent().unwrap_or(dot_git);
    for (file, key, base, inner) in [
        (repository.join("config"), "hookspath", work_tree, ""),
        (repository.join("config"), "path", repository, ""),
        (work_tree.join(".gitmodules"), "path", work_tree, ".git"),
    ] {
        let text = text_of(&file).unwrap_or_default();
        let values = text
            .lines()
            .filter_map(|line| line.split_once('='))
            .filter(|(name, _)| name.trim().eq_ignore_ascii_case(key));
        for path in values
            .map(|(_, value)| resolve(&base.join(value.trim().trim_matches('"')).join(inner)).path)
        {
            if path.starts_with(work_tree) && path != work_tree {
                layout.rule(&path, Access::DenyWrite, Rank::Default);
            }
        }
    }
}

fn close_controls(repository: &Path, layout: &mut Layout) {
    let worktrees = repository
        .join("worktrees")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    for folder in worktrees.chain([repository.to_owned()]) {
        CONTROLS
            .iter()
            .for_each(|name| layout.rule(&folder.join(name), Access::DenyWrite, Rank::Default));
    }
}

/// The folder that holds the objects, if `own` is a worktree's or submodule's folder that names `dot_git` in turn.
fn confirmed(dot_git: &Path, own: &Path) -> Option<PathBuf> {
    let work_tree = dot_git.parent()?;
    let worktrees = own.parent().filter(|parent| parent.ends_with("worktrees"));
    let shared = match worktrees {
        Some(worktrees) if pointer(&own.join("gitdir"), "")? == resolve(dot_git).path => {
            worktrees.parent()?
        }
        _ => {
            let config = own.join("config");
            let named = text_of(&config)?
                .lines()
                .find_map(|line| Some(own.join(line.trim().strip_prefix("worktree = ")?)))?;
            (resolve(&named).path == work_tree).then_some(own)?
        }
    };
    is_repository(shared).then(|| shared.to_owned())
}

fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    Some(
        resolve(
            &file
                .parent()?
                .join(text_of(file)?.strip_prefix(prefix)?.trim()),
        )
        .path,
    )
}

/// Only a plain file is opened, because a FIFO would never answer.
fn text_of(file: &Path) -> Option<String> {
    file.is_file()
        .then(|| read_text(file, MAX_POINTER_BYTES).ok())?
}
