//! `outgate changes` and `outgate undo`, and what `run` says about a snapshot.

pub(in crate::cli) mod changes;
pub(super) mod json;
pub(super) mod summary;
mod text;
pub(in crate::cli) mod undo;

use std::path::Path;

use anyhow::{Context as _, Result};
use outgate_snapshot::{Project, Run};

use crate::context::Context;
use crate::session::snapshot_store;
use crate::settings::{Retention, Settings, Sources};

/// The project that `--project` names, or else the nearest one around the current folder.
fn find_project(named: Option<&Path>, context: &Context) -> Result<Project> {
    let store = snapshot_store(retention(context), context)?;
    if let Some(folder) = named {
        return Ok(store.project(context.with_project(folder)?.project()?));
    }
    let here = context.directory()?;
    let around = store.project_around(here)?;
    Ok(around.unwrap_or_else(|| store.project(here)))
}

/// No mistake in a policy stands in the way of an undo, and the project's own policy is not read.
fn retention(context: &Context) -> Retention {
    let sources = Sources {
        has_no_project: true,
        ..Sources::default()
    };
    match Settings::load(&sources, context) {
        Ok(settings) => settings.snapshots,
        Err(error) => {
            tracing::warn!("the default limits of snapshots apply: {:#}", error.0);
            Retention::default()
        }
    }
}

fn open_run(project: &Project, number: Option<u64>) -> Result<Run> {
    // A walk holds a descriptor for each level of the tree.
    crate::engine::raise_descriptor_limit();
    let number = match number {
        Some(number) => number,
        None => project.last_run()?.with_context(|| no_runs(project))?,
    };
    Ok(project.run(number)?)
}

fn no_runs(project: &Project) -> String {
    let root = text::path(project.root());
    format!("{root} has no snapshots; `outgate run --snapshot` takes one")
}
