//! `outgate undo`: takes a run's changes back.

use std::io::{self, IsTerminal};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use outgate_snapshot::{Conflicts, Left, Note, Outcome, Project, RunState, Undone};

use super::{find_project, open_run, summary, text};
use crate::cli::commands::lines::answer_is_yes;
use crate::cli::flags::Undo;
use crate::context::Context;
use crate::output::{say, standard_error};

/// The status when something that should have been undone was not.
const INCOMPLETE: u8 = 1;
const MAX_PREVIEW_ROWS: usize = 30;

pub(in crate::cli) fn main(arguments: &Undo, context: &Context) -> Result<u8> {
    let project = find_project(arguments.project.as_deref(), context)?;
    let mut paths = Vec::new();
    for path in &arguments.paths {
        paths.push(in_project(path, &project, context)?);
    }
    let conflicts = if arguments.force {
        Conflicts::Overwrite
    } else if arguments.as_copy {
        Conflicts::Copy
    } else {
        Conflicts::Leave
    };
    let undo = open_run(&project, arguments.run)?.plan_undo(&paths, conflicts)?;
    let run = undo.run().summary().clone();
    if run.state == RunState::Interrupted {
        say(format_args!(
            "run {} was interrupted, so the times of files tell its changes from later ones",
            run.number
        ));
    }
    if undo.has_work() && !arguments.yes {
        say(format_args!(
            "run {} in {}: {}{}",
            run.number,
            text::path(project.root()),
            text::short_command(&run),
            preview(undo.expected())
        ));
        if !is_confirmed()? {
            say("nothing was changed");
            return Ok(INCOMPLETE);
        }
    }
    let undone = undo
        .apply()
        .context("cannot save the project as it is now, so nothing was changed")?;
    print(run.number, &undone);
    if undone.outcome.left.is_empty() {
        return Ok(0);
    }
    Ok(INCOMPLETE)
}

/// A path starts at the current folder if that is in the project, and otherwise at the project.
/// No link is followed, because the command may have planted it.
fn in_project(path: &Path, project: &Project, context: &Context) -> Result<PathBuf> {
    let root = project.root();
    let start = match context.directory() {
        Ok(here) if here.starts_with(root) => here,
        _ => root,
    };
    let mut plain = PathBuf::new();
    for component in start.join(path).components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    match plain.strip_prefix(root) {
        Ok(inner) => Ok(inner.to_owned()),
        Err(_) => bail!("{path:?} is not in the project {root:?}"),
    }
}

fn preview(outcome: &Outcome) -> String {
    let restored = text::rows(&outcome.restored, MAX_PREVIEW_ROWS, |path| {
        format!("put back  {}", short(path))
    });
    let removed = text::rows(&outcome.removed, MAX_PREVIEW_ROWS, |path| {
        format!("remove    {}", short(path))
    });
    let left = text::rows(&outcome.left, MAX_PREVIEW_ROWS, |(path, why)| {
        format!("leave     {}: {why}", short(path))
    });
    let notes = text::rows(&outcome.notes, MAX_PREVIEW_ROWS, note_row);
    [restored, removed, left, notes].concat()
}

fn is_confirmed() -> Result<bool> {
    let input = io::stdin();
    ensure!(
        input.is_terminal(),
        "there is no terminal to ask on, so nothing was changed; add --yes"
    );
    standard_error::write("Undo this? [y/N] ".to_owned());
    Ok(answer_is_yes(&mut input.lock())?)
}

fn print(run: u64, undone: &Undone) {
    let outcome = &undone.outcome;
    let notes = text::rows(&outcome.notes, usize::MAX, note_row);
    match undone.number {
        Some(number) => say(format_args!(
            "undid run {run}: put back {} and removed {}{notes}\n  \
             `outgate undo --run {number}` takes this back",
            text::count(outcome.restored.count(), "path"),
            outcome.removed.count()
        )),
        None if outcome.left.is_empty() => {
            say(format_args!("run {run} has nothing to undo{notes}"));
        }
        None => say(format_args!("nothing was changed{notes}")),
    }
    if let Some(error) = &undone.not_stored {
        tracing::warn!("the undo could not be recorded in full, but can be taken back: {error}");
    }
    summary::print_lost(&outcome.lost);
    if !outcome.left.is_empty() {
        let rows = text::rows(&outcome.left, usize::MAX, |(path, why)| {
            format!("{}: {why}", short(path))
        });
        say(format_args!(
            "left {} alone:{rows}{}",
            text::count(outcome.left.count(), "path"),
            advice(outcome)
        ));
    }
}

fn advice(outcome: &Outcome) -> &'static str {
    let reasons = || outcome.left.items().iter().map(|(_, why)| why);
    if reasons().any(|why| matches!(why, Left::ChangedSince | Left::FolderInTheWay)) {
        return "\n  --as-copy puts the old version beside the new one, and --force puts it in its place";
    }
    if reasons().any(|why| matches!(why, Left::MovedIn | Left::NoCopy(_) | Left::Hidden)) {
        return "\n  --force undoes those too";
    }
    ""
}

fn note_row((path, note): &(PathBuf, Note)) -> String {
    let words = match note {
        Note::CopiedTo(copy) => {
            format!("changed since the run; the old version is {}", short(copy))
        }
        Note::MovedTo(name) => format!("the folder that was in the way is {}", short(name)),
        Note::Kept => "stays, because it changed since the run".to_owned(),
        Note::Unsaved(reason) => format!("stays, because it is {reason}"),
        Note::Discarded => "goes for good, because no copy of it can be kept".to_owned(),
    };
    format!("{}: {words}", short(path))
}

fn short(path: &Path) -> String {
    text::shortened(text::path(path))
}
