//! What sets a discovery's sandbox apart: the project plays no part, the caches look cold, and the
//! manager has no proxy of its own.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context as _, Result};
use outgate_sandbox::{Access, Effect, Rank, Rules, Sharing, resolve};

use super::{files, git, roots, tokens};
use crate::context::{Context, Variables};
use crate::registry::{HostsFrom, Location, Manager, UserSettings, is_from_project, is_inside_npm};

/// A manager cannot run without these, so they are never taken for the project.
const SYSTEM_FOLDERS: [&str; 3] = ["/tmp", "/usr", "/etc"];

pub(super) fn adjust(
    manager: &'static Manager,
    context: &Context,
    rules: &mut Rules,
) -> Result<()> {
    let project = project_to_hide(context)?;
    if let Some(project) = project {
        rules.paths.access(project, Access::DenyRead, Rank::User);
    }
    drop_projects_variables(project, context, &mut rules.variables)?;
    for place in manager.cold {
        if let Some(cache) = context.first_path(place) {
            rules.paths.add(cache, Effect::Private(Sharing::Owner));
        }
    }
    // git, which any manager may run, reads `.netrc`.
    for place in manager.stores().chain(["~/.netrc|$NETRC"]) {
        for store in context.all_paths(place) {
            let real_path = resolve(&store).path;
            if !project.is_some_and(|project| real_path.starts_with(project)) {
                rules.paths.access(store, Access::Read, Rank::User);
            }
        }
    }
    remove_proxies(&UserSettings::of(manager, context), rules)
}

/// Warns of each of the manager's files that discovery has to do without, because the project
/// could have written it. Returns whether its answer still holds for other projects.
pub(crate) fn check_what_a_trial_misses(
    manager: &'static Manager,
    user_settings: &UserSettings,
    context: &Context,
) -> Result<bool> {
    let name = manager.name;
    let project = project_to_hide(context)?;
    let is_hidden = |path: &Path| {
        let resolved = resolve(path);
        let mut steps = resolved.links.iter().chain([&resolved.path]);
        steps.any(|step| project.is_some_and(|project| step.starts_with(project)))
    };

    let mut stores = roots::stores_of(manager, user_settings, context);
    stores.extend(roots::runtimes_stores(manager, context));
    for path in stores.iter().filter_map(|store| store.path()) {
        if is_hidden(path) {
            tracing::warn!(
                "{name}'s trial fetch goes without the roots in {}, because the project could \
                 have written them; keep them outside it",
                path.display()
            );
        }
    }

    let own_settings = UserSettings::of(manager, context);
    let mut missed: BTreeSet<_> = own_settings
        .files()
        .filter(|file| is_hidden(file))
        .collect();
    if manager.hosts_from == HostsFrom::Settings {
        for source in user_settings.untrusted_sources(manager) {
            if source.entries().any(|(_, role)| role.names_hosts()) {
                missed.extend(source.location.path());
            }
        }
    }
    for file in &missed {
        tracing::warn!(
            "{} does not count towards {name}'s hosts, because the command could write it, and so \
             they are not stored; name them with --allow, or run once where it cannot",
            file.display()
        );
    }
    Ok(missed.is_empty())
}

/// With a proxy of its own, the manager would contact only that, and it would pass for the registry.
fn remove_proxies(user_settings: &UserSettings, rules: &mut Rules) -> Result<()> {
    for source in &user_settings.sources {
        let edits = tokens::proxy_removals(source);
        if edits.is_empty() {
            continue;
        }
        let content = source.document.edited(edits);
        let content = content.with_context(|| source.location.to_string())?;
        match &source.location {
            Location::File(path) | Location::Store(path) => {
                rules.paths.add(path, Effect::Redact(content));
            }
            Location::Variable(name) => {
                let was_set = rules.variables.remove(OsStr::new(name)).is_some();
                if was_set && !content.is_empty() {
                    let value = OsString::from_vec(content);
                    rules.variables.insert(name.into(), value);
                }
            }
        }
    }
    // These may name a proxy too. The command will not see them either.
    for unusable in &user_settings.unusable {
        if let Some(path) = unusable.location.path() {
            rules.paths.access(path, Access::DenyRead, Rank::Default);
        }
    }
    Ok(())
}

fn project_to_hide(context: &Context) -> Result<Option<&Path>> {
    let folder = context.project()?;
    let project = git::work_tree(folder, context).unwrap_or(folder);
    // A folder that holds the home also holds the user's own settings and programs.
    if files::holds_the_home(project, context) || SYSTEM_FOLDERS.map(Path::new).contains(&project) {
        return Ok(None);
    }
    Ok(Some(project))
}

fn drop_projects_variables(
    project: Option<&Path>,
    context: &Context,
    variables: &mut Variables,
) -> Result<()> {
    variables.retain(|name, _| !is_from_project(&name.to_string_lossy(), context));
    let virtual_environment = variables.remove(OsStr::new("VIRTUAL_ENV"));
    let is_the_projects = |folder: &Path| {
        !folder.is_absolute()
            || project.is_some_and(|project| folder.starts_with(project))
            || is_a_workspaces_bin(folder, context)
            || folder.parent().map(Path::as_os_str) == virtual_environment.as_deref()
    };
    if let Some(path) = variables.get_mut(OsStr::new("PATH")) {
        let others = std::env::split_paths(path).filter(|folder| !is_the_projects(folder));
        *path = std::env::join_paths(others)?;
    }
    Ok(())
}

/// A package's workspace may lie above it, with no repository to show that. Inside `npm run`, npm
/// has put such folders on `PATH` itself. Any other is one where the user installed a manager.
fn is_a_workspaces_bin(folder: &Path, context: &Context) -> bool {
    if !folder.ends_with("node_modules/.bin") {
        return false;
    }
    let package = resolve(folder.ancestors().nth(2).unwrap_or(folder)).path;
    let holds_the_project = context
        .project()
        .is_ok_and(|project| project.starts_with(&package));
    is_inside_npm(context) || (holds_the_project && !files::holds_the_home(&package, context))
}
