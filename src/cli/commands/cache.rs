//! `outgate cache`: lists and removes the projects' cache layers.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use bytesize::ByteSize;
use outgate_sandbox::{Caches, Cleaning, ProjectCaches, resolve};
use serde_json::json;

use crate::cli::flags::{Cache, CacheAction};
use crate::config::project;
use crate::context::Context;
use crate::output::standard_output::{self, show};
use crate::output::{self, printable, say};

/// This much of their fingerprint tells one set of package rules from another.
const RULES_SHOWN: usize = 8;

/// The stores that one command is about.
struct Chosen {
    caches: Caches,
    found: Vec<ProjectCaches>,
    /// This becomes 1 if a store could not be read or removed. The others are still dealt with.
    status: u8,
}

pub(in crate::cli) fn main(arguments: &Cache, context: &Context) -> Result<u8> {
    let folder = context.caches_folder().context("HOME is not set")?;
    let mut named = None;
    if let Some(project) = &arguments.project {
        // The layers of a project that has been deleted can be named too.
        named = Some(resolve(&std::path::absolute(project)?).path);
    }
    match arguments.action {
        CacheAction::List { json } => {
            let chosen = Chosen::find(&folder, named.as_deref(), context)?;
            if json {
                print_json(&chosen.found)?;
            } else {
                print_table(&chosen.found)?;
            }
            Ok(chosen.status)
        }
        CacheAction::Clean { all: true } => {
            anyhow::ensure!(named.is_none(), "give --all or --project, not both");
            Chosen::find(&folder, None, context)?.clean("any project")
        }
        CacheAction::Clean { all: false } => {
            let project = match named {
                Some(project) => project,
                None => enclosing_project(context)?,
            };
            Chosen::find(&folder, Some(&project), context)?.clean(&printable_path(&project))
        }
    }
}

/// The trusted project, or else the closest folder with layers, up to the top of the repository.
fn enclosing_project(context: &Context) -> Result<PathBuf> {
    let start = context.directory()?;
    if let Some(trusted) = project::closest_trusted(start, context)? {
        return Ok(trusted.root);
    }
    for folder in start.ancestors() {
        for store in stores_of(folder, context)? {
            if store.try_exists()? {
                return Ok(folder.to_owned());
            }
        }
        // A home with layers is no project of the folders in it.
        if folder.join(".git").exists() || folder.parent() == context.home() {
            break;
        }
    }
    Ok(start.to_owned())
}

/// The project's own store, which need not exist, and those for its runs under package rules.
fn stores_of(project: &Path, context: &Context) -> Result<Vec<PathBuf>> {
    let stores = context.package_stores_of(project);
    let mut stores = stores.context("cannot list the cache layers")?;
    stores.extend(context.layer_store_of(project));
    Ok(stores)
}

impl Chosen {
    /// Finds the store of `project`, or of every project. The one used last comes first.
    fn find(folder: &Path, project: Option<&Path>, context: &Context) -> Result<Self> {
        let caches = Caches::at(folder);
        let stores = match project {
            Some(project) => stores_of(project, context)?,
            None => (caches.stores()).with_context(|| format!("cannot list {folder:?}"))?,
        };
        let mut found = Vec::new();
        let mut status = 0;
        for store in stores {
            match caches.describe(&store) {
                Ok(described) => found.extend(described),
                Err(error) => {
                    say(format_args!("cannot read {store:?}: {error}"));
                    status = 1;
                }
            }
        }
        // A store of version 1 has no record of its project, but is named after it.
        let here = project.or(context.project().ok());
        for folder in here.into_iter().flat_map(Path::ancestors) {
            let store = context.layer_store_of(folder);
            if let Some(one) = found
                .iter_mut()
                .find(|one| Some(&one.store) == store.as_ref())
            {
                one.project = Some(folder.to_owned());
            }
        }
        found.sort_by_key(|one| std::cmp::Reverse(one.last_use));
        Ok(Self {
            caches,
            found,
            status,
        })
    }

    fn clean(mut self, scope: &str) -> Result<u8> {
        if self.found.is_empty() && self.status == 0 {
            show(&format!("No cache layers are kept for {scope}."))?;
        }
        for one in &self.found {
            let size = ByteSize::b(one.bytes);
            let name = name_of(one);
            match self.caches.clean(&one.store) {
                Ok(Cleaning::Removed) => show(&format!("Freed {size} of {name}"))?,
                Ok(Cleaning::InUse) => show(&format!("Left {size} of {name}: a run is using it"))?,
                Err(error) => {
                    say(format_args!("cannot remove the layers of {name}: {error}"));
                    self.status = 1;
                }
            }
        }
        if let Err(error) = self.caches.finish_cleaning() {
            say(format_args!("cannot free all of the space: {error}"));
            self.status = 1;
        }
        Ok(self.status)
    }
}

fn print_table(found: &[ProjectCaches]) -> io::Result<()> {
    if found.is_empty() {
        return show("No cache layers are kept.");
    }
    let row = |size: &str, time: &str, name: &str| show(&format!("{size:>10}  {time:20}  {name}"));
    row("SIZE", "LAST USE", "PROJECT")?;
    for one in found {
        let mut time = humantime::format_rfc3339_seconds(one.last_use).to_string();
        if one.is_in_use {
            time = "in use".to_owned();
        }
        row(&ByteSize::b(one.bytes).to_string(), &time, &name_of(one))?;
    }
    if found.len() > 1 {
        let size = ByteSize::b(total(found)).to_string();
        show(&format!("{size:>10}  in all"))?;
    }
    Ok(())
}

fn print_json(found: &[ProjectCaches]) -> io::Result<()> {
    let mut projects = Vec::new();
    for one in found {
        projects.push(json!({
            "path": one.project.as_deref().map(Path::to_string_lossy),
            "bytes": one.bytes,
            "last_use": humantime::format_rfc3339_seconds(one.last_use).to_string(),
            "in_use": one.is_in_use,
            "store": one.store.to_string_lossy(),
        }));
    }
    let whole = json!({ "projects": projects, "bytes": total(found) });
    standard_output::write(format!("{}\n", output::json::compact(&whole)))
}

fn total(found: &[ProjectCaches]) -> u64 {
    found.iter().map(|one| one.bytes).sum()
}

fn name_of(one: &ProjectCaches) -> String {
    let Some(project) = &one.project else {
        let name = one.store.file_name().unwrap_or_default();
        return format!("{} (path unknown)", printable_path(name.as_ref()));
    };
    let project = printable_path(project);
    match Context::package_rules_of_store(&one.store) {
        Some(rules) => format!("{project} (under package rules {rules:.RULES_SHOWN$})"),
        None => project,
    }
}

fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
