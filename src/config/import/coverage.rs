//! Which of an import's rules decides for a path.
//!
//! outgate and the other tools settle some overlaps differently, and this finds those overlaps.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::Import;
use crate::settings::{PathAction, PathRule, WILDCARDS};

/// An import's rules, each with the place that its path leads to.
pub(in crate::config) struct Coverage {
    rules: Vec<(PathBuf, PathRule)>,
    project: Option<PathBuf>,
}

impl Coverage {
    pub(in crate::config) fn of(import: &Import<'_>) -> Self {
        let mut rules = Vec::new();
        for rule in import.path_rules() {
            if let Some(path) = import.locate(&rule.path) {
                rules.push((path, rule.clone()));
            }
        }
        Self {
            rules,
            project: import.context.project().ok().map(Path::to_owned),
        }
    }

    /// Counts the project as a path that `rule` opens for writing, as the other tool does.
    pub(in crate::config) fn add_project(&mut self, rule: PathRule) {
        if let Some(project) = &self.project {
            self.rules.push((project.clone(), rule));
        }
    }

    /// Among the rules with one of `actions`, the one that decides for the project.
    ///
    /// outgate opens the project by default, and that beats a rule on a folder above it.
    pub(in crate::config) fn over_project(&self, actions: &[PathAction]) -> Option<&PathRule> {
        self.closest(self.project.as_deref()?, actions)
    }

    /// The denial that hides the project in the other tool, if there is one.
    pub(in crate::config) fn hiding_project(&self) -> Option<&PathRule> {
        let about_reading = [PathAction::DenyRead, PathAction::Read, PathAction::Write];
        self.over_project(&about_reading)
            .filter(|rule| rule.action.denies())
    }

    /// The rules that show a path which a denial would hide, each with that path and that denial.
    pub(in crate::config) fn reopenings(&self) -> Vec<(&PathRule, &Path, &PathRule)> {
        let mut reopenings = Vec::new();
        for (path, rule) in &self.rules {
            if rule.action == PathAction::Read
                && let Some(above) = self.closest(path, &[PathAction::DenyRead, PathAction::Write])
                && above.action == PathAction::DenyRead
            {
                reopenings.push((rule, path.as_path(), above));
            }
        }
        reopenings
    }

    /// The most specific rule that covers `path` and has one of `actions`. A denial wins a tie.
    pub(in crate::config) fn closest(
        &self,
        path: &Path,
        actions: &[PathAction],
    ) -> Option<&PathRule> {
        let mut candidates = Vec::new();
        for (own_path, rule) in &self.rules {
            if actions.contains(&rule.action)
                && let Some(covered) = covered_ancestor(path, own_path, rule)
            {
                candidates.push((covered.iter().count(), rule));
            }
        }
        let closest = candidates
            .into_iter()
            .max_by_key(|(depth, rule)| (*depth, rule.action.denies()));
        closest.map(|(_, rule)| rule)
    }
}

/// The folder above `path`, or `path` itself, that `rule` names. `own_path` is where the rule leads.
fn covered_ancestor<'a>(path: &'a Path, own_path: &Path, rule: &PathRule) -> Option<&'a Path> {
    if !rule.action.denies() || !rule.path.contains(WILDCARDS) {
        return path.ancestors().find(|folder| *folder == own_path);
    }
    // Compiling a glob is slow, and most globs start too deep to matter.
    let is_plain = |name: &&std::ffi::OsStr| !name.to_string_lossy().contains(WILDCARDS);
    let start: PathBuf = own_path.iter().take_while(is_plain).collect();
    if !path.parent()?.starts_with(start) {
        return None;
    }
    let mut glob = GlobBuilder::new(own_path.to_str()?);
    let matcher = glob.literal_separator(true).build().ok()?.compile_matcher();
    path.ancestors()
        .filter(|folder| matcher.is_match(folder))
        .last()
}
