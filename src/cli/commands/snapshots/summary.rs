//! What a run changed, in a few lines.

use std::path::{Path, PathBuf};

use anyhow::Result;
use outgate_snapshot::{Change, Changes, Listing, NotSaved};

use super::text;
use crate::context::Context;
use crate::output::{printable, say};
use crate::session::{Report, snapshot_store};
use crate::settings::Retention;

const MAX_ROWS: usize = 30;
const MAX_NAMES_ON_A_LINE: usize = 8;

/// Prints nothing if no snapshot was taken.
pub(in crate::cli) fn print(report: &Report, context: &Context) {
    let Some(number) = report.snapshot else {
        return;
    };
    let project = &report.snapshot_of;
    // If the store cannot be read, the longest form is right in any case.
    let found = default_run(context).unwrap_or_default();
    let found = found.filter(|(root, _)| root == project);
    let project_flag = match found {
        Some(_) => String::new(),
        None => format!(" --project {}", shell_word(project)),
    };
    let mut list = format!("outgate changes {number}{project_flag}");
    let mut undo = format!("outgate undo --run {number}{project_flag}");
    let Some(changes) = &report.changes else {
        say(format_args!("`{undo}` takes the run back"));
        return;
    };
    if found.is_some_and(|(_, last)| last == number) {
        list = "outgate changes".to_owned();
        undo = "outgate undo".to_owned();
    }
    if changes.all.is_empty() {
        say(format_args!("run {number} changed no saved file"));
    } else {
        say(format_args!(
            "run {number} changed {}: {} added, {} modified, {} deleted\n  \
             `{list}` lists them, and `{undo}` takes them back",
            text::count(changes.all.count(), "path"),
            changes.added,
            changes.modified,
            changes.deleted
        ));
    }
    print_warnings(changes);
}

/// The project and the run that a plain `outgate undo` would choose here.
fn default_run(context: &Context) -> Result<Option<(PathBuf, u64)>> {
    let store = snapshot_store(Retention::default(), context)?;
    let Some(project) = store.project_around(context.directory()?)? else {
        return Ok(None);
    };
    let number = project.last_run()?;
    Ok(number.map(|number| (project.root().to_owned(), number)))
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let quoted = shlex::try_quote(&text).unwrap_or_default();
    printable(&quoted)
}

/// Says what needs a look, and what the snapshot does not cover.
pub(super) fn print_warnings(changes: &Changes) {
    if !changes.run_by_tools.is_empty() {
        let row = |change: &Change| text::shortened(row(change));
        let rows = text::rows(&changes.run_by_tools, MAX_ROWS, row);
        say(format_args!(
            "other tools run these, so look at them first:{rows}"
        ));
    }
    print_lost(&changes.lost);
    if !changes.not_saved.is_empty() {
        say(format_args!(
            "not saved: {}",
            on_one_line(&changes.not_saved)
        ));
    }
}

pub(super) fn print_lost(lost: &Listing<NotSaved>) {
    if !lost.is_empty() {
        let names = on_one_line(lost);
        say(format_args!(
            "removed or replaced, and not saved, so they cannot be put back: {names}"
        ));
    }
}

pub(super) fn row(change: &Change) -> String {
    let path = text::typed_path(&change.path, change.file_type);
    format!("{:9} {path}", change.kind.word())
}

/// The unexpected come first, and then those nearest to the top, such as `node_modules`.
fn on_one_line(listing: &Listing<NotSaved>) -> String {
    let mut items: Vec<_> = listing.items().iter().collect();
    items.sort_by_key(|item| (item.reason.is_routine(), item.path.iter().count()));
    items.truncate(MAX_NAMES_ON_A_LINE);
    let names: Vec<_> = items.into_iter().map(text::not_saved).collect();
    match listing.count() - names.len() as u64 {
        0 => names.join(", "),
        more => format!("{}, and {more} more", names.join(", ")),
    }
}
