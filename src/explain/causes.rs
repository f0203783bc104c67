//! Says why a path was refused, and which path a flag would have to name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use outgate_sandbox::{Purpose, Standing};

use super::machine::Case;
use super::{RefusalKind, Scene};
use crate::settings::Mode;

/// The files that decide what git runs, with the locks through which git writes them.
const GIT_CONFIGS: &[&str] = &[
    "config",
    "config.lock",
    "config.worktree",
    "config.worktree.lock",
    "commondir",
    "gitdir",
];

/// Refusals that have the same cause. Only those are folded together, and never past the `top`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Zone {
    pub(super) kind: RefusalKind,
    pub(super) cause: Cause,
    pub(super) top: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    /// These words describe a rule that closed it on purpose.
    Rule(Arc<str>),
    ReadOnly,
    ReadOnlyMode,
    /// It lies in a writable folder, but other tools act on it.
    Protected,
    HoldsProtected,
    Hidden,
    Redacted,
    Private,
    NotPassedIn,
    GitHistory,
    GitHooks,
    GitConfig,
    GitSubmodules,
}

/// `asked` is the path as the command gave it, which is where the sandbox stopped it.
pub(super) fn find(case: &Case, asked: &Path, scene: &Scene) -> (Zone, PathBuf) {
    let zone = |cause, top: &Path| Zone {
        kind: case.kind,
        cause,
        top: top.to_owned(),
    };
    for path in [asked, &case.path] {
        if let Some((named, reason)) = scene.denials.closing(path, case.purpose) {
            return (zone(Cause::Rule(reason), Path::new("/")), named.to_owned());
        }
    }
    // Each needs a flag of its own, so they are not folded.
    if matches!(case.kind, RefusalKind::Socket | RefusalKind::Device) {
        return (zone(Cause::NotPassedIn, &case.path), case.path.clone());
    }
    let (standing, start) = scene.view.standing(asked);
    if standing == Standing::ReadOnly
        && let Some((cause, target)) = in_repository(&case.path, scene)
    {
        return (zone(cause, &target), target);
    }
    let is_read_only_mode = scene.settings.mode == Some(Mode::ReadOnly);
    let lies_in_writable_folder = start
        .parent()
        .is_some_and(|above| scene.view.is_writable(above));
    let cause = match standing {
        Standing::Hidden => Cause::Hidden,
        Standing::Redacted(_) => Cause::Redacted,
        Standing::Private => Cause::Private,
        Standing::Writable if asked != start => Cause::HoldsProtected,
        Standing::ReadOnly if lies_in_writable_folder => Cause::Protected,
        _ if is_read_only_mode && asked.starts_with(&scene.project) => Cause::ReadOnlyMode,
        _ if case.kind == RefusalKind::Read => Cause::NotPassedIn,
        _ => Cause::ReadOnly,
    };
    (zone(cause, &start), target_of(case, scene))
}

fn target_of(case: &Case, scene: &Scene) -> PathBuf {
    let needs_the_folder = case.purpose.changes_the_folder()
        && !scene.view.allows(Purpose::Create, &case.path, scene.level);
    match case.path.parent() {
        Some(folder) if needs_the_folder => folder.to_owned(),
        _ => case.path.clone(),
    }
}

/// A commit writes many files, and one flag opens just those.
fn in_repository(path: &Path, scene: &Scene) -> Option<(Cause, PathBuf)> {
    let own = scene.repository.as_ref();
    let own = own.filter(|repository| path.starts_with(&repository.shared));
    let folder = match own {
        Some(repository) => &repository.shared,
        None => path.ancestors().find(|step| step.ends_with(".git"))?,
    };
    let inside = path.strip_prefix(folder).ok()?;
    let name = inside.file_name()?;
    let is_a_reference = inside.iter().any(|step| step == "refs");
    Some(if inside.starts_with("modules") {
        (Cause::GitSubmodules, folder.join("modules"))
    } else if inside.starts_with("hooks") {
        (Cause::GitHooks, folder.join("hooks"))
    } else if !is_a_reference && GIT_CONFIGS.iter().any(|config| name == *config) {
        (Cause::GitConfig, folder.join("config"))
    } else {
        let dot_git = own.map_or(folder, |repository| &repository.dot_git);
        (Cause::GitHistory, dot_git.to_owned())
    })
}

impl Cause {
    pub(super) fn describe(&self) -> &str {
        match self {
            Self::Rule(words) => words,
            Self::ReadOnly => "read-only",
            Self::ReadOnlyMode => "the mode is read-only",
            Self::Protected => "protected",
            Self::HoldsProtected => "holds a protected path",
            Self::Hidden => "hidden",
            Self::Redacted => "redacted",
            Self::Private => "the sandbox has its own folder there",
            Self::NotPassedIn => "not passed in",
            Self::GitHistory => "git cannot stage or commit",
            Self::GitHooks => "git's hooks are protected",
            Self::GitConfig => {
                "git could not write its config, which is protected; run that step outside the sandbox"
            }
            Self::GitSubmodules => "submodules are protected; run that step outside the sandbox",
        }
    }

    pub(super) fn has_no_flag(&self) -> bool {
        matches!(self, Self::Rule(_) | Self::GitConfig | Self::GitSubmodules)
    }
}
