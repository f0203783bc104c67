//! What a shim does when it is run.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use outgate_sandbox::resolve;

use super::script;
use crate::cli::commands::run::{self, Entry};
use crate::cli::flags::RunShim;
use crate::config::{profiles, project};
use crate::context::Context;
use crate::files::is_absent;
use crate::output::say;
use crate::registry::{self, Manager};
use crate::settings::Sources;
use crate::status::{CANNOT_RUN, NOT_FOUND};

pub(in crate::cli) fn main(shim: RunShim, context: Context) -> Result<u8> {
    let name = &shim.name;
    let path = context.variable("PATH").unwrap_or_default();
    let Some(program) = script::real_program(name, path) else {
        say(format_args!("{name} is not installed; only its shim is"));
        return Ok(NOT_FOUND);
    };
    if outgate_sandbox::is_inside_a_sandbox() {
        let error = Command::new(&program).args(shim.arguments).exec();
        say(format_args!("cannot run {program:?}: {error}"));
        return Ok(CANNOT_RUN);
    }

    let mut sources = Sources::default();
    if let Some(manager) = registry::with_command(name) {
        sources.registry.push(manager.name.to_owned());
        if project::closest_trusted(context.directory()?, &context)?.is_none() {
            sources.project = managers_project(manager, &context)?;
        }
    }
    if profiles::exists(name, &context) {
        sources.profile.push(name.clone());
    }
    let mut command = vec![OsString::from(program)];
    command.extend(shim.arguments);
    run::confine(command, sources, Entry::Shim, context)
}

/// The folder above this one in which the manager will write, as it does when it is run in `src`.
fn managers_project(manager: &Manager, context: &Context) -> Result<Option<PathBuf>> {
    let here = context.directory()?;
    let candidates = possible_projects(here, context);
    let closest_with = |names: &[&str]| {
        let holds_one = |folder: &&Path| names.iter().any(|name| folder.join(name).is_file());
        candidates.iter().copied().find(holds_one)
    };
    let is_in_a_repository = candidates.last().is_some_and(|top| is_a_repository(top));
    let found = if is_in_a_repository {
        // A workspace's members have manifests too, but only its root has a lockfile.
        closest_with(manager.lockfiles).or_else(|| closest_with(manager.manifests))
    } else {
        // Here a lockfile further up may be a stray one, in the folder of all the user's projects.
        closest_with(&[manager.lockfiles, manager.manifests].concat())
    };
    let Some(project) = found.filter(|&folder| folder != here) else {
        return Ok(None);
    };
    if !is_in_a_repository {
        say(format_args!("the project is {}", project.display()));
    }
    Ok(Some(project.to_owned()))
}

fn is_a_repository(folder: &Path) -> bool {
    !is_absent(&folder.join(".git"))
}

/// `here` and the folders above it, as far as its repository reaches. A stray manifest must never
/// make the home writable, or a folder that is shared with others, such as `/tmp`.
fn possible_projects<'a>(here: &'a Path, context: &Context) -> Vec<&'a Path> {
    const WRITABLE_BY_ALL: u32 = 0o002;
    let home = context.home().map(|home| resolve(home).path);
    let user = rustix::process::geteuid().as_raw();
    let mut folders = Vec::new();
    for folder in here.ancestors() {
        let holds_the_home = home.as_ref().is_none_or(|home| home.starts_with(folder));
        let is_the_users = folder
            .metadata()
            .is_ok_and(|found| found.uid() == user && found.mode() & WRITABLE_BY_ALL == 0);
        if holds_the_home || !is_the_users {
            break;
        }
        folders.push(folder);
        if is_a_repository(folder) {
            break;
        }
    }
    folders
}
