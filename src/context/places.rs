//! Where things are on this machine.
//!
//! A place is text that names where some program keeps a file, such as `$CARGO_HOME|~/.cargo`. It
//! has alternatives separated by `|`, the most specific first. Each one is absolute, or starts with
//! `~` or `$VARIABLE`. An XDG variable also stands for its default.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use super::Context;

/// The administrator's policy. No flag or variable moves it.
pub(crate) const MANAGED_POLICY: &str = "/etc/outgate/managed.toml";
const CONFIG_FOLDER: &str = "$XDG_CONFIG_HOME/outgate";
const STATE_FOLDER: &str = "$XDG_STATE_HOME/outgate";
/// These variables hold paths with colons between them. In any other, a colon is part of the path.
const LISTS_OF_PATHS: &[&str] = &["GEMRC", "GOPATH", "KUBECONFIG", "PATH", "SSL_CERT_DIR"];
/// This one has commas between its paths.
const CONDAS_CACHES: &str = "CONDA_PKGS_DIRS";

/// Each alternative of `place`, as its first part and the path below that.
pub(crate) fn alternatives(place: &str) -> impl Iterator<Item = (&str, &str)> {
    place
        .split('|')
        .map(|alternative| alternative.split_once('/').unwrap_or((alternative, "")))
}

/// The path that `parts` lead to from `base`, with no needless slash. Each start works out hundreds.
pub(crate) fn join(base: &Path, parts: &[&str]) -> PathBuf {
    let room: usize = parts.iter().map(|part| part.len() + 1).sum();
    let mut path = PathBuf::with_capacity(base.as_os_str().len() + room);
    path.extend(base);
    for part in parts {
        path.extend(Path::new(part));
    }
    path
}

/// The paths that `variable` names with this `value`.
pub(crate) fn paths_in(variable: &str, value: &OsStr) -> Vec<PathBuf> {
    if LISTS_OF_PATHS.contains(&variable) {
        return std::env::split_paths(value).collect();
    }
    if variable == CONDAS_CACHES {
        let parts = value.as_bytes().split(|&byte| byte == b',');
        return parts.map(|part| OsStr::from_bytes(part).into()).collect();
    }
    vec![value.into()]
}

/// Whether `path` would fall apart in a list such as `PATH`.
pub(crate) fn has_a_colon(path: &Path) -> bool {
    path.as_os_str().as_bytes().contains(&b':')
}

/// The folder of the home that the first part of an alternative stands for, if it stands for one.
fn folder_in_home(start: &str) -> Option<&'static str> {
    match start {
        "~" => Some(""),
        "$XDG_CONFIG_HOME" => Some(".config"),
        "$XDG_CACHE_HOME" => Some(".cache"),
        "$XDG_DATA_HOME" => Some(".local/share"),
        "$XDG_STATE_HOME" => Some(".local/state"),
        _ => None,
    }
}

impl Context {
    /// Every path that `place` stands for here, the most specific first.
    pub(crate) fn all_paths(&self, place: &str) -> Vec<PathBuf> {
        self.all_paths_for_home(place, self.home())
    }

    /// The path that a program would use for `place`.
    pub(crate) fn first_path(&self, place: &str) -> Option<PathBuf> {
        self.all_paths(place).into_iter().next()
    }

    /// The first file with this name in one of the absolute folders on `PATH`.
    pub(crate) fn program_on_path(&self, name: &str) -> Option<PathBuf> {
        let candidates = self.all_paths(&format!("$PATH/{name}"));
        candidates.into_iter().find(|path| path.is_file())
    }

    /// Every path that `place` would stand for with another home.
    pub(crate) fn all_paths_for_home(&self, place: &str, home: Option<&Path>) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for (start, rest) in alternatives(place) {
            // A relative base would lead into the project.
            if let Some(name) = start.strip_prefix('$')
                && let Some(value) = self.variable(name)
            {
                let bases = paths_in(name, value).into_iter();
                let bases = bases.filter(|base| base.is_absolute());
                paths.extend(bases.map(|base| join(&base, &[rest])));
            }
            if start.is_empty() {
                paths.push(join(Path::new("/"), &[rest]));
            }
            if let Some(folder) = folder_in_home(start)
                && let Some(home) = home
                && home.is_absolute()
            {
                paths.push(join(home, &[folder, rest]));
            }
        }
        paths
    }

    /// A path as the user wrote it, made absolute. A relative one starts at `base`.
    pub(crate) fn user_path(&self, text: &str, base: &Path) -> Result<PathBuf> {
        let Some(rest) = text.strip_prefix('~') else {
            return Ok(base.join(text));
        };
        ensure!(
            rest.is_empty() || rest.starts_with('/'),
            "a `~` stands only for your own home, so write {text:?} as a full path"
        );
        let home = self.home().context("HOME is not set")?;
        Ok(home.join(rest.trim_start_matches('/')))
    }

    /// Every folder in which outgate's settings could be, whatever the variables say in another run.
    #[cfg(target_os = "linux")]
    pub(crate) fn possible_config_folders(&self) -> Vec<PathBuf> {
        self.all_paths(CONFIG_FOLDER)
    }

    /// The same for what outgate stores.
    #[cfg(target_os = "linux")]
    pub(crate) fn possible_state_folders(&self) -> Vec<PathBuf> {
        self.all_paths(STATE_FOLDER)
    }

    /// The folder of the user's own policy.
    pub(crate) fn config_folder(&self) -> Option<PathBuf> {
        self.first_path(CONFIG_FOLDER)
    }

    pub(crate) fn user_policy(&self) -> Option<PathBuf> {
        Some(self.config_folder()?.join("policy.toml"))
    }

    /// It lies with the settings, because no sandbox can write those. It must go on `PATH`, so the
    /// settings' default folder is taken if the chosen one has a colon.
    pub(crate) fn shims_folder(&self) -> Option<PathBuf> {
        let folders = self.all_paths(CONFIG_FOLDER);
        let usable = folders.iter().find(|folder| !has_a_colon(folder));
        Some(usable.or(folders.first())?.join("shims"))
    }

    pub(crate) fn profiles_folder(&self) -> Option<PathBuf> {
        Some(self.config_folder()?.join("profiles"))
    }

    /// Where it is recorded which projects' policies the user trusts.
    pub(crate) fn trust_folder(&self) -> Option<PathBuf> {
        Some(self.state_folder()?.join("trusted"))
    }

    /// The folder of everything that outgate stores for the user.
    pub(crate) fn state_folder(&self) -> Option<PathBuf> {
        self.first_path(STATE_FOLDER)
    }

    /// Where the indexes of advisories are kept.
    pub(crate) fn advisories_folder(&self) -> Option<PathBuf> {
        Some(self.state_folder()?.join("advisories"))
    }

    pub(crate) fn registries_folder(&self) -> Option<PathBuf> {
        Some(self.state_folder()?.join("registries"))
    }

    /// Where writes to caches go that no later run may see.
    #[cfg(target_os = "linux")]
    pub(crate) fn scratch_store(&self) -> Option<PathBuf> {
        Some(self.state_folder()?.join("scratch"))
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn snapshots_folder(&self) -> Option<PathBuf> {
        Some(self.state_folder()?.join("snapshots"))
    }

    /// Where protected paths are saved while a run goes on that has no mounts.
    #[cfg(target_os = "linux")]
    pub(crate) fn save_folder(&self) -> Option<PathBuf> {
        Some(self.state_folder()?.join("saved"))
    }

    /// The folder of every project's store of cache layers.
    #[cfg(target_os = "linux")]
    pub(crate) fn caches_folder(&self) -> Option<PathBuf> {
        Some(self.state_folder()?.join("caches"))
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn layer_store(&self) -> Option<PathBuf> {
        self.layer_store_of(self.project().ok()?)
    }

    /// Where a project's writes to its caches are kept.
    #[cfg(target_os = "linux")]
    pub(crate) fn layer_store_of(&self, project: &Path) -> Option<PathBuf> {
        Some(self.caches_folder()?.join(id_of(project)))
    }

    /// The store that takes the place of a project's own `store` under some package rules.
    #[cfg(target_os = "linux")]
    pub(crate) fn store_for_package_rules(store: &Path, fingerprint: &str) -> PathBuf {
        const HASH_LENGTH: usize = 24;
        store.with_extension(format!("{fingerprint:.HASH_LENGTH$}"))
    }

    /// The start of the fingerprint of the package rules that `store` is for, if it is for any.
    #[cfg(target_os = "linux")]
    pub(crate) fn package_rules_of_store(store: &Path) -> Option<&str> {
        store.extension()?.to_str()
    }

    /// The stores that a project has for its runs under package rules.
    #[cfg(target_os = "linux")]
    pub(crate) fn package_stores_of(&self, project: &Path) -> std::io::Result<Vec<PathBuf>> {
        let (Some(folder), Some(own)) = (self.caches_folder(), self.layer_store_of(project)) else {
            return Ok(Vec::new());
        };
        let mut stores = outgate_sandbox::Caches::at(folder).stores()?;
        stores.retain(|store| *store != own && store.with_extension("") == own);
        Ok(stores)
    }

    /// Where the agents' folders for this project are kept.
    #[cfg(target_os = "linux")]
    pub(crate) fn agents_store(&self) -> Option<PathBuf> {
        let id = id_of(self.project().ok()?);
        Some(self.state_folder()?.join("agents").join(id))
    }
}

/// The name of a project's folder in one of outgate's stores. It is part of the stored format.
#[cfg(target_os = "linux")]
fn id_of(project: &Path) -> String {
    const NAME_LENGTH: usize = 40;
    const HASH_LENGTH: usize = 24;
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "-_".contains(*c);
    let name: String = name.chars().filter(is_plain).take(NAME_LENGTH).collect();
    let hash = crate::files::digest(project.as_os_str().as_encoded_bytes());
    format!("{name}-{}", &hash[..HASH_LENGTH])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(place: &str, variable: (&str, &str)) -> Vec<PathBuf> {
        Context::new("/", [("HOME", "/home/me"), variable]).all_paths(place)
    }

    #[test]
    fn an_xdg_variable_comes_before_its_default() {
        let found = paths("$XDG_CONFIG_HOME/git", ("XDG_CONFIG_HOME", "/config"));
        assert_eq!(
            found,
            ["/config/git", "/home/me/.config/git"].map(PathBuf::from)
        );
    }

    #[test]
    fn a_colon_separates_paths_only_in_a_variable_that_holds_a_list() {
        let found = paths("$XDG_CONFIG_HOME/outgate", ("XDG_CONFIG_HOME", "/a:/b"));
        assert_eq!(found[0], PathBuf::from("/a:/b/outgate"));
        let found = paths("$GNUPGHOME", ("GNUPGHOME", "/a:b"));
        assert_eq!(found, [PathBuf::from("/a:b")]);
        let found = paths("$KUBECONFIG", ("KUBECONFIG", "/a:/b"));
        assert_eq!(found, ["/a", "/b"].map(PathBuf::from));
        let found = paths("$CONDA_PKGS_DIRS", ("CONDA_PKGS_DIRS", "/a:b,/c"));
        assert_eq!(found, ["/a:b", "/c"].map(PathBuf::from));
    }

    #[test]
    fn the_shims_keep_out_of_a_folder_that_cannot_go_on_the_path() {
        let shims = |settings| {
            let variables = [("HOME", "/home/me"), ("XDG_CONFIG_HOME", settings)];
            Context::new("/", variables).shims_folder().unwrap()
        };
        assert_eq!(shims("/a"), Path::new("/a/outgate/shims"));
        assert_eq!(shims("/a:b"), Path::new("/home/me/.config/outgate/shims"));
    }

    #[test]
    fn a_relative_value_is_ignored() {
        let found = paths("$CARGO_HOME|~/.cargo", ("CARGO_HOME", "vendor"));
        assert_eq!(found, [PathBuf::from("/home/me/.cargo")]);
    }
}
