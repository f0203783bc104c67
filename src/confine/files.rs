//! What the command may read and write by default.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use outgate_sandbox::{Access, Effect, PathRules, Rank, Rules, Sharing, resolve};

use super::git::{self, Commits};
use super::user_rules::UsersDenial;
use super::{caches, planted, trust, user_rules};
use crate::context::{Context, paths_in};
use crate::settings::{Mode, Settings};

/// Other tools run what these folders hold, outside any sandbox.
const PROTECTED_NAMES: &[&str] = &[".git", ".codex", ".agents", ".claude", ".aws"];

/// Adds what every sandbox has, whatever its project.
pub(super) fn add_basics(settings: &Settings, context: &Context, paths: &mut PathRules) {
    let user = rustix::process::getuid().as_raw();
    for folder in context.all_paths(&format!("$XDG_RUNTIME_DIR|/run/user/{user}")) {
        if folder.is_dir() {
            paths.add(folder, Effect::Private(Sharing::Owner));
        }
    }
    paths.add("/tmp", Effect::Private(Sharing::Everyone));
    if let Some(home) = context.home()
        && home.is_absolute()
    {
        paths.add(home, Effect::Keep);
    }
    for cache in caches::folders(settings, context) {
        paths.add(cache, Effect::Cache);
    }
    for file in settings.watched_files() {
        paths.access(file, Access::DenyWrite, Rank::Always);
    }
    for folder in context.possible_config_folders() {
        paths.access(folder, Access::DenyWrite, Rank::Always);
    }
    // The state folder holds other projects' caches.
    for folder in context.possible_state_folders() {
        paths.access(folder, Access::DenyRead, Rank::Always);
    }
    copy_ssh_settings(paths);
}

/// Adds the mode, the user's rules and the protected folders. Returns the paths to quarantine.
pub(super) fn add_project(
    settings: &Settings,
    context: &Context,
    paths: &mut PathRules,
    denials: &mut Vec<UsersDenial>,
) -> Result<Vec<PathBuf>> {
    let project = context.project()?;
    let mode = settings.mode.unwrap_or_default();
    let writable = user_rules::writable_roots(settings, context)?;
    create_own_folders(mode, &writable, context);
    match mode {
        Mode::FullAccess => {
            paths.access("/", Access::Write, Rank::Default);
            paths.access("/tmp", Access::Write, Rank::Default);
        }
        Mode::ReadOnly => paths.access(project, Access::DenyWrite, Rank::Default),
        Mode::WorkspaceWrite if holds_the_home(project, context) => tracing::warn!(
            "the project holds your home, so the command can change your dotfiles; \
             choose a narrower folder"
        ),
        Mode::WorkspaceWrite => warn_if_root_loses_access(project),
    }
    // In read-only mode this ties with the denial above. The project is then shown, but not writable.
    paths.access(project, Access::Write, Rank::Default);
    paths.add(context.directory()?, Effect::Keep);
    if let Some(work_tree) = git::work_tree(project, context) {
        paths.add(work_tree, Effect::Keep);
    }
    let suspect = planted::suspect_folders(settings, context)?;
    *denials = user_rules::add(
        &settings.paths,
        project,
        &writable,
        &suspect,
        context,
        paths,
    )?;
    if mode == Mode::FullAccess {
        return Ok(Vec::new());
    }
    protect_folders(&writable, settings, context, paths)
        .context("cannot tell what to protect for git")
}

pub(super) fn holds_the_home(folder: &Path, context: &Context) -> bool {
    context
        .home()
        .is_some_and(|home| resolve(home).path.starts_with(folder))
}

/// In a container, root often works in another user's folder. A bare EACCES would puzzle them.
fn warn_if_root_loses_access(project: &Path) {
    if !rustix::process::geteuid().is_root() {
        return;
    }
    // The sandbox reports a project that cannot be looked at.
    let Ok(folder) = project.metadata() else {
        return;
    };
    let owner = folder.uid();
    if root_needs_capabilities(owner, folder.mode()) {
        tracing::warn!(
            "the project belongs to user {owner}, and the command has none of root's \
             capabilities, so it cannot write there; run outgate as that user"
        );
    }
}

/// Whether a folder is closed to root's writes, whatever groups root is in.
fn root_needs_capabilities(owner: u32, mode: u32) -> bool {
    let others_can_write = mode & 0o022 != 0;
    owner != 0 && !others_can_write
}

fn protect_folders(
    writable: &[PathBuf],
    settings: &Settings,
    context: &Context,
    paths: &mut PathRules,
) -> Result<Vec<PathBuf>> {
    let project = context.project()?;
    let mut quarantined = Vec::new();
    // Other tools are started here too, and would find these folders before the project's own.
    let between = context.folders_inside_project()?;
    for root in writable.iter().map(PathBuf::as_path).chain(between) {
        for name in PROTECTED_NAMES {
            let path = root.join(name);
            // Putting a whole repository back would also undo the commits made outside meanwhile.
            if *name == ".git"
                && settings.has_no_namespaces()
                && path.is_dir()
                && !path.is_symlink()
            {
                paths.access(root.join("HEAD"), Access::DenyWrite, Rank::Default);
                quarantined.push(root.join("HEAD"));
                continue;
            }
            if root == project || !matches!(path.try_exists(), Ok(false)) {
                paths.access(path, Access::DenyWrite, Rank::Default);
            }
        }
        // A command can make its project look like a bare repository, so that excludes nothing.
        let mut repositories = vec![root.join(".git")];
        if git::is_repository(root)? {
            repositories.push(root.to_owned());
        }
        for dot_git in repositories {
            let is_open = writable.contains(&dot_git);
            let commits = if settings.has_no_namespaces() && (is_open || dot_git.is_dir()) {
                Commits::Unprevented
            } else if is_open {
                Commits::Allowed
            } else {
                Commits::Refused
            };
            quarantined.extend(git::protect(&dot_git, commits, context, paths)?);
        }
    }
    git::protect_enclosing(project, context, paths)?;
    Ok(quarantined)
}

/// Only what exists can be protected. If the command could create outgate's own folders, what it
/// put in them would widen later runs.
fn create_own_folders(mode: Mode, writable: &[PathBuf], context: &Context) {
    for folder in [
        context.possible_config_folders(),
        context.possible_state_folders(),
    ]
    .concat()
    {
        let real_path = resolve(&folder).path;
        if mode == Mode::FullAccess || writable.iter().any(|root| real_path.starts_with(root)) {
            // If this fails, the folder is still a protected path, and is reported if it appears.
            let _ = std::fs::create_dir_all(folder);
        }
    }
}

/// The program, the folders on `PATH` and the CA files stay usable even if they lie under `/tmp`.
pub(super) fn keep_what_is_named(program: Option<&OsString>, rules: &mut Rules) {
    let mut named = Vec::new();
    for name in trust::VARIABLES.iter().chain(&["SSL_CERT_DIR", "PATH"]) {
        if let Some(value) = rules.variables.get(OsStr::new(name)) {
            named.extend(paths_in(name, value));
        }
    }
    if let Some(program) = program {
        named.push(program.into());
    }
    for path in named {
        if path.starts_with("/tmp") && resolve(&path).links.is_empty() {
            rules.paths.add(path, Effect::Keep);
        }
    }
}

/// In a user namespace root's files look like a stranger's, and ssh refuses to include those.
/// Copies belong to the user.
fn copy_ssh_settings(paths: &mut PathRules) {
    let Ok(entries) = Path::new("/etc/ssh/ssh_config.d").read_dir() else {
        return;
    };
    for entry in entries.flatten() {
        if let Ok(content) = std::fs::read(entry.path()) {
            paths.add(entry.path(), Effect::Replace(content));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_needs_capabilities_only_in_a_folder_that_another_user_keeps_to_themselves() {
        assert!(root_needs_capabilities(1000, 0o755));
        assert!(!root_needs_capabilities(1000, 0o775));
        assert!(!root_needs_capabilities(1000, 0o757));
        assert!(!root_needs_capabilities(0, 0o755));
    }
}
