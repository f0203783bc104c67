//! The folder that one run writes to, from its claim to its end.
//!
//! A slot whose lock is free was left by a run that was killed, or by version 1 of the format. The
//! next run seals it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use super::store::{Locked, is_being_tidied};
use super::tree::{self, Beneath, Pace};
use super::{Stack, entries, if_found, lock_if_idle, make_private_folders, names};

const MAX_SLOTS: usize = 256;
// These names are part of the stored format. All else in a slot is a layer.
/// Holds overlayfs's scratch folders, which keep nothing between runs.
const SCRATCH: &str = ".work";
/// Names the generations that the run stacked, one to a line.
const SEEN: &str = ".seen";
/// Holds the folders that stand in front of plain layers, with the run's own settings.
const FRONTS: &str = ".fronts";

pub(crate) struct Slot {
    path: PathBuf,
    pub(crate) number: usize,
    lock: File,
}

impl Slot {
    /// Locks the lowest slot in `store` that is free and empty.
    pub(crate) fn claim(store: &Path) -> io::Result<Self> {
        let mut failure = io::Error::other("too many runs at once");
        for number in 0..MAX_SLOTS {
            let path = store.join(number.to_string());
            match make_private_folders(&path) {
                Ok(()) => {}
                Err(error) if is_being_tidied(&error) => {
                    failure = error;
                    continue;
                }
                Err(error) => {
                    return Err(io::Error::other(format!("cannot make {path:?}: {error}")));
                }
            }
            if let Some(lock) = lock_if_idle(&path)?
                && entries(&path)?.is_empty()
            {
                return Ok(Self { path, number, lock });
            }
        }
        Err(failure)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn lock(&self) -> BorrowedFd<'_> {
        self.lock.as_fd()
    }

    pub(crate) fn fronts(&self) -> PathBuf {
        self.path.join(FRONTS)
    }

    /// Notes the generations that this run stacks. Sealing needs them, even after a kill.
    pub(crate) fn note_seen(&self, stack: &Stack) -> io::Result<()> {
        if stack.folders.is_empty() {
            return Ok(());
        }
        let mut text = String::new();
        for generation in &stack.folders {
            text.push_str(&generation.file_name().unwrap_or_default().to_string_lossy());
            text.push('\n');
        }
        fs::write(self.path.join(SEEN), text)
    }

    /// Removes all that keeps no write, and returns whether anything is left.
    pub(crate) fn trim(&self) -> io::Result<bool> {
        trim(&self.path)
    }

    /// Removes the slot with all its writes, and those that killed runs left beside it.
    pub(crate) fn discard(&self) {
        let _ = tree::remove(&self.path, &mut Pace::unlimited());
        let store = self.path.parent().unwrap_or(&self.path);
        // What cannot be listed or removed is left for a later run.
        for slot in entries(store).unwrap_or_default() {
            if let Ok(Some(_lock)) = lock_if_idle(&slot) {
                let _ = tree::remove(&slot, &mut Pace::unlimited());
            }
        }
    }
}

/// Where the scratch folders of the overlays in `slot` are made.
pub(crate) fn scratch(slot: &Path) -> PathBuf {
    slot.join(SCRATCH)
}

impl Locked<'_> {
    /// Seals each slot that no run holds. Slot 0 ends up on top, as the one that a lone run used.
    pub(crate) fn seal_abandoned(&self) -> io::Result<()> {
        let mut outcome = Ok(());
        for slot in self.store.slots()?.iter().rev() {
            if let Some(_lock) = lock_if_idle(slot)? {
                self.store.forget_size();
                outcome = outcome.and(self.seal_folder(slot));
            }
        }
        outcome
    }

    /// Keeps the slot's writes for later runs. Its overlays must have been taken down.
    pub(crate) fn seal(&self, slot: Slot) -> io::Result<()> {
        self.seal_folder(&slot.path)
    }

    fn seal_folder(&self, slot: &Path) -> io::Result<()> {
        self.take_in_fronts(slot)?;
        if !trim(slot)? {
            return tree::remove(slot, &mut Pace::unlimited());
        }
        let text = if_found(fs::read_to_string(slot.join(SEEN)))?.unwrap_or_default();
        let generations = self.store.generations();
        let seen: Vec<_> = text.lines().map(|name| generations.join(name)).collect();
        // If another run has ended meanwhile, its writes will lie beneath this slot's.
        if self.current_generations()? != seen {
            for layer in layers(slot)? {
                let name = layer.file_name().unwrap_or_default();
                let mut beneath: Vec<_> = seen.iter().map(|folder| folder.join(name)).collect();
                beneath.extend(names::cache_of(name));
                tree::hide_only_what_was_seen(&layer, &beneath)?;
            }
        }
        let generation = self.add_generation(slot)?;
        if_found(fs::remove_file(generation.join(SEEN)))?;
        Ok(())
    }

    /// Moves what the command added to a front into the plain layer behind it.
    fn take_in_fronts(&self, slot: &Path) -> io::Result<()> {
        let pace = &mut Pace::unlimited();
        let plain_layers = self.store.plain_layers();
        for front in entries(&slot.join(FRONTS))? {
            let plain = plain_layers.join(front.file_name().unwrap_or_default());
            make_private_folders(&plain_layers)?;
            tree::remove_links_into(&front, &plain, pace)?;
            tree::merge(&front, &plain, &Beneath::Only(Vec::new()), pace)?;
        }
        Ok(())
    }
}

fn trim(slot: &Path) -> io::Result<bool> {
    tree::remove(&scratch(slot), &mut Pace::unlimited())?;
    let mut has_writes = false;
    // Only an empty folder can be removed this way.
    for layer in layers(slot)? {
        has_writes |= fs::remove_dir(layer).is_err();
    }
    Ok(has_writes)
}

fn layers(slot: &Path) -> io::Result<Vec<PathBuf>> {
    let mut layers = entries(slot)?;
    layers.retain(|path| !path.ends_with(SEEN));
    Ok(layers)
}
