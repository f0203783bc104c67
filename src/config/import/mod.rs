//! What the readers of other tools' settings share.
//!
//! They keep one rule. Whatever outgate grants beyond the other tool gets a warning. A restriction
//! that outgate cannot honour is an error. What only widens never stops the start.

mod coverage;
#[cfg(test)]
pub(super) mod fixture;
pub(super) mod globs;

use std::fmt::Display;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use outgate_matcher::{Action, Origin, Rule};

pub(super) use self::coverage::Coverage;
use super::node::{Node, Value};
use crate::context::Context;
use crate::settings::{PathAction, PathRule, Reach, Settings, WILDCARDS};

/// Keys that people add to JSON, which has no comments, start with one of these.
const COMMENT_MARKS: &[&str] = &["_", "//", "#", "$", "comment", "description"];
/// Both tools start the name of a setting that widens with one of these words.
const WIDENING_WORDS: &[&str] = &["allow", "enable", "dangerously"];

/// The settings, while another tool's file is added to them.
pub(super) struct Import<'a> {
    pub(super) context: &'a Context,
    pub(super) settings: &'a mut Settings,
    /// The rules about paths before this one come from other layers.
    first_path_rule: usize,
}

impl<'a> Import<'a> {
    pub(super) fn new(context: &'a Context, settings: &'a mut Settings) -> Self {
        Self {
            context,
            first_path_rule: settings.paths.len(),
            settings,
        }
    }

    pub(super) fn warn(&mut self, origin: &Origin, message: impl Display) {
        self.settings.warnings.push(format!("{origin}: {message}"));
    }

    /// Warns that `entry`, which would open something, has no effect.
    pub(super) fn leave_out(&mut self, entry: &Node) {
        if !asks_for_nothing(entry) {
            let message = format!("{:?} is ignored, so it opens nothing", entry.key);
            self.warn(&entry.origin, message);
        }
    }

    /// Handles a key that is not known, in a table where restrictions live.
    pub(super) fn unknown_key(&mut self, entry: &Node) -> Result<()> {
        if asks_for_nothing(entry) {
            return Ok(());
        }
        if !starts_with_any(&entry.key, WIDENING_WORDS) {
            return Err(entry.cannot_honour());
        }
        self.leave_out(entry);
        Ok(())
    }

    /// The rule that allows `text`. One that does not parse gets a warning, and allows nothing.
    pub(super) fn allow_rule(&mut self, node: &Node, text: &str) -> Option<Rule> {
        match node.rule(Action::Allow, text) {
            Ok(rule) => Some(rule),
            Err(error) => {
                self.settings
                    .warnings
                    .push(format!("{error}; it is ignored"));
                None
            }
        }
    }

    /// Lets the command read or write `path`, in which no character is special.
    pub(super) fn open(&mut self, node: &Node, action: PathAction, path: &str) -> Result<()> {
        let is_usable = self
            .locate(path)
            .is_some_and(|found| !path.contains(WILDCARDS) || found.exists());
        if !is_usable || path.trim().is_empty() {
            let message = format!("{path:?} stays closed: only a plain path can be opened");
            self.warn(&node.origin, message);
            return Ok(());
        }
        self.settings.paths.push(node.path_rule(action, path)?);
        Ok(())
    }

    /// Both tools pass sockets in only on macOS. Here one is passed in wherever that can be done.
    pub(super) fn open_socket(&mut self, node: &Node, path: &str) -> Result<()> {
        let metadata = self.locate(path).and_then(|found| found.metadata().ok());
        let is_socket = metadata.is_some_and(|metadata| metadata.file_type().is_socket());
        let outcome = if !is_socket {
            "stays closed: there is no Unix socket there"
        } else if !can_pass_sockets(self.context) {
            "stays closed: this kernel cannot open one socket alone"
        } else {
            let rule = node.path_rule(PathAction::Socket, path)?;
            self.settings.paths.push(rule);
            "is passed in, although this setting's own tool does that only on macOS"
        };
        self.warn(&node.origin, format_args!("{path:?} {outcome}"));
        Ok(())
    }

    /// Denies `glob`, which is in outgate's syntax.
    pub(super) fn deny(
        &mut self,
        node: &Node,
        action: PathAction,
        glob: &str,
        reach: Reach,
    ) -> Result<()> {
        let mut rule = node.path_rule(action, glob)?;
        rule.reach = reach;
        self.settings.paths.push(rule);
        Ok(())
    }

    /// Keeps the variable with exactly this name from the command.
    pub(super) fn drop_variable(&mut self, name: &str) {
        self.settings.environment.exclude.push(globs::escape(name));
    }

    /// The rules about paths that this import has added.
    pub(super) fn path_rules(&self) -> &[PathRule] {
        &self.settings.paths[self.first_path_rule..]
    }

    /// Repeats `rule` for the project itself.
    pub(super) fn extend_to_project(&mut self, rule: &PathRule) {
        if rule.path != "." {
            self.settings.paths.push(PathRule {
                start: None,
                path: ".".to_owned(),
                ..rule.clone()
            });
        }
    }

    /// Where a rule's `path` leads. If it leads to nothing, this is the path as it is written.
    pub(super) fn locate(&self, path: &str) -> Option<PathBuf> {
        let project = self.context.project().unwrap_or(Path::new("."));
        let path = self.context.user_path(path.trim(), project).ok()?;
        Some(path.canonicalize().unwrap_or(path))
    }
}

/// Whether `entry` is empty, off, zero, null or a comment.
pub(super) fn asks_for_nothing(entry: &Node) -> bool {
    entry.is_blank()
        || matches!(entry.value, Value::Other | Value::Integer(0))
        || starts_with_any(&entry.key, COMMENT_MARKS)
}

fn starts_with_any(key: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| key.starts_with(start))
}

/// Whether the flag at a dotted path is there and is true.
pub(super) fn is_set(root: &Node, path: &str) -> Result<bool> {
    root.get(path).map_or(Ok(false), Node::flag)
}

/// The real folder that a settings file lies in. A pipe has none.
pub(super) fn folder_of(file: &Path) -> Option<PathBuf> {
    if !file.is_file() || file.starts_with("/dev") || file.starts_with("/proc") {
        return None;
    }
    std::path::absolute(file)
        .ok()?
        .parent()?
        .canonicalize()
        .ok()
}

/// `folder` as a rule would name it, so that a converted policy suits other machines too.
pub(super) fn folder_name(folder: &Path, context: &Context) -> Result<String> {
    let mut name = folder.to_owned();
    if let Some(home) = context.home()
        && let Ok(rest) = folder.strip_prefix(home)
    {
        name = Path::new("~").join(rest);
    }
    if let Ok(project) = context.project()
        && let Ok(rest) = folder.strip_prefix(project)
    {
        name = Path::new(".").join(rest);
    }
    match name.to_str() {
        Some("/") => Ok("/".to_owned()),
        Some(text) => Ok(text.trim_end_matches('/').to_owned()),
        None => anyhow::bail!("{folder:?} is not UTF-8, so no rule can start there"),
    }
}

/// `relative` as seen from `folder`.
pub(super) fn join(folder: &str, relative: &str) -> String {
    let rest = relative.trim_start_matches("./");
    if rest.is_empty() || rest == "." {
        return folder.to_owned();
    }
    // Without the dot, these would start at the home or the root, or lose their first character.
    let needs_the_dot = rest.starts_with(['~', '/']) || rest.starts_with(char::is_whitespace);
    if folder == "." && !needs_the_dot {
        return rest.to_owned();
    }
    format!("{}/{rest}", folder.trim_end_matches('/'))
}

/// Whether `path` starts at the root or the home.
pub(super) fn is_rooted(path: &str) -> bool {
    path.starts_with('/') || path == "~" || path.starts_with("~/")
}

/// A rule for a folder already covers what is in it, so a final `/**` or `/` says nothing more.
pub(super) fn without_contents(path: &str) -> &str {
    let folder = path.strip_suffix("/**").unwrap_or(path);
    match folder.trim_end_matches('/') {
        "" if path.starts_with('/') => "/",
        trimmed => trimmed,
    }
}

#[cfg(target_os = "linux")]
fn can_pass_sockets(context: &Context) -> bool {
    context.kernel().separates_unix_sockets()
}

/// Only Linux has a sandbox, so elsewhere the rule is only ever printed.
#[cfg(not(target_os = "linux"))]
fn can_pass_sockets(_: &Context) -> bool {
    true
}
