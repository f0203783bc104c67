//! Saves the protected paths that no mount protects, and puts them back when the command has ended.
//!
//! The command could change anything on the way to them, modes included. So no link is followed,
//! and a folder whose mode is in the way gets its owner's rights back.

mod store;
mod tree;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use self::store::{Record, Store};
use self::tree::{Budget, Tree};
use crate::error::During;
use crate::plan::Instructions;
use crate::{Error, Restoration, RestorationOutcome, Stage};

const OWNERS_RIGHTS: u32 = 0o700;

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

impl SavedPaths {
    /// What an earlier run had saved, and was killed before it could put back, is put back first.
    pub(super) fn save(instructions: &Instructions, report: Report<'_>) -> Result<Self, Error> {
        let to_save = &instructions.files.to_save;
        let mut saved = Self {
            store: None,
            paths: Vec::new(),
        };
        if let Some(folder) = &instructions.save_folder
            && !to_save.protected.is_empty()
        {
            let action = format_args!("keep the protected paths in {folder:?}");
            saved.store = Store::open(folder).during(Stage::Files, action)?;
        }
        let mut budget = Budget::default();
        for path in &to_save.protected {
            let read = |budget: &mut Budget| Tree::read(path, &to_save.open, budget);
            let outcome = saved.add(path, || read(&mut budget), report);
            let action = format_args!("save {path:?} in order to put it back");
            if let Err(error) = outcome.during(Stage::Files, action) {
                saved.put_back(report);
                return Err(error);
            }
        }
        Ok(saved)
    }

    fn add(
        &mut self,
        path: &Path,
        read: impl FnOnce() -> io::Result<Tree>,
        report: Report<'_>,
    ) -> io::Result<()> {
        let mut record = None;
        let tree = match &self.store {
            None => read()?,
            Some(store) => {
                let abandoned = |tree: &Tree| {
                    // The project may have been removed since.
                    if path.parent().is_some_and(Path::is_dir) {
                        restore(path, tree, report);
                    }
                };
                let (tree, made) = store.share(path, read, abandoned)?;
                record = Some(made);
                tree
            }
        };
        let path = path.to_owned();
        self.paths.push(SavedPath { path, tree, record });
        Ok(())
    }

    /// Call it once every process of the sandbox has ended.
    pub(super) fn put_back(self, report: Report<'_>) {
        let turn = self.store.as_ref().map(Store::wait_for_turn);
        for saved in self.paths {
            // After a failure the record stays, so that the next run tries again.
            if restore(&saved.path, &saved.tree, report)
                && let Some(record) = saved.record
            {
                record.release();
            }
        }
        drop(turn);
    }
}

/// Returns whether `path` is now as `tree` says.
fn restore(path: &Path, tree: &Tree, report: Report<'_>) -> bool {
    let outcome = clear_the_way(path, tree, report).and_then(|()| restore_at(path, tree, report));
    let Err(error) = outcome else {
        return true;
    };
    report(Restoration {
        path: path.to_owned(),
        outcome: RestorationOutcome::Failed(error.to_string()),
    });
    false
}

/// Sees to it that the folders above `path` are folders that can be entered, as they were.
fn clear_the_way(path: &Path, tree: &Tree, report: Report<'_>) -> io::Result<()> {
    let mut folders: Vec<_> = path.ancestors().skip(1).collect();
    folders.reverse();
    for folder in folders {
        match look(folder)? {
            Some(found) if found.is_dir() => {
                if found.mode() & 0o100 == 0 {
                    open_up(folder)?;
                }
                continue;
            }
            // A path that was absent may have been so because a file was in its way.
            Some(found) if !found.is_symlink() && *tree == Tree::Absent => return Ok(()),
            None if *tree == Tree::Absent => return Ok(()),
            Some(_) => report(Restoration {
                path: folder.to_owned(),
                outcome: RestorationOutcome::PutBack(move_aside(folder)?),
            }),
            None => {}
        }
        open_up(folder.parent().unwrap_or(folder))?;
        fs::create_dir(folder)?;
    }
    Ok(())
}

fn restore_at(path: &Path, tree: &Tree, report: Report<'_>) -> io::Result<()> {
    if tree.is_at(path) {
        return Ok(());
    }
    // A folder with an open path in it must stay, so each of its entries is put back by itself.
    if let Tree::Folder { entries, .. } = tree
        && tree.holds_an_open_path()
        && look(path)?.is_some_and(|found| found.is_dir())
    {
        open_up(path)?;
        let mut names: Vec<_> = entries.keys().cloned().collect();
        for entry in path.read_dir()? {
            names.push(entry?.file_name());
        }
        for name in names {
            let entry = entries.get(&name).unwrap_or(&Tree::Absent);
            restore_at(&path.join(name), entry, report)?;
        }
        return Ok(());
    }
    open_up(path.parent().unwrap_or(path))?;
    let mut kept_as = None;
    if look(path)?.is_some() {
        kept_as = move_aside(path)?;
    }
    tree.write(path)?;
    report(Restoration {
        path: path.to_owned(),
        outcome: RestorationOutcome::PutBack(kept_as),
    });
    Ok(())
}

/// Gives the new path. What cannot be renamed, as on a full disk, is too dangerous to keep.
fn move_aside(path: &Path) -> io::Result<Option<PathBuf>> {
    open_up(path.parent().unwrap_or(path))?;
    let mut harmless_name = path.with_added_extension("blocked");
    // The command may have taken that name too, but it cannot have foreseen the time.
    if harmless_name.symlink_metadata().is_ok() {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        harmless_name.add_extension(now.as_nanos().to_string());
    }
    if fs::rename(path, &harmless_name).is_ok() {
        return Ok(Some(harmless_name));
    }
    remove(path)?;
    Ok(None)
}

/// Gives `None` if nothing is at `path`.
fn look(path: &Path) -> io::Result<Option<fs::Metadata>> {
    match path.symlink_metadata() {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) => match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Ok(None),
            _ => Err(error),
        },
    }
}

/// Gives the user all rights to a folder of theirs.
pub(super) fn open_up(folder: &Path) -> io::Result<()> {
    let found = folder.symlink_metadata()?;
    let is_the_users = found.uid() == rustix::process::geteuid().as_raw();
    if found.is_dir() && is_the_users && found.mode() & OWNERS_RIGHTS != OWNERS_RIGHTS {
        fs::set_permissions(folder, Permissions::from_mode(found.mode() | OWNERS_RIGHTS))?;
    }
    Ok(())
}

/// Removes whatever is at `path`, even a tree with read-only folders such as Go's module cache.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match look(path)? {
        None => return Ok(()),
        Some(found) if !found.is_dir() => return fs::remove_file(path),
        Some(_) if fs::remove_dir_all(path).is_ok() => return Ok(()),
        Some(_) => {}
    }
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        open_up(&folder)?;
        for entry in folder.read_dir()? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    fs::remove_dir_all(path)
}
