//! Makes what the command sees as one cache.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::calls::MountOption::{Flag, Value};
use super::calls::{INERT, copy_restricted, new_file_system, open};
use crate::caches::names::layer_name;
use crate::caches::slots;
use crate::caches::store::Store;
use crate::channel::{Channel, Event};
use crate::inside::layers::LayerPaths;

pub(super) struct LayerSource<'a> {
    pub(super) paths: LayerPaths,
    pub(super) launcher: &'a Channel,
}

impl LayerSource<'_> {
    /// The run's layer for `cache`, over what earlier runs kept, over the machine's `original`.
    pub(super) fn mount(&self, cache: &Path, original: Option<&OwnedFd>) -> io::Result<OwnedFd> {
        let name = PathBuf::from(layer_name(cache));
        let upper = make_and_open(&self.paths.slot.join(&name))?;
        let mut earlier = self.earlier_layers(&name)?;
        let scratch = slots::scratch(&self.paths.slot);

        if let Some(original) = original {
            let lowers = earlier.iter().chain([original]);
            match overlay(lowers, &upper, &scratch.join(&name)) {
                Ok(overlay) => return Ok(overlay),
                // This happens in most containers, where the store is on an overlay itself.
                Err(error) => {
                    let notice =
                        format!("{cache:?} starts empty: it cannot take an overlay: {error}");
                    self.launcher.send(&Event::Notice(notice))?;
                }
            }
        }
        // From here on, the cache starts without what the machine has in it.
        let Some(store) = self.paths.store.as_deref().map(Store::at) else {
            return copy_restricted(&upper, INERT);
        };
        if earlier.is_empty() {
            if original.is_none() && !store.plain_layers().join(&name).exists() {
                return copy_restricted(&upper, INERT);
            }
            // Only an attempt tells whether the plain layer is the one to use.
            earlier.push(make_and_open(&scratch.join("empty"))?);
        }
        match overlay(earlier.iter(), &upper, &scratch.join("cold").join(&name)) {
            Err(error) if is_refusal(&error) => {
                let plain = store.lock()?.make_plain(&name)?;
                copy_restricted(&open(&plain)?, INERT)
            }
            Err(error) => {
                let notice = format!("earlier writes to {cache:?} are not shown: {error}");
                self.launcher.send(&Event::Notice(notice))?;
                copy_restricted(&upper, INERT)
            }
            Ok(overlay) => Ok(overlay),
        }
    }

    /// The newest comes first.
    fn earlier_layers(&self, name: &Path) -> io::Result<Vec<OwnedFd>> {
        let mut layers = Vec::new();
        for generation in &self.paths.generations {
            match open(&generation.join(name)) {
                Ok(layer) => layers.push(layer),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(layers)
    }
}

fn overlay<'a>(
    lowers: impl Iterator<Item = &'a OwnedFd>,
    upper: &OwnedFd,
    scratch: &Path,
) -> io::Result<OwnedFd> {
    let scratch = make_and_open(scratch)?;
    // The folders are named by descriptor, because the options cannot safely spell every path. An
    // option has at most 255 bytes, so the names are relative.
    rustix::process::chdir("/proc/self/fd")?;
    let name = |folder: &OwnedFd| folder.as_raw_fd().to_string();
    let lowers: Vec<_> = lowers.map(name).collect();
    let options = [
        Value("lowerdir", &lowers.join(":")),
        Value("upperdir", &name(upper)),
        Value("workdir", &name(&scratch)),
        Flag("userxattr"),
        // This spares a sync of the whole disk at the end of each run.
        Flag("volatile"),
    ];
    let overlay = new_file_system("overlay", &options, INERT);
    rustix::process::chdir("/")?;
    overlay
}

/// Whether no run will get an overlay here, as opposed to this one being short of something.
fn is_refusal(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::INVAL | Errno::NODEV | Errno::PERM | Errno::ACCESS | Errno::NOTSUP)
    )
}

fn make_and_open(folder: &Path) -> io::Result<OwnedFd> {
    std::fs::create_dir_all(folder)?;
    open(folder)
}
