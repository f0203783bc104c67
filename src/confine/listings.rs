//! Tells from a few listings which of many paths do not exist, which spares a call for each.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// These folders of a home hold most of the stores. Listing any other would cost more than it spares.
const CROWDED_FOLDERS: [&str; 4] = ["", ".config", ".local", ".local/share"];
/// Past this many entries, it is quicker to try each path.
const MAX_ENTRIES: usize = 500;

/// The names in each folder, or `None` if they are not known. They are in lower case, because some
/// file systems ignore case.
#[derive(Default)]
pub(super) struct Listings(HashMap<PathBuf, Option<HashSet<OsString>>>);

impl Listings {
    /// Whether `path` lies in `home`, and certainly does not exist.
    pub(super) fn lack(&mut self, home: &Path, path: &Path) -> bool {
        let Ok(rest) = path.strip_prefix(home) else {
            return false;
        };
        let mut folder = PathBuf::new();
        for step in rest.components() {
            let Component::Normal(name) = step else {
                return false;
            };
            if !CROWDED_FOLDERS.map(Path::new).contains(&folder.as_path()) || !name.is_ascii() {
                return false;
            }
            let listing = self.0.entry(home.join(&folder));
            let Some(names) = listing.or_insert_with_key(|folder| list(folder)) else {
                return false;
            };
            if !names.contains(&name.to_ascii_lowercase()) {
                return true;
            }
            folder.push(name);
        }
        false
    }
}

fn list(folder: &Path) -> Option<HashSet<OsString>> {
    let mut names = HashSet::new();
    for (count, entry) in folder.read_dir().ok()?.enumerate() {
        if count == MAX_ENTRIES {
            return None;
        }
        names.insert(entry.ok()?.file_name().to_ascii_lowercase());
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_that_a_whole_listing_lacks_counts_as_absent() {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path();
        let lacks = |path| Listings::default().lack(home, &home.join(path));
        std::fs::create_dir_all(home.join(".config/Keys")).unwrap();
        std::fs::write(home.join(".local"), "no folder").unwrap();
        assert!(lacks(".ssh"));
        assert!(lacks(".config/other/keys"));
        for path in [".config/keys", ".config/../.ssh", ".local/share", "/keys"] {
            assert!(!lacks(path), "{path}");
        }

        for number in 0..MAX_ENTRIES {
            std::fs::write(home.join(number.to_string()), "").unwrap();
        }
        assert!(!lacks(".ssh"));
    }
}
