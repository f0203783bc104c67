//! Reads the layers of configuration in their order, with the files that each includes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};

use super::document::Document;
use super::node::Node;
use super::options::Whereabouts;
use super::project::{self, Trusted};
use super::{
    claude, clients, codex, flags, managed, native, packages, profiles, smokescreen, yaml,
};
use crate::context::{Context, MANAGED_POLICY};
use crate::files::{FileCache, Moment};
use crate::settings::{Author, PolicyText, Settings, Sources};

const INCLUDE_KEYS: &[&str] = &["profiles", "config", "codex", "claude"];
const MAX_INCLUDED: usize = 64;

/// One reading of the configuration.
pub(super) struct Reading<'a> {
    context: &'a Context,
    moment: Moment<'a>,
    texts: &'a mut FileCache<PolicyText>,
    pub(super) settings: Settings,
    /// The included files and profiles so far. Each is read once, which also ends any circle.
    included: HashSet<PathBuf>,
    codex_files: Vec<PathBuf>,
    claude_files: Vec<PathBuf>,
}

impl<'a> Reading<'a> {
    pub(super) fn new(
        context: &'a Context,
        moment: Moment<'a>,
        texts: &'a mut FileCache<PolicyText>,
    ) -> Self {
        Self {
            context,
            moment,
            texts,
            settings: Settings::blank(),
            included: HashSet::new(),
            codex_files: Vec::new(),
            claude_files: Vec::new(),
        }
    }

    pub(super) fn read_layers(&mut self, sources: &Sources) -> Result<()> {
        if !sources.names_a_file() {
            self.read_users_policy()?;
        }
        for path in &sources.config {
            let file = self.read_toml(path)?;
            self.add_native(&file)?;
        }
        if !sources.has_no_project {
            self.read_projects_policy(sources)?;
        }
        // An earlier layer may have included a named profile, and then overridden its values.
        self.included.clear();
        for name in &sources.profile {
            self.add_profile(name, None).context("--profile")?;
        }
        if let Some(project) = &sources.project {
            self.settings.project = Some(std::path::absolute(project).context("--project")?);
        }
        self.read_imports(sources)?;
        flags::read(sources, &mut self.settings)?;
        let managed = self.read_if_present(Path::new(MANAGED_POLICY))?;
        if let Some(file) = &managed {
            managed::apply(file, self.context, &mut self.settings)?;
        }
        self.read_clients(sources, managed.as_ref())?;
        self.start_flags_paths_here()
    }

    fn read_clients(&mut self, sources: &Sources, managed: Option<&Document>) -> Result<()> {
        if let Some(entry) = self.settings.clients.entries.first()
            && !sources.may_have_clients
        {
            bail!(
                "{}: [clients] is for `outgate serve`; a run has one client, its command. \
                 Keep them in a file that only `serve` reads",
                entry.origin
            );
        }
        if let Some(path) = &sources.smokescreen {
            let file = yaml::parse(path, &self.texts.read(path, self.moment)?)?;
            smokescreen::read(&file, &mut self.settings)?;
        }
        let mut read = |path: &Path| Document::toml(path, &self.texts.read(path, self.moment)?);
        clients::complete(&mut self.settings, managed, self.context, &mut read)
    }

    pub(super) fn read_users_policy(&mut self) -> Result<()> {
        if let Some(path) = self.context.user_policy()
            && let Some(file) = self.read_if_present(&path)?
        {
            self.add_native(&file)?;
        }
        Ok(())
    }

    fn read_projects_policy(&mut self, sources: &Sources) -> Result<()> {
        let found = project::find(sources, self.context, &mut self.settings.warnings)?;
        let Some(trusted) = found else {
            return Ok(());
        };
        // The record is watched too, so that trusting a new version reloads it.
        self.texts.read(&trusted.record_path, self.moment)?;
        let text = trusted.read_policy(|path| self.texts.read(path, self.moment))?;
        self.add_trusted(&trusted, &text)
    }

    fn add_trusted(&mut self, trusted: &Trusted, text: &str) -> Result<()> {
        let own = project::Policy::parse(&trusted.root, text, self.context)?;
        self.settings.trusted_lists = trusted.check_lists(&own.settings)?;
        let first_rule = self.settings.paths.len();
        let before = self.settings.packages.clone();
        self.add_native(&own.file)?;
        let after = &mut self.settings.packages;
        packages::restrict_project(&trusted.root, &own.settings.packages, &before, after);
        for rule in &mut self.settings.paths[first_rule..] {
            rule.start = Some(trusted.root.clone());
        }
        // The rules before these come from the user's own profiles.
        let first_own_rule = self.settings.paths.len() - own.settings.paths.len();
        for rule in &mut self.settings.paths[first_own_rule..] {
            rule.author = Author::Project;
        }
        self.settings.trusted_root = Some(trusted.root.clone());
        self.settings.project = Some(trusted.root.clone());
        Ok(())
    }

    /// What a file includes comes first, so that its own values override theirs.
    fn add_native(&mut self, file: &Document) -> Result<()> {
        for list in file.root.entries_at("include")? {
            self.include(list, &file.path)?;
        }
        native::read(file, self.context, &mut self.settings)
    }

    fn include(&mut self, list: &Node, file: &Path) -> Result<()> {
        let at = Whereabouts {
            file,
            context: self.context,
        };
        match list.key.as_str() {
            "profiles" => {
                for item in list.items()? {
                    self.add_profile(item.text()?.trim(), Some(file))
                        .with_context(|| item.origin.to_string())?;
                }
            }
            "config" => {
                for path in at.paths(list)? {
                    if self.is_new(&path)? {
                        let included = self.read_toml(&path)?;
                        self.add_native(&included)?;
                    }
                }
            }
            "codex" => self.codex_files.extend(at.paths(list)?),
            "claude" => self.claude_files.extend(at.paths(list)?),
            _ => return Err(list.unknown(INCLUDE_KEYS)),
        }
        Ok(())
    }

    /// A profile that includes its own name extends the built-in one.
    fn add_profile(&mut self, name: &str, includer: Option<&Path>) -> Result<()> {
        let mut own = None;
        if let Some(path) = profiles::path_of(name, self.context)?
            && Some(path.as_path()) != includer
        {
            own = self.read_if_present(&path)?;
        }
        let file = match own {
            Some(file) => file,
            None => profiles::built_in(name, self.context)?,
        };
        if self.is_new(&file.path)? {
            self.add_native(&file)?;
        }
        Ok(())
    }

    fn is_new(&mut self, path: &Path) -> Result<bool> {
        let is_new = self.included.insert(path.to_owned());
        ensure!(
            self.included.len() <= MAX_INCLUDED,
            "more than {MAX_INCLUDED} files and profiles are included"
        );
        Ok(is_new)
    }

    /// Each tool's files are read together, because one of them can restrict another.
    fn read_imports(&mut self, sources: &Sources) -> Result<()> {
        ensure!(
            self.codex_files.len() + self.claude_files.len() <= MAX_INCLUDED,
            "more than {MAX_INCLUDED} files of other tools are included"
        );
        let mut codex_files = Vec::new();
        for path in [&self.codex_files[..], &sources.codex].concat() {
            codex_files.push(self.read_toml(&path)?);
        }
        let mut claude_files = Vec::new();
        for path in [&self.claude_files[..], &sources.claude].concat() {
            let text = self.texts.read(&path, self.moment)?;
            claude_files.push(Document::json(&path, &text)?);
        }
        let context = self.settings.in_project(self.context)?;
        codex::read(&codex_files, sources.mode, &context, &mut self.settings)?;
        claude::read(&claude_files, &context, &mut self.settings)
    }

    /// A path that was typed starts where it was typed, even if the project is another folder.
    fn start_flags_paths_here(&mut self) -> Result<()> {
        if self.settings.project.is_none() {
            return Ok(());
        }
        let here = self.context.directory()?;
        for rule in &mut self.settings.paths {
            if rule.author == Author::Flag {
                rule.start = Some(here.to_owned());
            }
        }
        Ok(())
    }

    fn read_if_present(&mut self, path: &Path) -> Result<Option<Document>> {
        match self.texts.read_if_present(path, self.moment)? {
            Some(text) => Ok(Some(Document::toml(path, &text)?)),
            None => Ok(None),
        }
    }

    fn read_toml(&mut self, path: &Path) -> Result<Document> {
        Document::toml(path, &self.texts.read(path, self.moment)?)
    }
}
