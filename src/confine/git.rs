//! Keeps a repository from being made to run code, also when commits are allowed.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use outgate_sandbox::{Access, Layout, Rank, resolve};

use crate::config::read_text;

/// What names programs for git to run, or another place to find them. `modules` holds submodules' own.
const CONTROLS: &[&str] = &["hooks", "config", "config.worktree", "commondir", "gitdir", "modules"];
const MAX_POINTER_BYTES: u64 = 1 << 20;

/// `dot_git` is a repository's folder, or the file that points to one.
pub(super) fn protect(dot_git: &Path, commits_allowed: bool, layout: &mut Layout) -> Result<()> {
    let Some(own) = pointer(dot_git, "gitdir:") else {
        if commits_allowed {
            close_controls(dot_git, layout);
        }
        return Ok(());
    };
    // The project wrote the pointer, so by itself it may only close things.
    layout.rule(dot_git, Access::DenyWrite, Rank::User);
    for folder in [Some(own.clone()), pointer(&own.join("commondir"), "")].into_iter().flatten() {
        layout.rule(&folder, Access::DenyWrite, Rank::Default);
    }
    let shared = confirmed(dot_git, &own);
    ensure!(
        shared.is_some() || !commits_allowed,
        "{dot_git:?} points to {own:?}, which is not a repository that points back"
    );
    if let Some(shared) = shared {
        layout.keep(&shared);
        if commits_allowed {
            [&own, &shared].into_iter().for_each(|folder| layout.rule(folder, Access::Write, Rank::User));
            close_controls(&shared, layout);
        }
    }
    Ok(())
}

fn close_controls(repository: &Path, layout: &mut Layout) {
    let worktrees = repository.join("worktrees").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    for folder in worktrees.chain([repository.to_owned()]) {
        CONTROLS.iter().for_each(|name| layout.rule(&folder.join(name), Access::DenyWrite, Rank::Default));
    }
}

/// The folder that holds the objects, if `own` is a worktree's or submodule's folder that names `dot_git` in turn.
fn confirmed(dot_git: &Path, own: &Path) -> Option<PathBuf> {
    let work_tree = dot_git.parent()?;
    let worktrees = own.parent().filter(|parent| parent.ends_with("worktrees"));
    let shared = match worktrees {
        Some(worktrees) if pointer(&own.join("gitdir"), "")? == resolve(dot_git).path => worktrees.parent()?,
        _ => {
            let config = own.join("config");
            let named =
                text_of(&config)?.lines().find_map(|line| Some(own.join(line.trim().strip_prefix("worktree = ")?)))?;
            (resolve(&named).path == work_tree).then_some(own)?
        }
    };
    (shared.join("objects").is_dir() && shared.join("HEAD").is_file()).then(|| shared.to_owned())
}

fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    Some(resolve(&file.parent()?.join(text_of(file)?.strip_prefix(prefix)?.trim())).path)
}

/// Only a plain file is opened, because a FIFO would never answer.
fn text_of(file: &Path) -> Option<String> {
    file.is_file().then(|| read_text(file, MAX_POINTER_BYTES).ok())?
}
