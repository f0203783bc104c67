//! Turns files and flags into settings. It starts no process.
//!
//! The layers are the user's own policy or the named files, then the flags, then the administrator's
//! policy. Nothing is read from the project unless the user names it.

mod claude;
mod codex;
mod compile;
mod document;
mod flags;
mod managed;
mod native;
mod node;
mod print;
pub(crate) mod stored;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

pub(crate) use self::compile::{Compiler, vpn_ranges};
use self::document::Document;
pub(crate) use self::native::parse_range;
pub(crate) use self::print::{add_allow, to_toml};
use crate::context::{Context, MANAGED_POLICY};
use crate::error::Error;
use crate::files::read_text;
use crate::settings::{Provenance, Settings, Sources};

const MAX_POLICY_BYTES: u64 = 16 << 20;

/// Whether the configuration is read before anything runs, or while a proxy is serving.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    Start,
    Reload,
}

/// One reading of the configuration.
struct Reading<'a> {
    context: &'a Context,
    moment: Moment,
    piped: HashMap<PathBuf, String>,
    settings: Settings,
}

/// The outcome of a reload.
pub(crate) struct Reloaded {
    pub(crate) settings: Result<Settings>,
    /// The files that it looked for, whether or not it succeeded.
    pub(crate) files: Vec<PathBuf>,
}

impl Settings {
    /// Reads the files that `sources` names, adds its rules, and applies the administrator's policy.
    ///
    /// This starts no process. A [`Session`](crate::Session) discovers the hosts of registries.
    pub fn load(sources: &Sources, context: &Context) -> Result<Self, Error> {
        let mut reading = Reading {
            context,
            moment: Moment::Start,
            piped: HashMap::new(),
            settings: Self::default(),
        };
        reading.read_layers(sources).map_err(Error)?;
        reading.settings.provenance = Some(Provenance {
            sources: sources.clone(),
            piped: reading.piped,
        });
        Ok(reading.settings)
    }
}

/// Reads the same sources again. Registries get the hosts that were stored for them.
pub(crate) fn reload(provenance: &Provenance, context: &Context) -> Reloaded {
    let mut reading = Reading {
        context,
        moment: Moment::Reload,
        piped: provenance.piped.clone(),
        settings: Settings::default(),
    };
    let outcome = reading.read_layers(&provenance.sources);
    let mut settings = reading.settings;
    let outcome = outcome.and_then(|()| stored::add_known_hosts(&mut settings, context));
    Reloaded {
        files: settings.watched_files(),
        settings: outcome.map(|()| settings),
    }
}

impl Settings {
    /// The files whose change calls for a reload.
    pub(crate) fn watched_files(&self) -> Vec<PathBuf> {
        [&self.files[..], &self.deny_lists].concat()
    }
}

impl Reading<'_> {
    fn read_layers(&mut self, sources: &Sources) -> Result<()> {
        let names_a_file = !sources.config.is_empty() || sources.imports();
        if !names_a_file
            && let Some(path) = self.context.user_policy()
            && let Some(file) = self.read_if_present(&path)?
        {
            native::read(&file, self.context, &mut self.settings)?;
        }
        for path in &sources.config {
            let file = Document::toml(path, &self.read(path)?)?;
            native::read(&file, self.context, &mut self.settings)?;
        }
        for path in &sources.codex {
            let file = Document::toml(path, &self.read(path)?)?;
            codex::read(&file, &mut self.settings)?;
        }
        for path in &sources.claude {
            let file = Document::json(path, &self.read(path)?)?;
            claude::read(&file, &mut self.settings)?;
        }
        flags::read(sources, &mut self.settings)?;
        if let Some(file) = self.read_if_present(Path::new(MANAGED_POLICY))? {
            managed::apply(&file, self.context, &mut self.settings)?;
        }
        Ok(())
    }

    /// A file that cannot even be looked for is an error, because it may hold denials.
    fn read_if_present(&mut self, path: &Path) -> Result<Option<Document>> {
        if let Err(error) = path.symlink_metadata()
            && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        {
            self.settings.files.push(path.to_owned());
            return Ok(None);
        }
        Ok(Some(Document::toml(path, &self.read(path)?)?))
    }

    fn read(&mut self, path: &Path) -> Result<String> {
        if let Some(text) = self.piped.get(path) {
            return Ok(text.clone());
        }
        if self.moment == Moment::Start && !path.is_file() {
            let text = read_text(path, MAX_POLICY_BYTES)?;
            self.piped.insert(path.to_owned(), text.clone());
            return Ok(text);
        }
        self.settings.files.push(std::path::absolute(path)?);
        reject_special_file(path)?;
        read_text(path, MAX_POLICY_BYTES)
    }
}

/// A pipe that has taken a file's place is somebody else's, and could also hang a reload.
fn reject_special_file(path: &Path) -> Result<()> {
    let is_special = path.metadata().is_ok_and(|metadata| !metadata.is_file());
    ensure!(
        !is_special,
        "{} is no longer a regular file",
        path.display()
    );
    Ok(())
}

/// Reads `text` as `kind` (`toml`, `codex` or `claude`), and prints it as outgate's TOML.
///
/// It touches no file. It is for the fuzz targets, and is not a stable interface.
pub fn reprint(kind: &str, text: &str) -> Option<String> {
    let context = Context::new("/", [("HOME", "/home")]);
    let path = Path::new("/policy");
    let mut settings = Settings::default();
    match kind {
        "codex" => codex::read(&Document::toml(path, text).ok()?, &mut settings).ok()?,
        "claude" => claude::read(&Document::json(path, text).ok()?, &mut settings).ok()?,
        _ => native::read(&Document::toml(path, text).ok()?, &context, &mut settings).ok()?,
    }
    Some(to_toml(&settings))
}
