//! What sets a discovery's sandbox apart: the project plays no part, the caches look cold, and the
//! manager has no proxy of its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context as _, Result};
use outgate_sandbox::{Access, Effect, Rank, Rules, Sharing, resolve};

use super::{files, git, tokens};
use crate::context::{Context, Variables};
use crate::registry::{Location, Manager, UserSettings, is_from_project};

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
            || folder.ends_with("node_modules/.bin")
            || folder.parent().map(Path::as_os_str) == virtual_environment.as_deref()
    };
    if let Some(path) = variables.get_mut(OsStr::new("PATH")) {
        let others = std::env::split_paths(path).filter(|folder| !is_the_projects(folder));
        *path = std::env::join_paths(others)?;
    }
    Ok(())
}
