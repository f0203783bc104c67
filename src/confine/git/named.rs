//! Protects what git takes from the work tree: hooks, included settings and submodules' pointers.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use outgate_sandbox::{Access, PathRules, Rank, resolve};

use super::Repository;
use super::reading::{GitConfig, kind_of, list};
use crate::context::Context;

/// These apply to every repository, and may name a hooks folder relative to each work tree.
const WIDER_SETTINGS: &str =
    "$GIT_CONFIG_GLOBAL|~/.gitconfig|$XDG_CONFIG_HOME/git/config|$GIT_CONFIG_SYSTEM|/etc/gitconfig";
/// Settings can include each other in a circle.
const MAX_SETTINGS_FILES: usize = 256;
const MAX_MODULE_FOLDERS: usize = 20_000;

struct Search<'a> {
    work_tree: &'a Path,
    context: &'a Context,
    files_read: Vec<PathBuf>,
    named: Vec<PathBuf>,
}

pub(super) fn protect(
    repository: &Repository,
    context: &Context,
    paths: &mut PathRules,
) -> Result<()> {
    let work_tree = &repository.work_tree;
    let mut search = Search {
        work_tree,
        context,
        files_read: Vec::new(),
        named: Vec::new(),
    };
    search.read_settings(&repository.shared.join("config"))?;
    search.read_settings(&repository.own.join("config.worktree"))?;
    for file in context.all_paths(WIDER_SETTINGS) {
        // No command could have changed these, and git itself cannot use one that is unreadable.
        if let Err(error) = search.read_settings(&file) {
            tracing::debug!("{error:#}");
        }
    }
    // The folder may be a link into the work tree.
    let hooks = repository.shared.join("hooks");
    if hooks.is_symlink() {
        search.named.push(hooks);
    }
    search.read_modules(&repository.own.join("modules"))?;
    search.read_gitmodules();

    let project = context.project()?;
    for path in search.named {
        let resolved = resolve(&path);
        let mut steps = resolved.links.iter().chain([&resolved.path]);
        // Protecting the whole work tree or project would leave the command nothing to write.
        let is_too_wide = resolved.path == *work_tree || resolved.path == project;
        let could_be_writable =
            |step: &PathBuf| step.starts_with(work_tree) || step.starts_with(&repository.shared);
        if !is_too_wide && steps.any(could_be_writable) {
            paths.access(path, Access::DenyWrite, Rank::Default);
        }
    }
    Ok(())
}

impl Search<'_> {
    /// Reads `file` and all that it includes, whatever condition an inclusion has.
    fn read_settings(&mut self, file: &Path) -> Result<()> {
        if self.files_read.iter().any(|known| known == file) {
            return Ok(());
        }
        ensure!(
            self.files_read.len() < MAX_SETTINGS_FILES,
            "{file:?} is included too deeply"
        );
        self.files_read.push(file.to_owned());

        let config = GitConfig::read(file)?;
        for hooks in config.paths("hooksPath") {
            self.named.push(self.absolute(&hooks, self.work_tree));
        }
        // A submodule is usually named after its path.
        for name in config.submodule_names() {
            self.named.push(self.work_tree.join(name).join(".git"));
        }
        for included in config.included_files() {
            let included = self.absolute(&included, file.parent().unwrap_or(file));
            self.read_settings(&resolve(&included).path)?;
            self.named.push(included);
        }
        Ok(())
    }

    /// Each submodule that was checked out has a repository under `modules`, which names its work
    /// tree. A submodule's name may have several parts, and it may have submodules of its own.
    fn read_modules(&mut self, modules: &Path) -> Result<()> {
        let mut folders = list(modules)?;
        let mut visited = 0;
        while let Some(folder) = folders.pop() {
            visited += 1;
            ensure!(
                visited <= MAX_MODULE_FOLDERS,
                "{modules:?} holds over {MAX_MODULE_FOLDERS} folders"
            );
            let config = folder.join("config");
            if !kind_of(&config)?.is_some_and(|kind| kind.is_file()) {
                folders.extend(list(&folder)?);
                continue;
            }
            let settings = GitConfig::read(&config)?;
            for work_tree in settings.paths("worktree") {
                let work_tree = folder.join(work_tree);
                self.named.push(work_tree.join(".git"));
                for hooks in settings.paths("hooksPath") {
                    self.named.push(self.absolute(&hooks, &work_tree));
                }
            }
            folders.extend(list(&folder.join("modules"))?);
        }
        Ok(())
    }

    /// This adds the submodules that are not checked out yet. The file may be in the middle of a
    /// merge, which the command may be there to finish.
    fn read_gitmodules(&mut self) {
        match GitConfig::read(&self.work_tree.join(".gitmodules")) {
            Ok(modules) => {
                for submodule in modules.paths("path") {
                    self.named.push(self.work_tree.join(submodule).join(".git"));
                }
            }
            Err(error) => {
                tracing::warn!("only the submodules that are checked out are protected: {error:#}");
            }
        }
    }

    fn absolute(&self, path: &Path, base: &Path) -> PathBuf {
        match (path.strip_prefix("~"), self.context.home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => base.join(path),
        }
    }
}
