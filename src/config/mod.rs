//! Turns files and flags into settings. It starts no process.
//!
//! The layers are the user's own policy or the named files, the project's policy, the profiles, the
//! flags, and the administrator's policy. Nothing in the project counts unless the user names it or
//! has trusted it.

mod agents;
mod claude;
mod client_entry;
mod clients;
mod codex;
mod compile;
mod document;
mod edit;
mod escape;
mod flags;
mod import;
mod managed;
mod native;
mod node;
mod options;
mod packages;
mod path_entry;
mod pins;
mod print;
pub(crate) mod profiles;
pub(crate) mod project;
mod reading;
#[cfg(test)]
mod reference;
mod skipped;
mod smokescreen;
pub(crate) mod stored;
mod words;
mod yaml;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub(crate) use self::clients::{Policies, add_registry_hosts};
pub(crate) use self::compile::{
    Compiler, Lists, options_without_lists, vpn_ranges, warn_of_doubts,
};
use self::document::Document;
pub(crate) use self::edit::add_allow;
pub(crate) use self::packages::CompiledPackages;
pub(crate) use self::print::to_toml;
use self::reading::Reading;
pub(crate) use self::words::parse_range;
use crate::context::Context;
use crate::error::Error;
pub(crate) use crate::files::Moment;
use crate::files::{Content, FileCache, into_text};
use crate::settings::{PolicyText, Provenance, Settings, Sources};

/// The JSON Schema of a policy file. It is for editors, and outgate does not consult it.
pub(crate) const SCHEMA: &str = include_str!("../../outgate.schema.json");
const MAX_POLICY_BYTES: u64 = 16 << 20;

impl Settings {
    /// Reads the files that `sources` names, adds its rules, and applies the administrator's policy.
    ///
    /// This starts no process. A [`Session`](crate::Session) discovers the hosts of registries.
    pub fn load(sources: &Sources, context: &Context) -> Result<Self, Error> {
        // The project is found once, so that a link put in its place cannot lead a reload to
        // another project's policy.
        let in_project = match &sources.project {
            Some(project) => context.with_project(project).map_err(Error)?,
            None => context.clone(),
        };
        let mut provenance = Provenance {
            sources: sources.clone(),
            context: in_project,
            folder: std::env::current_dir().ok(),
            texts: FileCache::default(),
        };
        let mut settings = provenance.read(Moment::Start).map_err(Error)?;
        if sources.names_a_file()
            && let Some(notice) = skipped::notice(&settings, context)
        {
            settings.warnings.push(notice);
        }
        settings.provenance = Some(provenance);
        Ok(settings)
    }
}

/// Reads the same sources again. Registries get the hosts that were stored for them.
pub(crate) fn reload(
    provenance: &mut Provenance,
    context: &Context,
    moment: Moment<'_>,
) -> Result<Settings> {
    // A folder that was removed leads to no other files.
    if let Ok(folder) = std::env::current_dir() {
        anyhow::ensure!(
            provenance.folder == Some(folder) || provenance.sources.files_are_absolute(),
            "the current folder has changed, so a relative path would name another file"
        );
    }
    let mut settings = provenance.read(moment)?;
    stored::add_known_hosts(&mut settings, context)?;
    add_registry_hosts(&mut settings, |own| stored::add_known_hosts(own, context))?;
    Ok(settings)
}

impl Provenance {
    /// A copy for another load. If that load is not applied, this one stays as it was.
    pub(crate) fn for_next_load(&self) -> Self {
        Self {
            sources: self.sources.clone(),
            context: self.context.clone(),
            folder: self.folder.clone(),
            texts: self.texts.for_next_load(),
        }
    }

    fn read(&mut self, moment: Moment<'_>) -> Result<Settings> {
        let mut reading = Reading::new(&self.context, moment, &mut self.texts);
        reading.read_layers(&self.sources)?;
        let mut settings = reading.settings;
        settings.files = self.texts.stamps().keys().cloned().collect();
        Ok(settings)
    }
}

impl Settings {
    /// The files that a reload or a later run reads. A confined command must not change them.
    pub(crate) fn watched_files(&self) -> Vec<PathBuf> {
        let lists = [&self.deny_lists[..], &self.allow_lists].concat();
        [&self.files[..], &lists, &self.packages.advisories].concat()
    }
}

impl Content for PolicyText {
    const MAX_BYTES: u64 = MAX_POLICY_BYTES;
    const IS_SLOW_TO_PARSE: bool = false;

    fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        Ok(into_text(path, bytes)?.into())
    }
}

/// Reads `text` as `kind` (`toml`, `codex`, `claude` or `smokescreen`), and prints it as outgate's TOML.
///
/// It opens no file. It is for the fuzz targets, and is not a stable interface.
pub fn reprint(kind: &str, text: &str) -> Option<String> {
    let context = Context::new("/", [("HOME", "/home")]);
    let path = Path::new("/policy");
    let mut settings = Settings::blank();
    match kind {
        "codex" => {
            let files = [Document::toml(path, text).ok()?];
            codex::read(&files, None, &context, &mut settings).ok()?;
        }
        "claude" => {
            let files = [Document::json(path, text).ok()?];
            claude::read(&files, &context, &mut settings).ok()?;
        }
        "smokescreen" => {
            smokescreen::read(&yaml::parse(path, text).ok()?, &mut settings).ok()?;
            // Services have no TOML of their own, so all their rules are printed as one policy.
            for addition in std::mem::take(&mut settings.clients).additions {
                settings.rules.extend(addition.settings.rules);
            }
        }
        _ => native::read(&Document::toml(path, text).ok()?, &context, &mut settings).ok()?,
    }
    Some(to_toml(&settings))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reload_reads_the_policy_of_the_context_that_the_settings_were_loaded_in() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join(".config/outgate");
        std::fs::create_dir_all(&folder).unwrap();
        let policy = "[network.domains]\n'example.com' = 'deny'";
        std::fs::write(folder.join("policy.toml"), policy).unwrap();
        let context = Context::new("/", [("HOME", home.path())]);
        let settings = Settings::load(&Sources::default(), &context).unwrap();

        let another = Context::new("/", [("HOME", "/nowhere")]);
        let moment = Moment::Reload { unsettled: &[] };
        let reloaded = reload(&mut settings.provenance.unwrap(), &another, moment).unwrap();
        let printed = to_toml(&reloaded);
        assert!(printed.contains("example.com"), "{printed}");
    }
}
