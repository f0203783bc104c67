//! Lists a folder that is to be rebuilt from its entries.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use crate::view::Found;

/// Each entry of a rebuilt folder takes a mount, and the kernel allows 100,000 in all.
const MAX_REBUILT_ENTRIES: usize = 20_000;

/// The types come from the listing itself, so a mount among the entries is not asked anything.
pub(super) fn list_entries(folder: &Path) -> io::Result<BTreeMap<OsString, Found>> {
    let mut entries = BTreeMap::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let found = match entry.file_type() {
            Ok(kind) if kind.is_symlink() => Found::Symlink,
            Ok(kind) if kind.is_dir() => Found::Folder,
            // A FIFO can be written even on a read-only mount.
            Ok(kind) if kind.is_fifo() => continue,
            Ok(_) => Found::File,
            // What cannot be looked at is left out, which shows no more than the rules do.
            Err(_) => continue,
        };
        entries.insert(entry.file_name(), found);
        if entries.len() > MAX_REBUILT_ENTRIES {
            return Err(io::Error::other(format!(
                "it has more than {MAX_REBUILT_ENTRIES} entries"
            )));
        }
    }
    Ok(entries)
}
