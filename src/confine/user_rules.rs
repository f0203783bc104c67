//! The rules about paths that come from flags and policy files.

use std::collections::BTreeSet;
use std::fs::FileType;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use outgate_sandbox::{Access, Effect, PathRules, Rank, resolve};

use super::globs::{self, Covered};
use super::planted::reject_symlinks;
use crate::context::Context;
use crate::settings::{Author, PathAction, PathRule, Settings, WILDCARDS};

const CONTAINER_ENGINES: &[&str] = &["docker", "podman", "containerd", "crio", "lxd"];
/// The file that a hidden project shows.
const NOTE_NAME: &str = ".hidden-by-outgate";

/// A denial from a flag or a policy file, with the paths that it covered at the start.
pub(crate) struct UsersDenial {
    pub(crate) rule: PathRule,
    pub(crate) paths: BTreeSet<PathBuf>,
}

/// Adds `rules`, whose paths may be relative to `project`. `writable` is what [`writable_roots`] gave,
/// and no rule may lead through a link in the `suspect` folders.
pub(super) fn add(
    rules: &[PathRule],
    project: &Path,
    writable: &[PathBuf],
    suspect: &[PathBuf],
    context: &Context,
    paths: &mut PathRules,
) -> Result<Vec<UsersDenial>> {
    let denials = globs::expand(rules, project, context)?;
    globs::reject_locked_folders(&denials, writable)?;
    for denial in &denials {
        add_denial(denial, paths);
    }
    explain_hidden_project(&denials, project, paths);
    for rule in rules.iter().filter(|rule| !rule.action.denies()) {
        let describe = || rule.describe();
        let path = context
            .user_path(&rule.path, rule.start(project))
            .with_context(describe)?;
        if let Some(denial) = denials.iter().find(|denial| overrules(denial, rule, &path)) {
            tracing::warn!(
                "{} stays closed, because of {}",
                rule.describe(),
                denial.rule.describe()
            );
            // Other denials that overrule an opening do so by their rank.
            if rule.author == Author::Project {
                continue;
            }
        }
        add_opening(rule, path, suspect, paths).with_context(describe)?;
    }
    Ok(denials.into_iter().map(UsersDenial::from).collect())
}

impl From<Covered<'_>> for UsersDenial {
    fn from(mut covered: Covered<'_>) -> Self {
        covered.paths.append(&mut covered.unsearched);
        Self {
            rule: covered.rule.clone(),
            paths: covered.paths,
        }
    }
}

/// A hidden project in a hidden folder would not exist at all, and the command could not start
/// there. A note in it makes it exist.
fn explain_hidden_project(denials: &[Covered<'_>], project: &Path, paths: &mut PathRules) {
    let mut hiding = Vec::new();
    for denial in denials {
        if denial.rule.action == PathAction::DenyRead {
            hiding.extend(denial.paths.iter().map(|path| (path, denial.rule)));
        }
    }
    let Some((_, rule)) = hiding.iter().find(|(path, _)| *path == project) else {
        return;
    };
    let above = project.parent().unwrap_or(project);
    if hiding
        .iter()
        .any(|(path, _)| above.starts_with(resolve(path).path))
    {
        let note = format!("This folder is hidden by the rule at {}.\n", rule.origin);
        paths.add(project.join(NOTE_NAME), Effect::Replace(note.into()));
    }
}

/// Whether `denial` keeps `path` closed although `opening` names it.
fn overrules(denial: &Covered<'_>, opening: &PathRule, path: &Path) -> bool {
    let they_conflict =
        denial.rule.action == PathAction::DenyRead || opening.action == PathAction::Write;
    if !they_conflict {
        return false;
    }
    let mut denied_paths = denial.paths.iter();
    if opening.author == Author::Project && denial.rule.author != Author::Project {
        let real_path = resolve(path).path;
        return denied_paths.any(|denied| real_path.starts_with(resolve(denied).path));
    }
    denial.rule.reach.always && denied_paths.any(|denied| path.starts_with(denied))
}

fn add_opening(
    rule: &PathRule,
    path: PathBuf,
    suspect: &[PathBuf],
    paths: &mut PathRules,
) -> Result<()> {
    let kind = match path.metadata() {
        Ok(metadata) => metadata.file_type(),
        Err(error) if error.kind() == ErrorKind::NotFound && rule.path.contains(WILDCARDS) => {
            bail!("only a denial can be a glob")
        }
        Err(error) if rule.author == Author::Flag => return Err(error.into()),
        // A policy file serves many machines, and leaving a path closed is safe.
        Err(error) => {
            tracing::warn!("{} stays closed: {error}", rule.describe());
            return Ok(());
        }
    };
    let real_path = reject_symlinks(&path, suspect)?;
    match rule.action {
        PathAction::Socket => add_socket(path, &real_path, kind, paths)?,
        PathAction::Device => add_device(path, &real_path, kind, paths)?,
        PathAction::Write => paths.access(path, Access::Write, Rank::User),
        _ => paths.access(path, Access::Read, Rank::User),
    }
    Ok(())
}

/// The project, and each path that a rule lets the command write.
pub(crate) fn writable_roots(settings: &Settings, context: &Context) -> Result<Vec<PathBuf>> {
    let project = context.project()?;
    let mut roots = vec![project.to_owned()];
    for rule in &settings.paths {
        // A bad path is reported later, when its rule is added.
        if rule.action == PathAction::Write
            && let Ok(path) = context.user_path(&rule.path, rule.start(project))
        {
            roots.push(resolve(&path).path);
        }
    }
    Ok(roots)
}

fn add_denial(denial: &Covered<'_>, paths: &mut PathRules) {
    let rule = denial.rule;
    let access = match rule.action {
        PathAction::DenyWrite => Access::DenyWrite,
        _ => Access::DenyRead,
    };
    let rank = if rule.author == Author::Administrator || rule.reach.always {
        Rank::Always
    } else {
        Rank::User
    };
    for path in denial.paths.iter().chain(&denial.through_links) {
        if access == Access::DenyRead && rank == Rank::User && path == Path::new("/") {
            paths.add(path, Effect::HideEntries);
        } else {
            paths.access(path, access, rank);
        }
    }
    // A rule that opened a part of such a folder would open the matches in that part too.
    for folder in &denial.unsearched {
        paths.access(folder, access, Rank::Always);
    }
}

fn add_socket(
    path: PathBuf,
    real_path: &Path,
    kind: FileType,
    paths: &mut PathRules,
) -> Result<()> {
    ensure!(kind.is_socket(), "this is not a Unix socket");
    let name = real_path.to_string_lossy();
    if controls_containers(real_path) {
        tracing::warn!(
            "{name} controls a container engine such as Docker: \
             through it the command can do all that the engine can, as root"
        );
    }
    paths.add(path, Effect::Socket);
    Ok(())
}

pub(crate) fn controls_containers(socket: &Path) -> bool {
    let name = socket.to_string_lossy();
    CONTAINER_ENGINES.iter().any(|engine| name.contains(engine))
}

fn add_device(
    path: PathBuf,
    real_path: &Path,
    kind: FileType,
    paths: &mut PathRules,
) -> Result<()> {
    let is_folder_of_devices =
        kind.is_dir() && real_path.starts_with("/dev") && real_path != Path::new("/dev");
    ensure!(
        kind.is_char_device() || kind.is_block_device() || is_folder_of_devices,
        "this is not a device"
    );
    // The device keeps the name that the user gave, even if that is a link on the machine.
    let folder = resolve(path.parent().unwrap_or(&path)).path;
    let inside = folder.join(path.file_name().unwrap_or_default());
    paths.add(inside, Effect::Device(path));
    Ok(())
}
