//! Puts one protected path back, and keeps what was found in its place.
//!
//! The command could change anything on the way to it, modes included. So no link is followed, and a
//! folder whose mode is in the way gets its owner's rights back.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use super::Report;
use super::folder::{Entry, Folder, open_up};
use super::tree::Tree;
use crate::caches::tree::{Pace, remove};
use crate::{Restoration, RestorationOutcome};

/// Returns whether `path` is now as `tree` says.
pub(super) fn restore(path: &Path, tree: &Tree, report: Report<'_>) -> bool {
    let Err(error) = try_to_restore(path, tree, report) else {
        return true;
    };
    report(Restoration {
        path: path.to_owned(),
        outcome: RestorationOutcome::Failed(error.to_string()),
    });
    false
}

fn try_to_restore(path: &Path, tree: &Tree, report: Report<'_>) -> io::Result<()> {
    let Some(folder) = clear_the_way(path, tree, report)? else {
        return Ok(());
    };
    let entry = folder.entry(path.file_name().ok_or(io::ErrorKind::InvalidInput)?);
    if tree.is_at(entry) {
        return Ok(());
    }
    folder.open_up()?;
    let mut aside = Aside {
        protected: entry,
        folder: None,
        kept_as: None,
    };
    restore_at(entry, tree, &mut aside)?;
    report(Restoration {
        path: path.to_owned(),
        outcome: RestorationOutcome::PutBack(aside.kept_as),
    });
    Ok(())
}

/// Sees to it that the folders above `path` are folders that can be entered, and gives the last.
/// Gives `None` if `path` is absent, as it should be.
fn clear_the_way(path: &Path, tree: &Tree, report: Report<'_>) -> io::Result<Option<Folder>> {
    let mut folder = Folder::at(Path::new("/"))?.ok_or(io::ErrorKind::NotFound)?;
    for name in path.parent().unwrap_or(path).iter().skip(1) {
        let step = folder.entry(name);
        match step.look()? {
            Some(found) if found.is_dir() => {
                folder = step.open_folder()?;
                if found.mode() & libc::S_IXUSR == 0 {
                    folder.open_up()?;
                }
                continue;
            }
            // A path that was absent may have been so because a file was in its way.
            Some(found) if !found.is_symlink() && *tree == Tree::Absent => return Ok(None),
            None if *tree == Tree::Absent => return Ok(None),
            Some(_) => {
                folder.open_up()?;
                report(Restoration {
                    path: step.path(),
                    outcome: RestorationOutcome::PutBack(rename_as_blocked(step)?),
                });
            }
            None => folder.open_up()?,
        }
        folder = step.make_folder()?;
    }
    Ok(Some(folder))
}

fn restore_at(entry: Entry<'_>, tree: &Tree, aside: &mut Aside<'_>) -> io::Result<()> {
    let found = entry.look()?;
    // A folder with an open path in it must stay, so each of its entries is put back by itself.
    if let Tree::Folder { mode, entries } = tree
        && tree.holds_an_open_path()
        && found.as_ref().is_some_and(fs::Metadata::is_dir)
    {
        let folder = entry.open_folder()?;
        folder.open_up()?;
        restore_entries(&folder, entries, aside)?;
        return folder.set_mode(*mode);
    }
    if found.is_some() {
        aside.take(entry)?;
    }
    tree.write(entry)
}

/// An entry that cannot be put back must not shield the others.
fn restore_entries(
    folder: &Folder,
    saved: &BTreeMap<OsString, Tree>,
    aside: &mut Aside<'_>,
) -> io::Result<()> {
    let mut outcome = Ok(());
    for (name, tree) in saved {
        let entry = folder.entry(name);
        if !tree.is_at(entry) {
            outcome = outcome.and(restore_at(entry, tree, aside));
        }
    }
    for name in folder.names()? {
        let name = name?;
        if !saved.contains_key(&name) {
            outcome = outcome.and(aside.take(folder.entry(&name)));
        }
    }
    outcome
}

/// Keeps what the command wrote. That must not stay inside the protected path, because some tools
/// load every entry of a folder, whatever its name.
struct Aside<'a> {
    protected: Entry<'a>,
    /// It takes the entries of a protected folder that has to stay.
    folder: Option<Folder>,
    kept_as: Option<PathBuf>,
}

impl Aside<'_> {
    fn take(&mut self, entry: Entry<'_>) -> io::Result<()> {
        if entry.path() == self.protected.path() {
            self.kept_as = rename_as_blocked(entry)?;
            return Ok(());
        }
        if self.folder.is_none() {
            let name = blocked_name(self.protected);
            self.folder = self.protected.folder.entry(&name).make_folder().ok();
        }
        let Some(folder) = &self.folder else {
            return remove(&entry.held_path(), &mut Pace::unlimited());
        };
        self.kept_as = Some(folder.path().to_owned());
        // A folder must be writable in order to move to another.
        open_up(&entry.held_path())?;
        rename_or_remove(entry, folder.entry(&free_name(folder, entry.name)))?;
        Ok(())
    }
}

fn rename_as_blocked(entry: Entry<'_>) -> io::Result<Option<PathBuf>> {
    rename_or_remove(entry, entry.folder.entry(&blocked_name(entry)))
}

/// Gives the new path. What cannot be renamed, as on a full disk, is too dangerous to keep.
fn rename_or_remove(from: Entry<'_>, to: Entry<'_>) -> io::Result<Option<PathBuf>> {
    if fs::rename(from.held_path(), to.held_path()).is_ok() {
        return Ok(Some(to.path()));
    }
    remove(&from.held_path(), &mut Pace::unlimited())?;
    Ok(None)
}

fn blocked_name(entry: Entry<'_>) -> OsString {
    let mut name = entry.name.to_owned();
    name.push(".blocked");
    free_name(entry.folder, &name)
}

/// The command may have taken the `wanted` name, but it cannot have foreseen the time.
fn free_name(folder: &Folder, wanted: &OsStr) -> OsString {
    let mut name = wanted.to_owned();
    if !matches!(folder.entry(wanted).look(), Ok(None)) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        name.push(format!(".{}", now.as_nanos()));
    }
    name
}
