//! Gives a coding agent a folder of its own in each project, in place of the user's.
//!
//! The user's folder holds settings, hooks and programs that an unsandboxed agent would load, so the
//! command never writes it. The stand-in lasts, and is a plain folder, so that overlapping runs share
//! it as they would the real one. Settings are carried into it, and only the login is carried back.

mod folder;
mod login;
mod merge;
mod settings;
mod surroundings;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use outgate_sandbox::{Access, Effect, Rank, Rules};

use self::folder::Folder;
pub(crate) use self::login::LoginKeeper;
use self::login::{Login, LoginAccess, LoginFile};
use self::surroundings::Surroundings;
use crate::confine::reject_symlinks;
use crate::context::Context;
use crate::settings::{Agent, Mode, Settings};

/// What agents load from a project. They start the programs that these name.
const PROJECTS_SETTINGS: [&str; 4] = [".claude", ".codex", ".agents", ".mcp.json"];

/// One agent's three folders.
struct Folders {
    /// The user's own.
    real: PathBuf,
    /// What the command finds there. It can change anything in it, at any time.
    stand_in: Folder,
    /// Each setting as it was when it was last carried in. The command cannot see this one.
    carried: Folder,
}

/// Fills each agent's stand-in, and adds the rules that show it.
pub(crate) fn prepare(
    settings: &Settings,
    context: &Context,
    rules: &mut Rules,
) -> Result<Option<LoginKeeper>> {
    if settings.agents.is_empty() {
        return Ok(None);
    }
    ensure!(
        !context.is_nested(),
        "an agent's folder cannot be kept from inside a sandbox; give the profile to the outer run"
    );
    let surroundings = Surroundings::of(settings, context, rules)?;
    for path in projects_settings(settings, context)? {
        rules.paths.access(path, Access::DenyWrite, Rank::Default);
    }
    let mut logins = Vec::new();
    for agent in &settings.agents {
        let login = prepare_one(agent, &surroundings, settings, context, rules)
            .with_context(|| format!("cannot set up the folder of {}", agent.name))?;
        logins.extend(login);
    }
    LoginKeeper::start(logins).map(Some)
}

/// The paths that must not be left in place if a run with an agent creates them.
pub(crate) fn projects_settings(settings: &Settings, context: &Context) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    if !settings.agents.is_empty() {
        let project = context.project()?;
        for folder in context.folders_inside_project()?.chain([project]) {
            paths.extend(PROJECTS_SETTINGS.map(|name| folder.join(name)));
        }
    }
    Ok(paths)
}

fn prepare_one(
    agent: &Agent,
    surroundings: &Surroundings,
    settings: &Settings,
    context: &Context,
    rules: &mut Rules,
) -> Result<Option<Login>> {
    let moved = moved_folder(agent, context);
    let mut outside_files = Vec::new();
    if moved.is_none() {
        for file in &agent.files {
            outside_files.push(context.user_path(file, Path::new("/"))?);
        }
    }
    let usual = context.user_path(&agent.folder, Path::new("/"))?;
    let named = moved.unwrap_or(usual);
    let real = real_folder(&named, surroundings, context)?;
    let login_file = match &agent.login {
        Some(name) => Some(LoginFile::find(name, &real, surroundings)?),
        None => None,
    };
    let store = store_of(agent, login_file.as_ref(), settings, context)?;
    let folders = Folders::open(real, &store)?;

    let turn = folders.carried.lock()?;
    let in_place = settings::carry_in(agent, &outside_files, &folders, surroundings)?;
    drop(turn);

    let stand_in = folders.stand_in.path();
    let paths = &mut rules.paths;
    paths.add(&named, Effect::StandIn(stand_in.to_owned()));
    for path in outside_files.iter().chain([&named]) {
        paths.access(path, Access::DenyWrite, Rank::User);
    }
    for target in in_place.link_targets {
        paths.access(target, Access::DenyWrite, Rank::Default);
    }
    for subfolder in in_place.subfolders {
        paths.add(subfolder, Effect::Cache);
    }
    if let Some(variable) = &agent.variable {
        let place = if surroundings.has_mounts {
            &named
        } else {
            stand_in
        };
        rules.variables.insert(variable.into(), place.into());
    }
    let Some(login_file) = login_file else {
        return Ok(None);
    };
    let login = Login::open(login_file, folders)?;
    if let Some(login) = &login {
        // It is among the stores that are hidden by default.
        rules
            .paths
            .access(&login.file.path, Access::Read, Rank::User);
    }
    Ok(login)
}

/// A relative value would lead into the project.
fn moved_folder(agent: &Agent, context: &Context) -> Option<PathBuf> {
    let value = context.variable(agent.variable.as_ref()?)?;
    Path::new(value).is_absolute().then(|| value.into())
}

fn store_of(
    agent: &Agent,
    login: Option<&LoginFile>,
    settings: &Settings,
    context: &Context,
) -> Result<PathBuf> {
    let mut store = context.agents_store().context("HOME is not set")?;
    store.push(&agent.name);
    // A read-only run must leave nothing for a later, more trusted one to pick up.
    if settings.mode == Some(Mode::ReadOnly) {
        store.push("read-only");
    }
    // Another run would carry the login into a shared stand-in, and out of it.
    match login.map(|login| login.access) {
        Some(LoginAccess::Hidden) => store.push("hidden-login"),
        Some(LoginAccess::ReadOnly) => store.push("read-only-login"),
        Some(LoginAccess::Shared) | None => {}
    }
    Ok(store)
}

/// The real path of the user's folder.
fn real_folder(named: &Path, surroundings: &Surroundings, context: &Context) -> Result<PathBuf> {
    let real = reject_symlinks(named, &surroundings.suspect)?;
    ensure!(!surroundings.hides(&real), "a rule hides {real:?}");
    ensure!(
        !context.project()?.starts_with(&real),
        "the project lies in {real:?}, which the command does not get to see"
    );
    Ok(real)
}

impl Folders {
    fn open(real: PathBuf, store: &Path) -> Result<Self> {
        // Only a folder that exists can be covered, and a login made inside is saved there.
        Folder::open(&real)?;
        Ok(Self {
            real,
            stand_in: Folder::open(&store.join("folder"))?,
            carried: Folder::open(&store.join("carried"))?,
        })
    }
}
