//! `--registry`: the hosts that a package manager really downloads from.
//!
//! outgate ships no list of them. It asks the manager once, and keeps the answer until the manager's
//! settings change.

#[cfg(target_os = "linux")]
mod discover;
mod managers;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use outgate_matcher::Rule;

use self::managers::MANAGERS;
pub(crate) use self::managers::Manager;
use crate::cli::PolicyFlags;
use crate::config::{self, Settings};
use crate::places;

/// Starts the line of a stored file that says which settings it was found under.
const FINGERPRINT: &str = "# settings: ";
const MAX_STORED_BYTES: u64 = 1 << 20;

pub(crate) fn names() -> Vec<&'static str> {
    MANAGERS.iter().map(|manager| manager.name).collect()
}

pub(crate) fn find(name: &str) -> Option<&'static Manager> {
    MANAGERS
        .iter()
        .find(|manager| manager.name.eq_ignore_ascii_case(name))
}

/// The manager's rules, discovered if `may_discover` and none are stored for its present settings.
pub(crate) fn rules(
    manager: &Manager,
    settings: &Settings,
    flags: &PolicyFlags,
    may_discover: bool,
) -> Result<Vec<Rule>> {
    let path = places::state()
        .context("HOME is not set")?
        .join("registries")
        .join(format!("{}.toml", manager.name));
    let fingerprint = format!("{FINGERPRINT}{}", manager.fingerprint());
    let stored = config::read_text(&path, MAX_STORED_BYTES).ok();
    let text = match stored
        .filter(|text| !may_discover || text.lines().any(|line| line.trim_end() == fingerprint))
    {
        Some(text) => text,
        None if !may_discover => {
            anyhow::bail!("its hosts are not known yet, and are discovered only at the start")
        }
        None => {
            let (rules, is_whole) = discover(manager, settings, flags)?;
            let found: Vec<_> = rules
                .iter()
                .map(|rule| {
                    format!(
                        "{}{}",
                        rule.pattern,
                        if rule.private { " (private)" } else { "" }
                    )
                })
                .collect();
            tracing::info!("{} downloads from {}", manager.name, found.join(", "));
            let heading = format!(
                "# What {} downloads from. Delete this file to have it asked again.",
                manager.name
            );
            let text = format!(
                "{heading}\n{fingerprint}\n\n{}",
                config::to_toml(&Settings {
                    rules,
                    ..Settings::default()
                })
            );
            // A partial answer serves this run, and the next one asks again.
            if let Some(Err(error)) = is_whole.then(|| store(&path, &text)) {
                tracing::warn!("cannot keep that in {}: {error}", path.display());
            }
            text
        }
    };
    let mut rules = config::parse_stored_rules(&path, text)?;
    let posts: Box<[_]> = manager
        .download_posts
        .iter()
        .filter_map(|path| path.parse().ok())
        .collect();
    rules
        .iter_mut()
        .for_each(|rule| rule.download_posts.clone_from(&posts));
    Ok(rules)
}

#[cfg(target_os = "linux")]
use self::discover::discover;

#[cfg(not(target_os = "linux"))]
fn discover(_: &Manager, _: &Settings, _: &PolicyFlags) -> Result<(Vec<Rule>, bool)> {
    anyhow::bail!("discovery needs the sandbox, and so Linux; name the hosts with --allow")
}

fn store(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}

/// The caches that get a layer. Those outside the home get one only if their manager is `named`.
pub(crate) fn caches(named: &[&Manager]) -> Vec<PathBuf> {
    let of = |manager: &'static Manager| {
        let is_named = named.iter().any(|it| it.name == manager.name);
        manager
            .caches
            .iter()
            .copied()
            .filter(move |place| is_named || !place.starts_with('/'))
    };
    // pyenv rewrites its shims after each `pip install`, and fails the install if it cannot.
    let shims = places::first("$PYENV_ROOT/shims|~/.pyenv/shims").filter(|shims| shims.is_dir());
    MANAGERS
        .iter()
        .flat_map(of)
        .chain(["$XDG_CACHE_HOME"])
        .filter_map(places::first)
        .chain(shims)
        .collect()
}

pub(crate) fn settings_files() -> Vec<PathBuf> {
    MANAGERS.iter().flat_map(Manager::settings_files).collect()
}

pub(crate) fn cargo_files() -> Vec<PathBuf> {
    find("cargo")
        .map(Manager::settings_files)
        .unwrap_or_default()
}

/// Whether a variable configures some package manager.
pub(crate) fn is_setting(variable: &str) -> bool {
    MANAGERS.iter().any(|manager| manager.reads(variable))
}

/// Whether a variable is named like a key, secret, token or password.
pub(crate) fn looks_secret(variable: &str) -> bool {
    const ENDINGS: &[&str] = &["KEY", "KEYS", "TOKEN", "TOKENS", "PASS"];
    const PARTS: &[&str] = &["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL"];
    const WORDS: &[&str] = &["AUTH", "AUTHORIZATION", "PAT", "PWD", "JWT", "COOKIE"];
    const HARMLESS: &[&str] = &["PWD", "COREPACK_INTEGRITY_KEYS", "NPM_CONFIG_ALWAYS_AUTH"];
    let name = variable.to_ascii_uppercase();
    // git refuses to start if one of its numbered settings is missing.
    let harmless = HARMLESS.contains(&&*name)
        || name.starts_with("GIT_CONFIG_KEY_")
        || name.contains("CREDENTIAL_PROVIDER");
    let is_secret =
        |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    !harmless
        && (PARTS.iter().any(|part| name.contains(part))
            || name
                .split(|c: char| !c.is_ascii_alphabetic())
                .any(is_secret))
}

impl Manager {
    fn settings_files(&self) -> Vec<PathBuf> {
        self.settings
            .iter()
            .flat_map(|place| places::all(place))
            .collect()
    }

    fn reads(&self, variable: &str) -> bool {
        self.variables.iter().any(|prefix| {
            variable
                .get(..prefix.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
        })
    }

    /// Changes when the user-level settings do. Of the variables, only those that can name a host count.
    fn fingerprint(&self) -> String {
        let mut all = Vec::new();
        for path in self.settings_files() {
            let mut files: Vec<_> = path
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .collect();
            files.sort();
            for file in files.iter().chain([&path]).filter(|file| file.is_file()) {
                all.extend(
                    file.as_os_str()
                        .as_encoded_bytes()
                        .iter()
                        .chain(&std::fs::read(file).unwrap_or_default()),
                );
            }
        }
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        let names_host =
            |name: &str, value: &str| value.contains("://") || name.contains("CHANNEL");
        let variables = variables.filter(|(name, value)| {
            self.reads(name) && !is_from_project(name) && names_host(name, value)
        });
        all.extend(
            variables
                .map(|(name, value)| format!("\0{name}={value}"))
                .collect::<std::collections::BTreeSet<_>>()
                .iter()
                .flat_map(|it| it.bytes()),
        );
        places::digest(&all)
    }
}

/// Inside `npm run`, npm has turned the project's own `.npmrc` into variables.
fn is_from_project(variable: &str) -> bool {
    variable.starts_with("npm_")
        && ["npm_lifecycle_event", "npm_execpath"]
            .iter()
            .any(|name| std::env::var_os(name).is_some())
}

#[cfg(test)]
mod tests {
    use super::looks_secret;

    #[test]
    fn variables_are_told_apart_by_name() {
        for name in [
            "DEPLOY_TOKEN",
            "AWS_ACCESS_KEY_ID",
            "apikey",
            "PGPASSWORD",
            "MYSQL_PWD",
            "SSH_AUTH_SOCK",
            "GH_PAT",
            "KEY2",
        ] {
            assert!(looks_secret(name), "{name}");
        }
        for name in [
            "PATH",
            "PWD",
            "OLDPWD",
            "GIT_AUTHOR_NAME",
            "TOKENIZERS_PARALLELISM",
            "KEYBOARD",
            "GIT_CONFIG_KEY_0",
        ] {
            assert!(!looks_secret(name), "{name}");
        }
    }
}
