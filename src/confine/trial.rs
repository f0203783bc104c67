//! What sets a discovery's sandbox apart: the project plays no part, and the caches look cold.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;
use outgate_sandbox::{Access, Effect, Rank, Rules, Sharing};

use super::{files, git};
use crate::context::{Context, Variables};
use crate::registry::{Manager, is_from_project};

/// A manager cannot run without these, so they are never taken for the project.
const SYSTEM_FOLDERS: [&str; 3] = ["/tmp", "/usr", "/etc"];

pub(super) fn adjust(manager: &Manager, context: &Context, rules: &mut Rules) -> Result<()> {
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
    for logins in context.all_paths("~/.netrc|$NETRC") {
        rules.paths.access(logins, Access::Read, Rank::User);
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
