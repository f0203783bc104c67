//! Layers the configuration: the user's own policy or the named files, then flags, then the
//! administrator's. Nothing is read from the project unless the user names it.

mod claude;
mod codex;
mod document;
mod flags;
mod managed;
mod native;
mod print;
mod settings;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use outgate_matcher::{DenyList, Options, Policy};

use self::document::Document;
pub(crate) use self::document::read_text;
pub(crate) use self::native::{parse_range, parse_stored_rules};
pub(crate) use self::print::{add_allow, to_toml};
pub(crate) use self::settings::{Access, CredentialRule, Environment, Inherit, PathRule, Settings};
use crate::cli::{PolicyFlags, SandboxFlags, Unlisted};
use crate::reload::Stamp;
use crate::{places, registry};

const MAX_POLICY_BYTES: u64 = 16 << 20;
/// Room for the most names that a list may have, in hosts-file form.
const MAX_LIST_BYTES: u64 = 512 << 20;

/// Reads the configuration, again for each reload.
pub(crate) struct Loader {
    pub(crate) flags: PolicyFlags,
    sandbox: SandboxFlags,
    /// Long lists are parsed again only when they change.
    lists: HashMap<PathBuf, (Stamp, Arc<DenyList>)>,
    /// A pipe, as from `--config <(...)`, can be read only once.
    piped: HashMap<PathBuf, String>,
    loaded_before: bool,
    /// The files that the last load looked for, whether or not it succeeded.
    pub(crate) tried: Vec<PathBuf>,
}

impl Loader {
    pub(crate) fn new(flags: PolicyFlags, sandbox: SandboxFlags) -> Self {
        Self {
            flags,
            sandbox,
            lists: HashMap::new(),
            piped: HashMap::new(),
            loaded_before: false,
            tried: Vec::new(),
        }
    }

    /// The settings and their policy. Warnings are printed.
    pub(crate) fn load(&mut self) -> Result<(Settings, Policy)> {
        self.tried.clear();
        let settings = self.settings()?;
        let policy = self.compile(&settings)?;
        self.loaded_before = true;
        self.tried
            .retain(|path| !self.piped.keys().any(|piped| path.ends_with(piped)));
        let dead_rules = policy.warnings().map(|warning| warning.to_string());
        settings
            .warnings
            .iter()
            .cloned()
            .chain(dead_rules)
            .for_each(|warning| tracing::warn!("{warning}"));
        Ok((settings, policy))
    }

    fn settings(&mut self) -> Result<Settings> {
        let mut settings = Settings::default();
        let flags = self.flags.clone();
        let named = !(flags.config.is_empty() && flags.codex.is_empty() && flags.claude.is_empty());
        if let Some(own) = places::user_policy().filter(|_| !named) {
            self.read_if_present(&own, &mut settings)?
                .map_or(Ok(()), |file| native::read(&file, &mut settings))?;
        }
        for path in &flags.config {
            native::read(
                &Document::toml(path, self.read(path, &mut settings)?)?,
                &mut settings,
            )?;
        }
        for path in &flags.codex {
            codex::read(
                &Document::toml(path, self.read(path, &mut settings)?)?,
                &mut settings,
            )?;
        }
        for path in &flags.claude {
            claude::read(
                &Document::json(path, self.read(path, &mut settings)?)?,
                &mut settings,
            )?;
        }
        flags::read(&flags, &self.sandbox, &mut settings)?;
        if let Some(managed) =
            self.read_if_present(places::MANAGED_POLICY.as_ref(), &mut settings)?
        {
            managed::apply(&managed, &mut settings)?;
        }
        // Discovery starts a sandbox, which a proxy that is already serving should not do.
        let may_discover = !self.loaded_before;
        for manager in settings.registries.clone() {
            let rules = registry::rules(manager, &settings, &flags, may_discover);
            settings
                .rules
                .extend(rules.with_context(|| format!("--registry {}", manager.name))?);
        }
        Ok(settings)
    }

    pub(crate) fn compile(&mut self, settings: &Settings) -> Result<Policy> {
        self.lists
            .retain(|path, _| settings.deny_lists.contains(path));
        let mut options = Options::default();
        for path in &settings.deny_lists {
            self.look_at(path)?;
            let stamp = Stamp::of(path);
            if self
                .lists
                .get(path)
                .is_none_or(|(known, _)| *known != stamp)
            {
                let list =
                    DenyList::parse(&path.to_string_lossy(), &read_text(path, MAX_LIST_BYTES)?)?;
                self.lists.insert(path.clone(), (stamp, Arc::new(list)));
            }
            options.deny_lists.push(self.lists[path].1.clone());
        }
        options.unlisted = match settings.unlisted.unwrap_or_default() {
            Unlisted::Deny => outgate_matcher::Unlisted::Deny,
            Unlisted::Report => outgate_matcher::Unlisted::Report,
            Unlisted::Ask => outgate_matcher::Unlisted::Ask,
        };
        (options.allow_local_binding, options.download_only) =
            (settings.allow_local_binding, settings.download_only);
        options.vpn_ranges = settings.effective_vpn_ranges();
        Ok(Policy::new(settings.rules.iter().cloned(), options)?)
    }

    fn read(&mut self, path: &Path, settings: &mut Settings) -> Result<String> {
        if let Some(text) = self.piped.get(path) {
            return Ok(text.clone());
        }
        self.look_at(path)?;
        let text = read_text(path, MAX_POLICY_BYTES)?;
        if self.loaded_before || path.is_file() {
            settings.files.push(std::path::absolute(path)?);
        } else {
            self.piped.insert(path.to_owned(), text.clone());
        }
        Ok(text)
    }

    /// A pipe that has taken a file's place is somebody else's, and could also hang a reload.
    fn look_at(&mut self, path: &Path) -> Result<()> {
        self.tried.push(std::path::absolute(path)?);
        let is_special = path.metadata().is_ok_and(|metadata| !metadata.is_file());
        anyhow::ensure!(
            !(self.loaded_before && is_special),
            "{} is no longer a regular file",
            path.display()
        );
        Ok(())
    }

    /// A file that cannot even be looked for is an error: it may hold denies.
    fn read_if_present(
        &mut self,
        path: &Path,
        settings: &mut Settings,
    ) -> Result<Option<Document>> {
        use std::io::ErrorKind::{NotADirectory, NotFound};
        if path
            .symlink_metadata()
            .is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
        {
            settings.files.push(path.to_owned());
            self.tried.push(path.to_owned());
            return Ok(None);
        }
        Document::toml(path, self.read(path, settings)?).map(Some)
    }
}

/// Reads `text` as `kind` (`toml`, `codex` or `claude`) and prints it as outgate TOML, touching no
/// file. For the fuzz targets; not a stable interface.
pub fn reprint(kind: &str, text: &str) -> Option<String> {
    let (mut settings, path, text) = (Settings::default(), Path::new("/policy"), text.to_owned());
    let read = match kind {
        "codex" => Document::toml(path, text).and_then(|file| codex::read(&file, &mut settings)),
        "claude" => Document::json(path, text).and_then(|file| claude::read(&file, &mut settings)),
        _ => Document::toml(path, text).and_then(|file| native::read(&file, &mut settings)),
    };
    read.ok().map(|()| to_toml(&settings))
}
