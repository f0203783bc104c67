//! The rules about paths that come from flags and policy files.

use std::fs::FileType;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use globset::GlobBuilder;
use outgate_sandbox::{Access, Effect, PathRules, Rank, resolve};
use walkdir::WalkDir;

use crate::context::Context;
use crate::settings::{Author, PathAction, PathRule, Settings};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
const MAX_GLOB_MATCHES: usize = 10_000;
const CONTAINER_ENGINES: &[&str] = &["docker", "podman", "containerd", "crio", "lxd"];

/// Adds `rule`, whose path may be relative to `project`. `writable` is what [`writable_roots`] gave.
pub(super) fn add(
    rule: &PathRule,
    project: &Path,
    writable: &[PathBuf],
    context: &Context,
    paths: &mut PathRules,
) -> Result<()> {
    let path = context.user_path(&rule.path, project)?;
    if rule.action.denies() {
        for path in denied_paths(rule, path, project, context)? {
            add_denial(rule, path, paths);
        }
        return Ok(());
    }
    let kind = match path.metadata() {
        Ok(metadata) => metadata.file_type(),
        Err(_) if rule.path.contains(WILDCARDS) => bail!("only a denial can be a glob"),
        Err(error) if rule.author == Author::Flag => return Err(error.into()),
        // A policy file serves many machines, and leaving a path closed is safe.
        Err(error) => {
            tracing::warn!("{}: {:?} stays closed: {error}", rule.origin, rule.path);
            return Ok(());
        }
    };
    let real_path = reject_symlinks(&path, writable)?;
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
            && let Ok(path) = context.user_path(&rule.path, project)
        {
            roots.push(resolve(&path).path);
        }
    }
    Ok(roots)
}

/// Resolves a path that is about to be opened up or written to.
///
/// An earlier run, or the repository, may have planted a link on the way. So a link that lies in
/// one of the `writable` folders is refused.
pub(crate) fn reject_symlinks(path: &Path, writable: &[PathBuf]) -> Result<PathBuf> {
    let resolved = resolve(path);
    for link in &resolved.links {
        let is_the_kernels = link.starts_with("/dev") || link.starts_with("/proc");
        if !is_the_kernels && writable.iter().any(|root| link.starts_with(root)) {
            bail!(
                "{link:?} is a symlink that a command could have planted; if you mean {:?}, name that",
                resolved.path
            );
        }
    }
    Ok(resolved.path)
}

fn add_denial(rule: &PathRule, path: PathBuf, paths: &mut PathRules) {
    let rank = match rule.author {
        Author::Administrator => Rank::Always,
        Author::Flag | Author::File => Rank::User,
    };
    if rule.action == PathAction::DenyWrite {
        paths.access(path, Access::DenyWrite, rank);
    } else if path == Path::new("/") && rank == Rank::User {
        paths.add(path, Effect::HideEntries);
    } else {
        paths.access(path, Access::DenyRead, rank);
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
    if CONTAINER_ENGINES.iter().any(|engine| name.contains(engine)) {
        tracing::warn!(
            "{name} controls a container engine such as Docker: \
             through it the command can do all that the engine can, as root"
        );
    }
    paths.add(path, Effect::Socket);
    Ok(())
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

/// `literal` is the rule's path with any wildcards taken as plain characters.
fn denied_paths(
    rule: &PathRule,
    literal: PathBuf,
    project: &Path,
    context: &Context,
) -> Result<Vec<PathBuf>> {
    let Some(first_wildcard) = rule.path.find(WILDCARDS) else {
        return Ok(vec![literal]);
    };
    let folder_length = rule.path[..first_wildcard]
        .rfind('/')
        .map_or(0, |slash| slash + 1);
    let (folder, glob) = rule.path.split_at(folder_length);
    let mut found = expand(
        &context.user_path(folder, project)?,
        glob.trim_end_matches('/'),
    )?;
    if literal.exists() {
        found.push(literal);
    }
    Ok(found)
}

/// What `glob` matches under `folder` now. Nothing else walks a folder.
fn expand(folder: &Path, glob: &str) -> Result<Vec<PathBuf>> {
    let matcher = GlobBuilder::new(glob)
        .literal_separator(true)
        .build()?
        .compile_matcher();
    let depth = if glob.contains("**") {
        usize::MAX
    } else {
        glob.split('/').count()
    };
    let mut entries = WalkDir::new(folder)
        .min_depth(1)
        .max_depth(depth)
        .into_iter();
    let mut found = Vec::new();
    while let Some(entry) = entries.next() {
        match entry {
            Ok(entry) => {
                if !entry
                    .path()
                    .strip_prefix(folder)
                    .is_ok_and(|path| matcher.is_match(path))
                {
                    continue;
                }
                if entry.file_type().is_dir() {
                    entries.skip_current_dir();
                }
                found.push(entry.into_path());
            }
            // The command could make a folder of the user's readable again, so it is denied whole.
            Err(error) => {
                if let Some(unreadable) = error.path()
                    && is_the_users(unreadable)
                {
                    found.push(unreadable.to_owned());
                }
            }
        }
        ensure!(
            found.len() <= MAX_GLOB_MATCHES,
            "it matches more than {MAX_GLOB_MATCHES} paths; deny their folder instead"
        );
    }
    Ok(found)
}

fn is_the_users(path: &Path) -> bool {
    let user = rustix::process::getuid().as_raw();
    path.metadata().is_ok_and(|metadata| metadata.uid() == user)
}
