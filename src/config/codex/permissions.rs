//! Codex's permission profiles: the tables under `[permissions]`, which may extend each other.

use anyhow::Result;

use super::filesystem;
use super::layers::{Lists, merge, named};
use super::network::{NetworkSettings, Switch};
use crate::config::import::{Coverage, Import};
use crate::config::node::Node;
use crate::settings::{Mode, PathAction, Reach};

pub(super) const BUILT_IN_PROFILES: &[(&str, Mode)] = &[
    (":workspace", Mode::WorkspaceWrite),
    (":read-only", Mode::ReadOnly),
    (":danger-full-access", Mode::FullAccess),
];
const MAX_PARENTS: usize = 32;

/// A profile with all of its parents merged in.
struct Profile {
    /// The mode of the built-in profile that it extends in the end, if it extends one.
    built_in: Option<Mode>,
    /// A built-in profile alone has no table.
    table: Option<Node>,
}

/// Reads the profile that `name` names.
pub(super) fn read(
    root: &Node,
    name: &Node,
    network: &mut NetworkSettings,
    import: &mut Import<'_>,
) -> Result<()> {
    let Profile { built_in, table } = find_profile(root, name)?;
    import.settings.mode = Some(built_in.unwrap_or(Mode::ReadOnly));
    if built_in == Some(Mode::FullAccess) {
        network.access = Switch::On;
    }
    let Some(table) = table else {
        return Ok(());
    };
    let mut workspaces = vec!["."];
    for workspace in table.entries_at("workspace_roots")? {
        if !workspace.flag()? {
            continue;
        }
        workspaces.push(&workspace.key);
        if built_in == Some(Mode::WorkspaceWrite) {
            import.open(workspace, PathAction::Write, &workspace.key)?;
        }
    }
    for entry in table.entries()? {
        match entry.key.as_str() {
            "network" => network.read_profile(entry, import)?,
            "filesystem" => filesystem::read(entry, &workspaces, import)?,
            "extends" | "description" | "workspace_roots" => {}
            _ => import.unknown_key(entry)?,
        }
    }
    if built_in.is_none() {
        hide_what_is_not_listed(&table, import)?;
    }
    let mut coverage = Coverage::of(import);
    match built_in {
        None | Some(Mode::ReadOnly) => decide_on_project(&coverage, import),
        Some(Mode::WorkspaceWrite) => coverage.add_project(name.path_rule(PathAction::Write, ".")?),
        Some(Mode::FullAccess) => {
            let message = "Codex refuses a profile that extends `:danger-full-access`; \
                outgate gives it full access";
            import.warn(&table.origin, message);
        }
    }
    for (rule, _, denial) in coverage.reopenings() {
        if denial.path != "/" && !denial.reach.always {
            let message = format!(
                "{:?} is readable, although Codex on Linux hides it with the rest of {:?}",
                rule.path, denial.path
            );
            import.warn(&rule.origin, message);
        }
    }
    Ok(())
}

/// With no built-in parent, a profile can read only what it lists.
fn hide_what_is_not_listed(profile: &Node, import: &mut Import<'_>) -> Result<()> {
    let Some(list) = profile.entry("filesystem") else {
        let message = "this profile lists no path, so Codex can run nothing with it; \
            outgate lets the command read, but not write";
        import.warn(&profile.origin, message);
        return Ok(());
    };
    if !import.path_rules().iter().any(|rule| rule.path == "/") {
        import.deny(list, PathAction::DenyRead, "/", Reach::default())?;
    }
    Ok(())
}

/// Without `:workspace`, the project is open only as far as the rules above it say.
fn decide_on_project(coverage: &Coverage, import: &mut Import<'_>) {
    if let Some(denial) = coverage.hiding_project() {
        import.extend_to_project(denial);
    } else if let Some(rule) = coverage.over_project(&[PathAction::Write, PathAction::DenyWrite])
        && rule.action == PathAction::Write
    {
        import.extend_to_project(rule);
    }
}

fn find_profile<'a>(root: &'a Node, mut name: &'a Node) -> Result<Profile> {
    let mut youngest_first = Vec::new();
    let built_in = loop {
        let text = name.text()?;
        if text.starts_with(':') {
            break Some(name.one_of(BUILT_IN_PROFILES)?);
        }
        let Some(profile) = named(root, "permissions", text) else {
            return Err(name.error(format_args!("there is no [permissions.{text}]")));
        };
        youngest_first.push(profile);
        let Some(parent) = profile.entry("extends") else {
            break None;
        };
        if youngest_first.len() > MAX_PARENTS {
            return Err(parent.error("the profiles extend each other in a circle"));
        }
        name = parent;
    };
    let mut table = youngest_first.pop().cloned();
    if let Some(table) = &mut table {
        for child in youngest_first.into_iter().rev() {
            merge(table, child, Lists::Replaced);
        }
    }
    Ok(Profile { built_in, table })
}
