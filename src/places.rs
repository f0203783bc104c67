//! Where things are on this machine.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The administrator's policy. No flag or variable moves it.
pub(crate) const MANAGED_POLICY: &str = "/etc/outgate/managed.toml";
/// Set inside every sandbox.
pub(crate) const SANDBOX_VARIABLE: &str = "OUTGATE_SANDBOX";

/// Every path that `place` stands for here, most specific first.
///
/// A place is alternatives separated by `|`. Each is absolute, or starts with `~` or `$VARIABLE`.
/// An XDG variable that is not set stands for its default.
pub(crate) fn all(place: &str) -> Vec<PathBuf> {
    place
        .split('|')
        .flat_map(|place| expand(place, env::home_dir().as_deref()))
        .collect()
}

/// The path that a program would use for `place`.
pub(crate) fn first(place: &str) -> Option<PathBuf> {
    all(place).into_iter().next()
}

/// One alternative of a place, for the given home. An XDG place gives its default too.
pub(crate) fn expand(place: &str, home: Option<&Path>) -> Vec<PathBuf> {
    let (start, rest) = place.split_once('/').unwrap_or((place, ""));
    let in_home = |folder: &str| home.map(|home| home.join(folder));
    let mut bases: Vec<_> = start
        .strip_prefix('$')
        .and_then(env::var_os)
        .iter()
        .flat_map(env::split_paths)
        .collect();
    bases.extend(match start {
        "" => Some("/".into()),
        "~" => in_home(""),
        "$XDG_CONFIG_HOME" => in_home(".config"),
        "$XDG_CACHE_HOME" => in_home(".cache"),
        "$XDG_DATA_HOME" => in_home(".local/share"),
        "$XDG_STATE_HOME" => in_home(".local/state"),
        _ => None,
    });
    // A relative value would lead into the project.
    bases
        .iter()
        .filter(|base| base.is_absolute())
        .map(|base| base.join(rest).components().collect())
        .collect()
}

/// The folder of the user's own policy.
pub(crate) fn config() -> Option<PathBuf> {
    first("$XDG_CONFIG_HOME/outgate")
}

pub(crate) fn user_policy() -> Option<PathBuf> {
    config().map(|folder| folder.join("policy.toml"))
}

/// The folder of discovered registries and of the caches' layers.
pub(crate) fn state() -> Option<PathBuf> {
    first("$XDG_STATE_HOME/outgate")
}

/// Where `project`'s writes to its caches are kept. The name is part of the stored format.
#[cfg(target_os = "linux")]
pub(crate) fn layer_store(project: &Path) -> Option<PathBuf> {
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name
        .chars()
        .filter(|&c| c.is_ascii_alphanumeric() || "-_".contains(c))
        .take(40)
        .collect();
    let id = digest(project.as_os_str().as_encoded_bytes());
    state().map(|state| state.join("caches").join(format!("{name}-{}", &id[..24])))
}

/// A path as the user wrote it, with `~` and relative paths made absolute.
pub(crate) fn user_path(text: &str, base: &Path) -> Result<PathBuf> {
    let Some(rest) = text.strip_prefix('~') else {
        return Ok(base.join(text));
    };
    anyhow::ensure!(
        rest.is_empty() || rest.starts_with('/'),
        "{text:?}: write another user's home in full"
    );
    Ok(env::home_dir()
        .context("HOME is not set")?
        .join(rest.trim_start_matches('/')))
}

pub(crate) fn is_nested() -> bool {
    env::var_os(SANDBOX_VARIABLE).is_some()
}

/// SHA-256, in hex.
pub(crate) fn digest(bytes: &[u8]) -> String {
    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
