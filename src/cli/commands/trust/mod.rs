//! `outgate trust`: shows what a project's policy opens, and records that the user accepts it.

mod openings;

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};

use super::lines::answer_is_yes;
use crate::cli::flags::Trust;
use crate::config::project::{self, FILE_NAME, Policy, Record};
use crate::context::Context;
use crate::output::standard_output::{self, show};

const DECLINED: u8 = 1;

pub(in crate::cli) fn main(arguments: &Trust, context: &Context) -> Result<u8> {
    ensure!(
        !context.is_nested(),
        "a project cannot be trusted from inside a sandbox"
    );
    let context = match &arguments.project {
        Some(project) => &context.with_project(project)?,
        None => context,
    };
    let store = context.trust_folder().context("HOME is not set")?;
    if arguments.revoke {
        return revoke(&store, context.project()?);
    }
    let file = project::closest_file(context.project()?)
        .with_context(|| format!("there is no {FILE_NAME} in this folder or above it"))?;
    let root = file.parent().unwrap_or(&file);
    project::reject_store_inside(root, context)?;

    // The record is of the very text that is shown, whatever the file holds by the time of the answer.
    let text = Policy::read_text(root)?;
    let policy = Policy::parse(root, &text, context)?;
    let record = Record::of(root, &text, &policy.settings)?;
    show(&format!(
        "{} would add this to your policy:",
        file.display()
    ))?;
    for line in openings::describe(root, &policy, context)? {
        show(&format!("  {line}"))?;
    }
    if !arguments.yes && !is_confirmed()? {
        show("It is not trusted.")?;
        return Ok(DECLINED);
    }
    record.write(&Record::path(&store, root))?;
    show("It is trusted until it changes. `outgate trust --revoke` takes that back.")?;
    Ok(0)
}

/// A record need not be readable in order to be removed.
fn revoke(store: &Path, start: &Path) -> Result<u8> {
    for root in start.ancestors() {
        let record = Record::path(store, root);
        match std::fs::remove_file(&record) {
            Ok(()) => {
                let file = root.join(FILE_NAME);
                show(&format!("{} is no longer trusted.", file.display()))?;
                return Ok(0);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                return Err(error).with_context(|| format!("cannot remove {}", record.display()));
            }
        }
    }
    show("No policy in this folder or above it is trusted.")?;
    Ok(0)
}

fn is_confirmed() -> Result<bool> {
    ensure!(
        io::stdin().is_terminal(),
        "there is no terminal to ask on; add --yes to trust it"
    );
    standard_output::write("Trust it? [y/N] ")?;
    ensure!(
        !standard_output::has_reader_left(),
        "the policy could not be shown in full, so it is not trusted"
    );
    Ok(answer_is_yes(&mut io::stdin().lock())?)
}
