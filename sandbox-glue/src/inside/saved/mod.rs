//! Saves the protected paths that no mount protects, and puts them back when the command has ended.
//!
//! A plan is made from the project as it is, and another run's command may have changed that in
//! order to mislead it. So a run also takes on the paths that such a run has saved.

mod folder;
mod restore;
mod store;
mod tree;

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};

use self::restore::restore;
use self::store::{Earlier, Record, Store};
use self::tree::{Budget, Tree};
use crate::error::During;
use crate::plan::Instructions;
use crate::{Error, Restoration, Stage};

/// Hears of each path that had changed.
type Report<'a> = &'a dyn Fn(Restoration);

pub(super) struct SavedPaths {
    store: Option<Store>,
    paths: Vec<SavedPath>,
}

struct SavedPath {
    path: PathBuf,
    tree: Tree,
    record: Option<Record>,
}

/// The work of saving, which takes one turn at the store.
struct Saving<'a> {
    store: Option<&'a Store>,
    paths: Vec<SavedPath>,
    /// Those of the `paths` that another run's command can still change.
    shared: Vec<PathBuf>,
    budget: Budget,
}

impl SavedPaths {
    /// What an earlier run had saved, and was killed before it could put back, is put back first.
    pub(super) fn save(instructions: &Instructions, report: Report<'_>) -> Result<Self, Error> {
        let mut store = None;
        if let Some(folder) = &instructions.save_folder
            && (!instructions.files.to_save.protected.is_empty() || may_exist(folder))
        {
            let action = format_args!("keep the protected paths in {folder:?}");
            store = Store::open(folder).during(Stage::Files, action)?;
        }
        let mut saving = Saving {
            store: store.as_ref(),
            paths: Vec::new(),
            shared: Vec::new(),
            budget: Budget::default(),
        };
        let outcome = saving.run(instructions, report);
        let paths = saving.paths;
        let saved = Self { store, paths };
        if let Err(error) = outcome {
            saved.put_back(report);
            return Err(error);
        }
        Ok(saved)
    }

    /// Call it once every process of the sandbox has ended.
    pub(super) fn put_back(self, report: Report<'_>) {
        let turn = self.store.as_ref().map(Store::wait_for_turn);
        for saved in self.paths {
            // After a failure the record stays, so that the next run tries again.
            if restore(&saved.path, &saved.tree, report) {
                saved.release();
            }
        }
        drop(turn);
    }
}

impl Saving<'_> {
    fn run(&mut self, instructions: &Instructions, report: Report<'_>) -> Result<(), Error> {
        let files = &instructions.files;
        let _turn = self.store.map(Store::wait_for_turn);
        if let Some(store) = self.store
            && let Some(grants) = &files.grants
        {
            self.take_on_earlier(store, &grants.writable, report)
                .during(Stage::Files, "read what other runs have saved")?;
        }
        for path in &files.to_save.protected {
            let action = format_args!("save {path:?} in order to put it back");
            self.add(path, &files.to_save.open)
                .during(Stage::Files, action)?;
        }
        Ok(())
    }

    /// Takes on the paths in the `writable` folders that other runs have saved.
    fn take_on_earlier(
        &mut self,
        store: &Store,
        writable: &[PathBuf],
        report: Report<'_>,
    ) -> io::Result<()> {
        let mut abandoned = Vec::new();
        for path in store.paths()? {
            if !writable.iter().any(|folder| path.starts_with(folder)) {
                continue;
            }
            let (record, earlier) = store.record(&path)?;
            let record = Some(record);
            match earlier {
                Earlier::Nothing => {}
                Earlier::Abandoned(tree) => abandoned.push(SavedPath { path, tree, record }),
                Earlier::Shared(tree) => {
                    self.shared.push(path.clone());
                    self.paths.push(SavedPath { path, tree, record });
                }
            }
        }
        self.recover(abandoned, report);
        Ok(())
    }

    /// If any of the `abandoned` paths had changed, this run's plan may lack some of them.
    fn recover(&mut self, abandoned: Vec<SavedPath>, report: Report<'_>) {
        let has_changed = Cell::new(false);
        let note = |restoration| {
            has_changed.set(true);
            report(restoration);
        };
        let mut restored = Vec::new();
        for saved in abandoned {
            // The user may have removed the folder since.
            let folder = saved.path.parent().unwrap_or(&saved.path);
            match folder.symlink_metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => saved.release(),
                _ => {
                    restore(&saved.path, &saved.tree, &note);
                    restored.push(saved);
                }
            }
        }
        if has_changed.get() {
            self.paths.extend(restored);
            return;
        }
        for saved in restored {
            saved.release();
        }
    }

    fn add(&mut self, path: &Path, open: &[PathBuf]) -> io::Result<()> {
        if self.paths.iter().any(|saved| saved.path == path) {
            return Ok(());
        }
        // This run could save the other command's change, and bring it back after that run's end.
        let overlaps = |other: &&PathBuf| other.starts_with(path) || path.starts_with(other);
        if let Some(other) = self.shared.iter().find(overlaps) {
            return Err(io::Error::other(format!(
                "another run protects {other:?}, and its command may have changed that; \
                 wait for its end"
            )));
        }
        let mut tree = Tree::read(path, open, &mut self.budget)?;
        let mut record = None;
        if let Some(store) = self.store {
            let (mut made, _) = store.record(path)?;
            tree = made.write(path, tree)?;
            record = Some(made);
        }
        let path = path.to_owned();
        self.paths.push(SavedPath { path, tree, record });
        Ok(())
    }
}

impl SavedPath {
    fn release(self) {
        if let Some(record) = self.record {
            record.release();
        }
    }
}

/// A killed run's command may have closed the way to the store, so that nothing is put back.
fn may_exist(store: &Path) -> bool {
    !matches!(folder::look(store), Ok(None))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use rustix::thread::CapabilitySet;

    use super::*;
    use crate::inside::capabilities;
    use crate::supervision::Supervision;
    use crate::{CheckedPlan, Kernel, Level, Rules};

    #[test]
    fn a_store_that_cannot_be_reached_is_not_taken_for_absent() {
        // This thread loses root's power over modes.
        capabilities::set(CapabilitySet::empty(), CapabilitySet::empty()).unwrap();
        let state = tempfile::tempdir().unwrap();
        let rules = Rules {
            save_folder: Some(state.path().join("saved")),
            ..Rules::default()
        };
        let kernel = Kernel {
            landlock_abi: 2,
            enclosing: None,
            supervision: Supervision::Possible,
        };
        let plan = CheckedPlan::at(Level::Landlock, Vec::new(), rules, kernel).unwrap();
        assert!(plan.instructions.files.to_save.protected.is_empty());
        let can_save = |mode| {
            fs::set_permissions(&state, PermissionsExt::from_mode(mode)).unwrap();
            SavedPaths::save(&plan.instructions, &|_| ()).is_ok()
        };
        assert!(!can_save(0o000));
        assert!(can_save(0o700));
    }
}
