//! Claude Code's permission rules. It adds some of them to its sandbox's lists.

use anyhow::Result;
use outgate_matcher::Action;

use super::Reader;
use super::filesystem::reach_of;
use crate::config::import::globs::{self, THEIR_WILDCARDS};
use crate::config::import::{is_rooted, join, without_contents};
use crate::config::node::{Node, Value};
use crate::settings::PathAction;

/// Each exception is copied to every rule before it, so their number has a limit.
const MAX_EXCEPTIONS: usize = 100;

/// A denied `Read(PATTERN)` or `Edit(PATTERN)`. The pattern follows gitignore.
struct FileRule<'a> {
    item: &'a Node,
    action: PathAction,
    pattern: &'a str,
}

impl Reader<'_> {
    /// The rules for other tools, and those that only ask, are not about the sandbox.
    pub(super) fn read_permissions(&mut self, root: &Node) -> Result<()> {
        for item in root.items_at("permissions.allow")? {
            if let Some(host) = fetched_host(item)
                && !self.is_void(item, host, self.scope.lock_on_permissions)
            {
                self.allow_host(item, host);
            }
        }
        let mut file_rules = Vec::new();
        for item in root.items_at("permissions.deny")? {
            if let Some(host) = fetched_host(item) {
                let rule = item.rule(Action::Deny, host)?;
                self.import.settings.rules.push(rule);
            } else if let Some(rule) = file_rule(item) {
                file_rules.push(rule);
            }
        }
        if let Some(folders) = root.get("permissions.additionalDirectories") {
            self.import.leave_out(folders);
        }
        self.deny_files(&file_rules)
    }

    /// A pattern that starts with `!` is an exception to the rules before it.
    fn deny_files(&mut self, rules: &[FileRule<'_>]) -> Result<()> {
        let mut exceptions = Vec::new();
        for (position, rule) in rules.iter().enumerate() {
            let Some(pattern) = rule.pattern.strip_prefix('!') else {
                continue;
            };
            if exceptions.len() == MAX_EXCEPTIONS {
                let message = format!("at most {MAX_EXCEPTIONS} rules can start with `!`");
                return Err(rule.item.error(message));
            }
            exceptions.push((position, rule.action, exception_glob(pattern)));
        }
        for (position, rule) in rules.iter().enumerate() {
            if rule.pattern.starts_with('!') {
                continue;
            }
            let later = exceptions
                .iter()
                .filter(|(place, action, _)| *place > position && *action == rule.action);
            self.deny_file(rule, later.map(|(_, _, glob)| glob.clone()).collect())?;
        }
        Ok(())
    }

    /// `//` is the machine's root, and `/` is where the file's relative paths start.
    fn deny_file(&mut self, rule: &FileRule<'_>, exceptions: Vec<String>) -> Result<()> {
        let FileRule { item, action, .. } = *rule;
        let pattern = globs::without_backslashes(rule.pattern);
        if pattern.starts_with('/') && !pattern.starts_with("//") {
            return self.deny_pattern(item, action, &format!(".{pattern}"));
        }
        if is_rooted(&pattern) {
            return self.deny_pattern(item, action, &pattern);
        }
        let mut reach = reach_of(action, &pattern);
        reach.except = exceptions;
        let stem = without_contents(&pattern);
        let is_one_name = !stem.contains('/') && !matches!(stem, "." | ".." | "**");
        // A glob matches only what exists. A plain path is also reported if the command creates it.
        let is_watched = action == PathAction::DenyWrite && !stem.contains(THEIR_WILDCARDS);
        if !is_one_name || is_watched {
            for glob in globs::readings(stem) {
                self.import
                    .deny(item, action, &join(".", &glob), reach.clone())?;
            }
        }
        if is_one_name {
            reach.follow_links = action == PathAction::DenyRead;
            for glob in globs::readings(&format!("**/{stem}")) {
                self.import.deny(item, action, &glob, reach.clone())?;
            }
        }
        Ok(())
    }
}

/// An exception always starts at the project. One name by itself matches at any depth.
fn exception_glob(pattern: &str) -> String {
    let pattern = globs::without_backslashes(pattern);
    let pattern = pattern.trim_end_matches('/').trim();
    let glob = if pattern.contains('/') {
        join(".", &globs::from_runtime(pattern.trim_start_matches('/')))
    } else {
        globs::from_runtime(&format!("**/{pattern}"))
    };
    glob.trim().to_owned()
}

/// The host of `WebFetch(domain:HOST)`.
fn fetched_host(item: &Node) -> Option<&str> {
    match tool_and_argument(item)? {
        ("WebFetch", argument) => argument.strip_prefix("domain:"),
        _ => None,
    }
}

fn file_rule(item: &Node) -> Option<FileRule<'_>> {
    let (tool, pattern) = tool_and_argument(item)?;
    let action = match tool {
        "Read" => PathAction::DenyRead,
        "Edit" | "Write" => PathAction::DenyWrite,
        _ => return None,
    };
    // With no pattern, the rule switches one of Claude Code's own tools off.
    if pattern.trim_matches(['!', '/', ' ']).is_empty() && !pattern.starts_with('/') {
        return None;
    }
    Some(FileRule {
        item,
        action,
        pattern,
    })
}

/// Splits `TOOL(ARGUMENT)`.
fn tool_and_argument(item: &Node) -> Option<(&str, &str)> {
    let Value::Text(text) = &item.value else {
        return None;
    };
    let (tool, argument) = text.trim().strip_suffix(')')?.split_once('(')?;
    Some((tool.trim_end(), argument.trim()))
}
