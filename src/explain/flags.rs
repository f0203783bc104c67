//! Spells a flag so that it works when it is pasted into a shell.

use std::path::{Path, PathBuf};

use crate::output::printable;

/// Gives `None` for a value that cannot be both shown safely and typed.
pub(super) fn spell(flag: &str, value: &str) -> Option<String> {
    if printable(value) != value || value.starts_with('-') {
        return None;
    }
    Some(format!("{flag} {}", shlex::try_quote(value).ok()?))
}

pub(super) fn spell_path(flag: &str, path: &Path) -> Option<String> {
    let text = path.to_str()?;
    // outgate would take these for a flag and for the home.
    if text.starts_with(['-', '~']) {
        return spell(flag, &format!("./{text}"));
    }
    spell(flag, text)
}

/// `path` from `here` if it lies there, and else in full.
pub(super) fn shortened(path: &Path, here: &Path) -> PathBuf {
    if path.starts_with(here) && here != Path::new("/") {
        return relative(path, here);
    }
    path.to_owned()
}

/// The way from `here` to `path`. Both are resolved.
pub(super) fn relative(path: &Path, here: &Path) -> PathBuf {
    let mut way = PathBuf::new();
    for folder in here.ancestors() {
        if let Ok(rest) = path.strip_prefix(folder) {
            way.extend(rest);
            break;
        }
        way.push("..");
    }
    if way.as_os_str().is_empty() {
        way.push(".");
    }
    way
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_spelled_so_that_a_shell_and_outgate_take_it_as_it_is() {
        for (path, spelled) in [
            ("/a/b.c", Some("--read /a/b.c")),
            ("/a b/$c", Some("--read '/a b/$c'")),
            ("-a", Some("--read ./-a")),
            ("~a", Some("--read './~a'")),
            ("/a\x1b[2J", None),
            ("/a\nb", None),
        ] {
            assert_eq!(spell_path("--read", Path::new(path)).as_deref(), spelled);
        }
    }

    #[test]
    fn a_relative_path_leads_from_here() {
        for (path, way) in [
            ("/a/b", "."),
            ("/a/b/c", "c"),
            ("/a", ".."),
            ("/a/.git", "../.git"),
        ] {
            assert_eq!(
                relative(Path::new(path), Path::new("/a/b")).to_str(),
                Some(way)
            );
        }
    }
}
