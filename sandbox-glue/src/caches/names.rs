//! The names of layers, which are part of the stored format.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The longest name that a file can have.
const MAX_NAME: usize = 255;

/// The end of the cache's path, with `%` for each `/`.
pub(crate) fn layer_name(cache: &Path) -> OsString {
    let mut name = cache.as_os_str().as_bytes().to_vec();
    for byte in &mut name {
        if *byte == b'/' {
            *byte = b'%';
        }
    }
    let start = name.len().saturating_sub(MAX_NAME);
    OsStr::from_bytes(&name[start..]).to_owned()
}

/// The machine's cache for the layer of this name, unless the name was cut. It need not exist.
pub(super) fn cache_of(name: &OsStr) -> Option<PathBuf> {
    if name.len() >= MAX_NAME {
        return None;
    }
    let mut cache = PathBuf::from("/");
    let mut step = OsString::new();
    for part in name.as_bytes().split(|byte| *byte == b'%').skip(1) {
        // A step that leads nowhere may be the start of a name with a `%` of its own.
        if !step.is_empty() {
            step.push("%");
        }
        step.push(OsStr::from_bytes(part));
        if cache.join(&step).exists() {
            cache.push(std::mem::take(&mut step));
        }
    }
    Some(cache.join(step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_back_to_a_cache_with_a_percent_sign() {
        let folder = tempfile::tempdir().unwrap();
        let cache = folder.path().join("100%sure/cache");
        std::fs::create_dir_all(&cache).unwrap();
        assert_eq!(cache_of(&layer_name(&cache)), Some(cache));
    }

    #[test]
    fn a_name_that_was_cut_leads_nowhere() {
        assert_eq!(cache_of(&layer_name(Path::new(&"/a".repeat(200)))), None);
    }
}
