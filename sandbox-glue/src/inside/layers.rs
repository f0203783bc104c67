//! One run's hold on its cache layers. [`crate::caches`] describes how they are stored.

use std::fs;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::caches::slots::Slot;
use crate::caches::store::Store;
use crate::caches::{Stack, programs};
use crate::channel::{Channel, Event};
use crate::plan::Instructions;
use crate::{CacheUse, LayerStore, Level, wire};

/// Only a walk can tell whether plain layers have grown. A shorter run is not worth one.
const LONG_ENOUGH_TO_FILL_A_CACHE: Duration = Duration::from_secs(1);

pub(super) struct Layers {
    pub(super) slot: Slot,
    /// This is `None` if the writes end with the run.
    pub(super) kept: Option<Kept>,
    /// The folders that this run made on the way to the slot, innermost first.
    made: Vec<PathBuf>,
}

pub(super) struct Kept {
    pub(super) store: Store,
    stack: Stack,
    started: SystemTime,
}

/// Where one run's layers are, which is all that init needs in order to mount them.
#[derive(Serialize, Deserialize)]
pub(super) struct LayerPaths {
    #[serde(with = "wire::OnePath")]
    pub(super) slot: PathBuf,
    /// This is `None` if the writes end with the run.
    #[serde(with = "wire::MaybePath")]
    pub(super) store: Option<PathBuf>,
    /// What earlier runs kept. The newest comes first.
    #[serde(with = "wire::Paths")]
    pub(super) generations: Vec<PathBuf>,
}

impl LayerPaths {
    /// For writes that go to `slot`, and end with the run.
    pub(super) fn only(slot: PathBuf) -> Self {
        Self {
            slot,
            store: None,
            generations: Vec::new(),
        }
    }
}

impl Layers {
    /// Gives `None` if the layers are to be in memory, or in the run's temporary folder.
    pub(super) fn claim(instructions: &Instructions, launcher: &Channel) -> Option<Self> {
        match &instructions.layer_store {
            LayerStore::Memory => None,
            // Memory serves as well for writes that are to be discarded.
            LayerStore::Discarded(store) => Self::claim_discarded(store).ok(),
            LayerStore::Kept(store) => match Self::claim_kept(store, instructions, launcher) {
                Ok(layers) => Some(layers),
                Err(error) => {
                    notify(launcher, "cache writes will not be kept", &error);
                    None
                }
            },
        }
    }

    fn claim_discarded(store: &Path) -> io::Result<Self> {
        let mut made = missing_folders(store.parent().unwrap_or(store));
        made.insert(0, store.to_owned());
        Ok(Self {
            slot: Slot::claim(store)?,
            kept: None,
            made,
        })
    }

    fn claim_kept(
        path: &Path,
        instructions: &Instructions,
        launcher: &Channel,
    ) -> io::Result<Self> {
        let made = missing_folders(path.parent().unwrap_or(path));
        let store = Store::at(path);
        let locked = store.lock()?;
        let started = locked.note_use(&instructions.project)?;
        let mut failure = locked.seal_abandoned().err();
        let mut stack = Stack::default();
        if instructions.level != Level::Landlock {
            let (held, left_out) = locked.hold_generations()?;
            stack = held;
            failure = failure.or(left_out);
        }
        if let Some(error) = failure {
            notify(launcher, "some earlier cache writes are not shown", &error);
        }
        let slot = Slot::claim(path)?;
        slot.note_seen(&stack)?;
        drop(locked);
        let kept = Kept {
            store,
            stack,
            started,
        };
        Ok(Self {
            slot,
            kept: Some(kept),
            made,
        })
    }

    pub(super) fn paths(&self) -> LayerPaths {
        let mut paths = LayerPaths::only(self.slot.path().to_owned());
        if let Some(kept) = &self.kept {
            paths.store = Some(kept.store.path().to_owned());
            paths.generations.clone_from(&kept.stack.folders);
        }
        paths
    }

    /// No other run changes the layers while some process has these open.
    pub(super) fn locks(&self) -> Vec<BorrowedFd<'_>> {
        let mut locks = vec![self.slot.lock()];
        if let Some(kept) = &self.kept {
            locks.extend(kept.stack.locks());
        }
        locks
    }

    /// Keeps or discards the writes. No process of the command's may be left.
    ///
    /// `wait_for_unmount` is called only if there is something to keep.
    pub(super) fn release(
        self,
        instructions: &Instructions,
        launcher: &Channel,
        wait_for_unmount: impl FnOnce(),
    ) {
        match self.kept {
            None => self.slot.discard(),
            // A slot that cannot be sealed stays, and the next run tries again and says why.
            Some(kept) => {
                if let Ok(used) = kept.release(self.slot, instructions, wait_for_unmount) {
                    let _ = launcher.send(&Event::CachesUsed(used));
                }
            }
        }
        // Only an empty folder can be removed this way.
        for folder in &self.made {
            let _ = fs::remove_dir(folder);
        }
    }
}

impl Kept {
    fn release(
        self,
        slot: Slot,
        instructions: &Instructions,
        wait_for_unmount: impl FnOnce(),
    ) -> io::Result<CacheUse> {
        let mut used = CacheUse::default();
        let mut written = Vec::new();
        if slot.trim()? {
            wait_for_unmount();
            written.extend([slot.path().to_owned(), slot.fronts()]);
            used.has_written = true;
        }
        if self.store.plain_layers().exists() {
            written.push(self.store.plain_layers());
            let duration = self.started.elapsed().unwrap_or_default();
            used.has_written |= duration >= LONG_ENOUGH_TO_FILL_A_CACHE;
        }
        if !written.is_empty() {
            let places = &instructions.program_places;
            used.programs = programs::installed(places, &written, self.started);
        }

        let locked = self.store.lock()?;
        locked.seal(slot)?;
        locked.note_use(&instructions.project)?;
        if !written.is_empty() {
            self.store.forget_size();
        }
        if locked.remove_if_empty()? {
            used.has_written = false;
        }
        Ok(used)
    }
}

fn missing_folders(path: &Path) -> Vec<PathBuf> {
    let missing = path.ancestors().take_while(|folder| !folder.exists());
    missing.map(Path::to_owned).collect()
}

fn notify(launcher: &Channel, consequence: &str, error: &io::Error) {
    let _ = launcher.send(&Event::Notice(format!("{consequence}: {error}")));
}
