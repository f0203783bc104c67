//! What the command may read and write.

use std::ffi::OsString;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use globset::GlobBuilder;
use outgate_sandbox::{Access, Layout, Rank, resolve};
use walkdir::WalkDir;

use super::environment::Variables;
use super::{git, trust};
use crate::cli::Mode;
use crate::config::{self, PathRule, Settings};
use crate::{places, registry};

/// Other tools run what these hold, outside any sandbox.
const PROTECTED: &[&str] = &[".git", ".codex", ".agents", ".claude", ".aws"];
const MAX_GLOB_MATCHES: usize = 10_000;

/// What every sandbox has, whatever its project.
pub(super) fn base(settings: &Settings) -> Layout {
    let mut layout = Layout::default();
    let runtime_folders = format!(
        "$XDG_RUNTIME_DIR|/run/user/{}",
        rustix::process::getuid().as_raw()
    );
    places::all(&runtime_folders)
        .iter()
        .filter(|folder| folder.is_dir())
        .for_each(|folder| layout.private(folder));
    layout.private(Path::new("/tmp"));
    std::env::home_dir()
        .filter(|home| home.is_absolute())
        .inspect(|home| layout.keep(home));
    registry::caches(&settings.registries)
        .iter()
        .for_each(|cache| layout.cache(cache));
    for path in settings
        .files
        .iter()
        .chain(&settings.deny_lists)
        .chain(&places::config())
    {
        layout.rule(path, Access::DenyWrite, Rank::Always);
    }
    // It holds other projects' caches.
    places::state().inspect(|state| layout.rule(state, Access::DenyRead, Rank::Always));
    show_ssh_settings(&mut layout);
    layout
}

pub(super) fn layout(settings: &Settings, project: &Path) -> Result<Layout> {
    let mode = settings.mode.unwrap_or_default();
    let writable = writable_roots(settings, project);
    // Only what exists can be protected, and what these come to hold would widen later runs.
    for own in [places::config(), places::state()].into_iter().flatten() {
        if mode == Mode::FullAccess
            || writable
                .iter()
                .any(|root| resolve(&own).path.starts_with(root))
        {
            // If the user cannot make it, neither can the command.
            let _ = std::fs::create_dir_all(own);
        }
    }
    let mut layout = base(settings);
    match mode {
        Mode::FullAccess => ["/", "/tmp"]
            .iter()
            .for_each(|root| layout.rule(root.as_ref(), Access::Write, Rank::Default)),
        Mode::ReadOnly => layout.rule(project, Access::DenyWrite, Rank::Default),
        Mode::WorkspaceWrite
            if std::env::home_dir()
                .is_some_and(|home| resolve(&home).path.starts_with(project)) =>
        {
            tracing::warn!(
                "the current folder holds your home, so the command can change your dotfiles; run it in a project"
            );
        }
        Mode::WorkspaceWrite => {}
    }
    // On a tie with the denial above, the project is shown and stays read-only.
    layout.rule(project, Access::Write, Rank::Default);
    git::work_tree(project).inspect(|tree| layout.keep(tree));
    for rule in &settings.paths {
        apply(rule, project, &writable, &mut layout)
            .with_context(|| format!("{}: {:?}", rule.origin, rule.path))?;
    }
    for root in writable.iter().filter(|_| mode != Mode::FullAccess) {
        let protected = PROTECTED
            .iter()
            .map(|name| root.join(name))
            .filter(|path| root == project || path.exists());
        protected.for_each(|path| layout.rule(&path, Access::DenyWrite, Rank::Default));
        let repository = if git::is_repository(root) {
            root.clone()
        } else {
            root.join(".git")
        };
        git::protect(&repository, writable.contains(&repository), &mut layout)?;
    }
    Ok(layout)
}

/// The project, and each path that a rule lets the command write.
pub(crate) fn writable_roots(settings: &Settings, project: &Path) -> Vec<PathBuf> {
    let written = settings
        .paths
        .iter()
        .filter(|rule| rule.access == config::Access::Write);
    let written = written
        .filter_map(|rule| places::user_path(&rule.path, project).ok())
        .map(|path| resolve(&path).path);
    [project.to_owned()].into_iter().chain(written).collect()
}

/// Resolves a path that is about to be opened up or written to. An earlier run, or the repository,
/// may have planted a link on the way, so one in a writable folder is refused.
pub(crate) fn unplanted(path: &Path, writable: &[PathBuf]) -> Result<PathBuf> {
    let resolved = resolve(path);
    let is_planted = |link: &&PathBuf| {
        !link.starts_with("/dev")
            && !link.starts_with("/proc")
            && writable.iter().any(|root| link.starts_with(root))
    };
    match resolved.links.iter().find(is_planted) {
        Some(link) => {
            bail!(
                "{link:?} is a symlink that a command could have planted; if you mean {:?}, name that",
                resolved.path
            )
        }
        None => Ok(resolved.path),
    }
}

pub(super) fn apply(
    rule: &PathRule,
    project: &Path,
    writable: &[PathBuf],
    layout: &mut Layout,
) -> Result<()> {
    let path = places::user_path(&rule.path, project)?;
    let is_glob = rule.path.contains(['*', '?', '[', '{']);
    if rule.access.denies() {
        let access = if rule.access == config::Access::DenyRead {
            Access::DenyRead
        } else {
            Access::DenyWrite
        };
        let rank = if rule.managed {
            Rank::Always
        } else {
            Rank::User
        };
        let mut paths = if is_glob {
            expand(&rule.path, project)?
        } else {
            Vec::new()
        };
        paths.extend((!is_glob || path.exists()).then_some(path));
        for path in paths {
            match access {
                Access::DenyRead if path == Path::new("/") && !rule.managed => {
                    layout.hide_everything()
                }
                _ => layout.rule(&path, access, rank),
            }
        }
        return Ok(());
    }
    let kind = match path.metadata() {
        Ok(metadata) => metadata.file_type(),
        Err(_) if is_glob => bail!("only a denial can be a glob"),
        // A policy file serves many machines, and leaving a path closed is safe.
        Err(error) if rule.origin.line.is_some() => {
            tracing::warn!("{}: {:?} stays closed: {error}", rule.origin, rule.path);
            return Ok(());
        }
        Err(error) => return Err(error.into()),
    };
    let resolved = unplanted(&path, writable)?;
    match rule.access {
        config::Access::Socket => {
            ensure!(kind.is_socket(), "this is not a Unix socket");
            let name = resolved.to_string_lossy();
            if ["docker", "podman", "containerd", "crio", "lxd"]
                .iter()
                .any(|engine| name.contains(engine))
            {
                tracing::warn!(
                    "{name} controls a container engine such as Docker: through it the command can do all that the engine can, as root"
                );
            }
            layout.socket(&path);
        }
        config::Access::Device => {
            let is_device = kind.is_char_device()
                || kind.is_block_device()
                || (kind.is_dir() && resolved.starts_with("/dev"));
            ensure!(
                is_device && resolved != Path::new("/dev"),
                "this is not a device"
            );
            layout.device(
                &path,
                &resolve(path.parent().unwrap_or(&path))
                    .path
                    .join(path.file_name().unwrap_or_default()),
            );
        }
        config::Access::Write => layout.rule(&path, Access::Write, Rank::User),
        _ => layout.rule(&path, Access::Read, Rank::User),
    }
    Ok(())
}

/// What a glob matches now. This is the only thing that walks a folder.
fn expand(glob: &str, project: &Path) -> Result<Vec<PathBuf>> {
    let first_wildcard = glob.find(['*', '?', '[', '{']).unwrap_or(0);
    let (base, rest) = glob.split_at(
        glob[..first_wildcard]
            .rfind('/')
            .map_or(0, |slash| slash + 1),
    );
    let (base, rest) = (
        places::user_path(base, project)?,
        rest.trim_end_matches('/'),
    );
    let matcher = GlobBuilder::new(rest)
        .literal_separator(true)
        .build()?
        .compile_matcher();
    let depth = if rest.contains("**") {
        usize::MAX
    } else {
        rest.split('/').count()
    };
    let (mut entries, mut found) = (
        WalkDir::new(&base)
            .min_depth(1)
            .max_depth(depth)
            .into_iter(),
        Vec::new(),
    );
    while let Some(entry) = entries.next() {
        match entry {
            Ok(entry)
                if entry
                    .path()
                    .strip_prefix(&base)
                    .is_ok_and(|path| matcher.is_match(path)) =>
            {
                if entry.file_type().is_dir() {
                    entries.skip_current_dir();
                }
                found.push(entry.into_path());
            }
            Ok(_) => {}
            // The command could make a folder of the user's readable again, so it is denied whole.
            Err(error) => {
                let is_own = |path: &&Path| {
                    path.metadata()
                        .is_ok_and(|it| it.uid() == rustix::process::getuid().as_raw())
                };
                found.extend(error.path().filter(is_own).map(Path::to_owned));
            }
        }
        ensure!(
            found.len() <= MAX_GLOB_MATCHES,
            "it matches more than {MAX_GLOB_MATCHES} paths; deny their folder instead"
        );
    }
    Ok(found)
}

/// The program, the folders on `PATH` and the CA files stay usable even if they lie under `/tmp`.
pub(super) fn keep_what_is_named(
    layout: &mut Layout,
    variables: &Variables,
    program: Option<&OsString>,
) {
    let named = trust::VARIABLES
        .iter()
        .chain(&["SSL_CERT_DIR", "PATH"])
        .filter_map(|name| variables.get(&OsString::from(name)));
    let paths = named
        .flat_map(std::env::split_paths)
        .chain(program.map(PathBuf::from));
    paths
        .filter(|path| path.starts_with("/tmp") && resolve(path).links.is_empty())
        .for_each(|path| layout.keep(&path));
}

/// Root's files look like a stranger's in a user namespace, and ssh refuses to include those.
fn show_ssh_settings(layout: &mut Layout) {
    for entry in Path::new("/etc/ssh/ssh_config.d")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
    {
        if let Ok(content) = std::fs::read(entry.path()) {
            layout.file(&entry.path(), content);
        }
    }
}
