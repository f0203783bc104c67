//! An undo that leaves a conflict is not complete, so asking again carries on with the same run.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

use std::fs;
use std::time::Duration;

use outgate_snapshot::{Conflicts, Limits, Start, Store};

/// Each new ignored folder gets a note, and an outcome keeps fewer notes than this.
const IGNORED_FOLDERS: usize = 1100;

/// Undoes a run that wrote `work`, which holds `later_text` by then. Gives the next run to undo.
fn last_run_after_an_undo(later_text: &str) -> u64 {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let top = folder.path().canonicalize().unwrap();
    let root = top.join("project");
    fs::create_dir(&root).unwrap();
    fs::write(root.join(".gitignore"), "ignored-*").unwrap();
    fs::write(root.join("work"), "old").unwrap();
    let limits = Limits {
        max_age: Duration::MAX,
        max_size: u64::MAX,
    };
    let project = Store::new(&top.join("store"), limits).project(&root);

    let recording = project.begin(&Start::default()).unwrap();
    for number in 0..IGNORED_FOLDERS {
        fs::create_dir(root.join(format!("ignored-{number}"))).unwrap();
    }
    fs::write(root.join("work"), "the run's").unwrap();
    recording.finish().unwrap();
    fs::write(root.join("work"), later_text).unwrap();

    let undo = project.run(1).unwrap().plan_undo(&[], Conflicts::Copy);
    let notes = undo.unwrap().apply().unwrap().outcome.notes;
    assert!(notes.items().len() < IGNORED_FOLDERS);
    project.last_run().unwrap().unwrap()
}

#[test]
fn a_conflict_counts_even_if_its_note_is_not_kept() {
    assert_eq!(last_run_after_an_undo("the run's"), 2);
    assert_eq!(last_run_after_an_undo("the user's"), 1);
}
