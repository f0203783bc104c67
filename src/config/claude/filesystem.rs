//! The `filesystem` table, and what it means for the project.

use anyhow::Result;

use super::scope::{BLOCK_READS, Tool};
use super::{Reader, other_key};
use crate::config::import::globs::{self, THEIR_WILDCARDS};
use crate::config::import::{
    Coverage, asks_for_nothing, is_rooted, is_set, join, without_contents,
};
use crate::config::node::Node;
use crate::settings::{Mode, PathAction, PathRule, Reach};

/// The folders that Claude Code takes to hold users' files.
const USER_FILES: &[&str] = &[
    "~",
    "/Users",
    "/home",
    "/root",
    "/Volumes",
    "/mnt",
    "/media",
    "/run/media",
    "/srv",
];
const GIT_SETTINGS: &[&str] = &[
    "~/.gitconfig",
    "~/.config/git/config",
    "~/.config/git/ignore",
    "~/.config/git/attributes",
];

impl Reader<'_> {
    pub(super) fn read_filesystem(&mut self, table: &Node) -> Result<()> {
        for entry in table.entries()? {
            if asks_for_nothing(entry) {
                continue;
            }
            match entry.key.as_str() {
                "allowWrite" => self.read_paths(entry, PathAction::Write)?,
                "denyWrite" => self.read_paths(entry, PathAction::DenyWrite)?,
                "allowRead" => self.read_paths(entry, PathAction::Read)?,
                "denyRead" => self.read_paths(entry, PathAction::DenyRead)?,
                "default" if entry.text()? == "deny" => {}
                "default" | "disabled" => self.import.leave_out(entry),
                "allowGitConfig" | "allowManagedReadPathsOnly" => {}
                _ => other_key(entry, &mut self.import)?,
            }
        }
        Ok(())
    }

    fn read_paths(&mut self, list: &Node, action: PathAction) -> Result<()> {
        for item in list.items()? {
            let written = item.entry("path").unwrap_or(item).text()?.trim();
            let is_literal = is_set(item, "literal")?;
            if is_literal && action.denies() {
                let reach = reach_of(action, "");
                for path in self.anchored(written, &globs::literal(written)) {
                    self.import.deny(item, action, &path, reach.clone())?;
                }
            } else if action.denies() {
                self.deny_pattern(item, action, written)?;
            } else if is_literal {
                self.open_path(item, action, written)?;
            } else {
                self.open_path(item, action, without_contents(written))?;
            }
        }
        Ok(())
    }

    fn open_path(&mut self, item: &Node, action: PathAction, written: &str) -> Result<()> {
        let lock = match action {
            PathAction::Write => self.scope.lock_on_writing,
            _ => self.scope.lock_on_reading,
        };
        if self.is_void(item, written, lock) {
            return Ok(());
        }
        if is_rooted(written) || written.is_empty() {
            return self.import.open(item, action, with_one_root(written));
        }
        let path = join(&self.scope.opening_base, written);
        self.import.open(item, action, &path)
    }

    /// Denies a pattern that is written as in the `filesystem` table.
    pub(super) fn deny_pattern(
        &mut self,
        item: &Node,
        action: PathAction,
        written: &str,
    ) -> Result<()> {
        let reach = reach_of(action, written);
        for glob in globs::readings(without_contents(written)) {
            for path in self.anchored(written, &glob) {
                self.import.deny(item, action, &path, reach.clone())?;
            }
        }
        Ok(())
    }

    /// The denials that `glob`, which was made from `written`, stands for in this file.
    fn anchored(&self, written: &str, glob: &str) -> Vec<String> {
        if is_rooted(written) || written.is_empty() {
            return vec![with_one_root(glob).to_owned()];
        }
        let bases = self.scope.denial_bases.iter();
        bases
            .map(|base| join(&globs::literal(base), glob))
            .collect()
    }

    /// Does what `blockReadsOutsideWorkingDirectories` does to Claude Code's sandbox.
    pub(super) fn hide_user_files(&mut self, root: &Node) -> Result<()> {
        let setting = root.get(BLOCK_READS).unwrap_or(root);
        for folder in USER_FILES {
            // On the same path a denial would beat the project.
            if self.import.locate(folder) != self.import.locate(".") {
                let reach = Reach::default();
                self.import
                    .deny(setting, PathAction::DenyRead, folder, reach)?;
            }
        }
        self.import.open(setting, PathAction::Read, ".")?;
        for file in GIT_SETTINGS {
            if self.is_plain_file(file) {
                self.import.open(setting, PathAction::Read, file)?;
            }
        }
        Ok(())
    }

    /// Whether `path` names a file that is no symlink.
    pub(super) fn is_plain_file(&self, path: &str) -> bool {
        let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
        let Some(folder) = self.import.locate(folder) else {
            return false;
        };
        let metadata = folder.join(name).symlink_metadata();
        metadata.is_ok_and(|metadata| metadata.is_file())
    }

    /// Makes rules that overlap come out as they do in the other tool.
    pub(super) fn settle_overlaps(&mut self, root: &Node) -> Result<()> {
        let mut coverage = Coverage::of(&self.import);
        match self.scope.tool {
            Tool::SandboxRuntime => self.close_unlisted_project(root, &coverage),
            Tool::ClaudeCode => {
                self.warn_of_open_project(root, &coverage);
                coverage.add_project(root.path_rule(PathAction::Write, ".")?);
            }
        }
        // What `allowRead` shows in a hidden folder is read-only, even if a folder above is writable.
        for (rule, path, _) in coverage.reopenings() {
            if coverage.closest(path, &[PathAction::Write]).is_some() {
                self.import.settings.paths.push(PathRule {
                    path: globs::literal(&rule.path),
                    action: PathAction::DenyWrite,
                    ..rule.clone()
                });
            }
        }
        Ok(())
    }

    /// sandbox-runtime opens the project only as far as its lists say.
    fn close_unlisted_project(&mut self, root: &Node, coverage: &Coverage) {
        if let Some(denial) = coverage.hiding_project() {
            self.import.extend_to_project(denial);
        }
        let is_writable = match coverage.over_project(&[PathAction::Write, PathAction::DenyRead]) {
            Some(rule) => rule.action == PathAction::Write,
            None => writes_by_default(root),
        };
        if !is_writable {
            self.import.settings.mode = Some(Mode::ReadOnly);
        }
    }

    fn warn_of_open_project(&mut self, root: &Node, coverage: &Coverage) {
        if let Some(denial) = coverage.hiding_project()
            && self.import.locate(&denial.path) != self.import.locate(".")
        {
            let message = format!(
                "{:?} does not hide the project, which lies in it",
                denial.path
            );
            self.import.warn(&denial.origin, message);
        }
        if let Some(network) = root.entry("network") {
            let message = "sandbox-runtime needs a `filesystem` table too; \
                without one, the project is as writable as --mode makes it";
            self.import.warn(&network.origin, message);
        }
    }
}

/// How far the other tool takes a denial of the pattern `written`.
pub(super) fn reach_of(action: PathAction, written: &str) -> Reach {
    let stem = written.strip_suffix("/**");
    // Such a glob masks each entry by itself, so opening a folder among them shows nothing.
    let masks_each_entry = stem.is_some_and(|stem| stem.contains(THEIR_WILDCARDS));
    let is_glob = stem.unwrap_or(written).contains(THEIR_WILDCARDS);
    Reach {
        always: action == PathAction::DenyWrite || masks_each_entry,
        except: Vec::new(),
        follow_links: action == PathAction::DenyRead && is_glob,
    }
}

/// Claude Code also writes an absolute path with two slashes.
fn with_one_root(path: &str) -> &str {
    if path.starts_with("//") {
        &path[1..]
    } else {
        path
    }
}

fn writes_by_default(root: &Node) -> bool {
    if let Some(disabled) = root.get("filesystem.disabled") {
        return !disabled.is_blank();
    }
    let default = root.get("filesystem.default");
    default.is_some_and(|default| default.one_of(&[("allow", ())]).is_ok())
}
