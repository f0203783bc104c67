//! The files that both tools keep from being written, whatever their settings say.
//!
//! Shells, editors, git and Claude Code itself run what these files name, outside any sandbox.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Result;

use super::Reader;
use super::scope::{Tool, USER_FOLDER};
use crate::config::import::{folder_name, globs, is_set, join};
use crate::config::node::{Node, Value};
use crate::settings::{PathAction, Reach};

/// The setting for how many levels of the project are searched for these files.
pub(super) const SEARCH_DEPTH: &str = "mandatoryDenySearchDepth";
const DEFAULT_DEPTH: usize = 3;
const DEPTHS: RangeInclusive<usize> = 1..=10;

const FILES: &[&str] = &[
    ".bashrc",
    ".bash_profile",
    ".zshrc",
    ".zprofile",
    ".profile",
    ".gitconfig",
    ".gitmodules",
    ".ripgreprc",
    ".mcp.json",
];
/// These are searched for one level less deep than the files.
const FOLDERS: &[&str] = &[
    ".vscode",
    ".idea",
    ".claude/commands",
    ".claude/agents",
    ".git/hooks",
];
/// What Claude Code loads from a `.claude` folder, whether it is a project's or the user's.
const CLAUDE_ENTRIES: &[&str] = &[
    "settings.json",
    "settings.local.json",
    "skills",
    "agents",
    "commands",
    "hooks",
    "workflows",
    "scheduled_tasks.json",
];
/// What it loads from the user's own folder, beside those.
const USER_ENTRIES: &[&str] = &[
    ".credentials.json",
    "CLAUDE.md",
    "plugins",
    "rules",
    "shell-snapshots",
    "session-env",
];
/// With these at its top, git takes a project for a bare repository, and obeys its `config`.
const BARE_REPOSITORY: &[&str] = &["HEAD", "objects", "refs"];

impl Reader<'_> {
    pub(super) fn protect_settings(&mut self, root: &Node) -> Result<()> {
        let sandbox = root.entry("sandbox").unwrap_or(root);
        let mut folders = FOLDERS.to_vec();
        if !is_set(sandbox, "filesystem.allowGitConfig")? {
            folders.push(".git/config");
        }
        for path in FILES.iter().chain(&folders) {
            self.protect(root, path, Vec::new())?;
        }
        let depth = search_depth(sandbox)?;
        self.protect_deeper(root, FILES, depth - 1)?;
        self.protect_deeper(root, &folders, depth.saturating_sub(2))?;
        if self.scope.tool == Tool::SandboxRuntime {
            return Ok(());
        }
        let mut done: Vec<String> = FILES
            .iter()
            .chain(&folders)
            .map(|&path| path.into())
            .collect();
        for path in self.what_claude_code_loads()? {
            if !done.contains(&path) {
                self.protect(root, &globs::literal(&path), Vec::new())?;
                done.push(path);
            }
        }
        Ok(())
    }

    /// Protects `names` in the project's folders, down to `levels`.
    fn protect_deeper(&mut self, root: &Node, names: &[&str], levels: usize) -> Result<()> {
        for level in 1..=levels {
            let glob = format!("{}{{{}}}", "*/".repeat(level), names.join(","));
            // Packages ship such files, and a protected file cannot be removed with its package.
            self.protect(root, &glob, vec!["**/node_modules/**".to_owned()])?;
        }
        Ok(())
    }

    fn protect(&mut self, root: &Node, glob: &str, except: Vec<String>) -> Result<()> {
        let reach = Reach {
            always: true,
            except,
            follow_links: false,
        };
        self.import.deny(root, PathAction::DenyWrite, glob, reach)
    }

    /// Leaves out the paths that are closed anyway, since the file opens nothing near them.
    fn what_claude_code_loads(&self) -> Result<Vec<String>> {
        let context = self.import.context;
        let mut candidates = vec!["~/.claude.json".to_owned()];
        if let Some(folder) = context.first_path(USER_FOLDER) {
            let folder = folder_name(&folder, context)?;
            for entry in CLAUDE_ENTRIES.iter().chain(USER_ENTRIES) {
                candidates.push(join(&folder, entry));
            }
        }
        let project = context.project().unwrap_or(Path::new("/"));
        for (levels_up, folder) in project.ancestors().enumerate() {
            // No rule can name a folder that is not UTF-8, so it is named by the way up to it.
            let folder = folder_name(folder, context).unwrap_or_else(|_| "../".repeat(levels_up));
            candidates.push(join(&folder, ".mcp.json"));
            for entry in CLAUDE_ENTRIES {
                candidates.push(join(&folder, &format!(".claude/{entry}")));
            }
        }

        let mut paths = self.near_what_is_opened(candidates);
        paths.extend(BARE_REPOSITORY.iter().map(|&name| name.to_owned()));
        let has_head = self.is_plain_file("HEAD");
        if has_head || self.is_plain_file("config") {
            paths.push("config".to_owned());
        }
        if has_head {
            paths.push("hooks".to_owned());
        }
        Ok(paths)
    }

    /// Keeps those of `paths` that lie in, or hold, a path that this file lets the command write.
    fn near_what_is_opened(&self, mut paths: Vec<String>) -> Vec<String> {
        let rules = self.import.path_rules().iter();
        let writing = rules.filter(|rule| rule.action == PathAction::Write);
        let mut opened: Vec<_> = writing
            .filter_map(|rule| self.import.locate(&rule.path))
            .collect();
        // The project is open without a rule, and may hold the home.
        let project = self.import.locate(".").unwrap_or_default();
        let is_home_open = self
            .import
            .locate("~")
            .is_some_and(|home| home.starts_with(&project));
        if is_home_open {
            opened.push(project);
        }
        paths.retain(|path| {
            let Some(path) = self.import.locate(path) else {
                return false;
            };
            opened
                .iter()
                .any(|open| path.starts_with(open) || open.starts_with(&path))
        });
        paths
    }
}

fn search_depth(sandbox: &Node) -> Result<usize> {
    let Some(setting) = sandbox.entry(SEARCH_DEPTH) else {
        return Ok(DEFAULT_DEPTH);
    };
    if let Value::Integer(number) = setting.value
        && let Ok(depth) = usize::try_from(number)
        && DEPTHS.contains(&depth)
    {
        return Ok(depth);
    }
    let (least, most) = DEPTHS.into_inner();
    Err(setting.error(format_args!(
        "`{SEARCH_DEPTH}` must be a number from {least} to {most}"
    )))
}
