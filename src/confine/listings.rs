//! Tells from a few listings which of many paths do not exist, which spares a call for each.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use foldhash::HashSet;

/// These folders of a home hold most of the stores. Listing any other would cost more than it spares.
const CROWDED_FOLDERS: [&str; 4] = ["", ".config", ".local", ".local/share"];
/// Past this many entries, it is quicker to try each path.
const MAX_ENTRIES: usize = 500;

/// What one home holds.
pub(super) struct Listings<'a> {
    home: &'a Path,
    /// The names in each of the crowded folders, or `None` if they are not known. They are in lower
    /// case, because some file systems ignore case.
    names: [Option<HashSet<OsString>>; CROWDED_FOLDERS.len()],
}

impl<'a> Listings<'a> {
    pub(super) fn of(home: &'a Path) -> Self {
        let names = CROWDED_FOLDERS.map(|folder| list(&home.join(folder)));
        Self { home, names }
    }

    /// Whether `path` lies in the home, and certainly does not exist.
    pub(super) fn lack(&self, path: &Path) -> bool {
        let Ok(rest) = path.strip_prefix(self.home) else {
            return false;
        };
        let mut folder = PathBuf::new();
        for step in rest.components() {
            let Component::Normal(name) = step else {
                return false;
            };
            let Some(names) = self.names_in(&folder) else {
                return false;
            };
            if !name.is_ascii() {
                return false;
            }
            if !names.contains(&name.to_ascii_lowercase()) {
                return true;
            }
            folder.push(name);
        }
        false
    }

    fn names_in(&self, folder: &Path) -> Option<&HashSet<OsString>> {
        let is_wanted = |crowded: &&str| folder.as_os_str() == *crowded;
        let position = CROWDED_FOLDERS.iter().position(is_wanted)?;
        self.names[position].as_ref()
    }
}

fn list(folder: &Path) -> Option<HashSet<OsString>> {
    let mut names = HashSet::default();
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
        let lacks = |path| Listings::of(home).lack(&home.join(path));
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
