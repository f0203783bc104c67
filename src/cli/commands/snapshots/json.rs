//! Changes and runs as JSON, for `changes --json` and for `--report`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use outgate_snapshot::{Change, Changes, FileType, Listing, NotSaved, RunState, RunSummary};
use serde_json::{Map, Value, json};

use super::text;
use crate::session::Report;

/// The report's `changes`.
pub(in crate::cli) fn changes_in(report: &Report) -> Value {
    let changes = report
        .changes
        .iter()
        .flat_map(|changes| changes.all.items());
    changes.map(change).collect()
}

/// The report's `snapshot`, which has only the run's number if its changes could not be found.
pub(in crate::cli) fn snapshot_in(report: &Report) -> Value {
    let Some(number) = report.snapshot else {
        return Value::Null;
    };
    let mut object = Map::new();
    object.insert("run".into(), number.into());
    if let Some(changes) = &report.changes {
        object.extend(overview(changes));
    }
    object.into()
}

/// Everything about the changes but their list.
pub(super) fn overview(changes: &Changes) -> Map<String, Value> {
    let totals = json!({
        "changes": changes.all.count(),
        "run_by_tools": changes.run_by_tools.count(),
        "not_saved": changes.not_saved.count(),
        "lost": changes.lost.count(),
    });
    let mut object = Map::new();
    object.insert("totals".into(), totals);
    object.insert("run_by_tools".into(), list(&changes.run_by_tools, change));
    object.insert("not_saved".into(), list(&changes.not_saved, not_saved));
    object.insert("lost".into(), list(&changes.lost, not_saved));
    object
}

pub(super) fn run(run: &RunSummary) -> Map<String, Value> {
    let state = match run.state {
        RunState::Running => "running",
        RunState::Finished(_) => "finished",
        RunState::Interrupted => "interrupted",
    };
    let mut object = Map::new();
    object.insert("run".into(), run.number.into());
    object.insert("command".into(), text::command(run).into());
    object.insert("time".into(), text::time(run.started).into());
    object.insert("state".into(), state.into());
    object
}

pub(super) fn change(change: &Change) -> Value {
    let mut object = Map::new();
    object.insert("kind".into(), change.kind.word().into());
    add_path(&change.path, change.file_type, &mut object);
    object.into()
}

fn not_saved(item: &NotSaved) -> Value {
    let mut object = Map::new();
    add_path(&item.path, item.file_type, &mut object);
    object.insert("message".into(), item.reason.to_string().into());
    object.into()
}

fn list<T>(listing: &Listing<T>, describe: fn(&T) -> Value) -> Value {
    listing.items().iter().map(describe).collect()
}

fn add_path(path: &Path, file_type: FileType, object: &mut Map<String, Value>) {
    object.insert("path".into(), path.to_string_lossy().into());
    // A JSON string cannot hold such a name.
    if path.to_str().is_none() {
        let encoded = STANDARD.encode(path.as_os_str().as_bytes());
        object.insert("path_base64".into(), encoded.into());
    }
    let word = match file_type {
        FileType::File => "file",
        FileType::Folder => "folder",
        FileType::Link => "link",
        FileType::Special => "special",
    };
    object.insert("type".into(), word.into());
}
