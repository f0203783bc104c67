//! The hosts that discovery found for each package manager, kept between runs.
//!
//! Each manager has one policy file. A comment in it holds a fingerprint of the manager's settings,
//! and the hosts are found again when that no longer fits.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use outgate_matcher::{PathGlob, Rule};

use super::document::Document;
use super::{native, to_toml};
use crate::context::Context;
use crate::files::{self, is_absent, read_text};
use crate::registry::{Manager, UserSettings};
use crate::settings::{Settings, is_limited};

const FINGERPRINT_PREFIX: &str = "# settings: ";
const PROGRAM_PREFIX: &str = "# program: ";
const MAX_STORED_BYTES: u64 = 1 << 20;

/// What discovery found for one manager.
pub(crate) struct Discovered {
    pub(crate) rules: Vec<Rule>,
    /// Whether the trial fetch succeeded with all of the user's settings, so that no host is missing.
    pub(crate) is_complete: bool,
}

/// Allows the hosts of each registry. `discover` is called for those with no up-to-date file.
pub(crate) fn add_hosts(
    settings: &mut Settings,
    context: &Context,
    discover: impl Fn(&'static Manager, &Settings) -> Result<Discovered>,
) -> Result<()> {
    add_each(settings, context, |manager, path, settings| {
        let mut fingerprints = vec![format!(
            "{FINGERPRINT_PREFIX}{}",
            manager.fingerprint(context)
        )];
        // Where the program is not installed, whatever is stored is the best answer there is.
        if let Some(program) = manager.program_fingerprint(context) {
            fingerprints.push(format!("{PROGRAM_PREFIX}{program}"));
        }
        if let Ok(text) = read_text(path, MAX_STORED_BYTES)
            && fingerprints.iter().all(|line| has_line(&text, line))
        {
            return Ok(text);
        }
        let Discovered { rules, is_complete } = discover(manager, settings)?;
        announce(manager, &rules);
        let text = file_text(manager, &fingerprints.join("\n"), rules);
        // An incomplete answer serves this run, and the next one asks again.
        if is_complete && let Err(error) = write_whole(path, &text) {
            tracing::warn!("cannot keep that in {}: {error}", path.display());
        }
        Ok(text)
    })
}

/// Allows the hosts that are stored for each registry, however old they are.
///
/// This is for a reload. Discovery starts a sandbox, which a proxy that is serving should not do.
pub(super) fn add_known_hosts(settings: &mut Settings, context: &Context) -> Result<()> {
    add_each(settings, context, |_, path, _| {
        ensure!(
            !is_absent(path),
            "its hosts are not known yet, and are discovered only at the start"
        );
        read_text(path, MAX_STORED_BYTES)
    })
}

/// `text_of` gives the content of a manager's file.
fn add_each(
    settings: &mut Settings,
    context: &Context,
    text_of: impl Fn(&'static Manager, &Path, &Settings) -> Result<String>,
) -> Result<()> {
    for index in 0..settings.registries.len() {
        let manager = settings.registries[index].manager;
        let own_settings = UserSettings::of(manager, context);
        let read_rules = || {
            let path = file_of(manager, context)?;
            let text = text_of(manager, &path, settings)?;
            parse(manager, &path, &text, &own_settings, context)
        };
        let rules = read_rules().with_context(|| format!("--registry {}", manager.name))?;
        // Storage that is shared with strangers is not the registry's own host.
        let own = rules.iter().filter(|rule| !is_limited(rule));
        settings.registries[index].hosts = own.map(|rule| rule.pattern.clone()).collect();
        settings.registries[index].indexes = own_settings.indexes(manager, context);
        settings.rules.extend(rules);
    }
    Ok(())
}

fn has_line(text: &str, wanted: &str) -> bool {
    text.lines().any(|line| line.trim_end() == wanted)
}

fn file_of(manager: &Manager, context: &Context) -> Result<PathBuf> {
    let folder = context.registries_folder().context("HOME is not set")?;
    Ok(folder.join(format!("{}.toml", manager.name)))
}

fn parse(
    manager: &'static Manager,
    path: &Path,
    text: &str,
    own_settings: &UserSettings,
    context: &Context,
) -> Result<Vec<Rule>> {
    let mut stored = Settings::blank();
    native::read(&Document::toml(path, text)?, context, &mut stored)?;
    // Allowing a proxy would open every host behind it. A reload takes a file however old it is.
    let proxies = own_settings.proxy_targets();
    let is_a_proxy = |rule: &Rule| {
        proxies
            .iter()
            .any(|proxy| rule.pattern == proxy.clone().into())
    };
    stored.rules.retain(|rule| !is_a_proxy(rule));

    let posts = manager.download_posts.iter().map(|path| path.parse());
    let posts: Box<[PathGlob]> = posts.collect::<Result<_, _>>()?;
    for rule in &mut stored.rules {
        rule.download_posts.clone_from(&posts);
        rule.is_registry = true;
        rule.packages = manager.ecosystem.into_iter().collect();
    }
    Ok(stored.rules)
}

fn announce(manager: &Manager, rules: &[Rule]) {
    let mut hosts = Vec::new();
    for rule in rules {
        let mark = if rule.private { " (private)" } else { "" };
        let limit = if is_limited(rule) {
            " (some paths)"
        } else {
            ""
        };
        hosts.push(format!("{}{mark}{limit}", rule.pattern));
    }
    tracing::info!("{} downloads from {}", manager.name, hosts.join(", "));
}

fn file_text(manager: &Manager, fingerprint: &str, rules: Vec<Rule>) -> String {
    let policy = to_toml(&Settings {
        rules,
        ..Settings::blank()
    });
    format!(
        "# What {} downloads from. Delete this file to have it asked again.\n\
         {fingerprint}\n\n{policy}",
        manager.name
    )
}

/// Another run sees either the old file or the whole new one.
fn write_whole(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    Ok(files::replace(path, text.as_bytes(), 0o600)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reload_tells_a_missing_file_from_one_that_cannot_be_read() {
        let home = tempfile::tempdir().unwrap();
        let context = Context::new("/", [("HOME", home.path())]);
        let manager = crate::registry::find("npm").unwrap();
        let mut settings = Settings::blank();
        settings.add_registry(manager);
        let mut error = || {
            format!(
                "{:#}",
                add_known_hosts(&mut settings, &context).unwrap_err()
            )
        };
        assert!(error().contains("not known yet"));

        std::fs::create_dir_all(file_of(manager, &context).unwrap()).unwrap();
        assert!(error().contains("Is a directory"));
    }
}
