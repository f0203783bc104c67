//! Codex's permission profiles: the tables under `[permissions]`, which may extend each other.

use std::path::Path;

use anyhow::Result;

use super::network::{NetworkSettings, Switch};
use super::{merge, named};
use crate::config::node::{Node, Value};
use crate::settings::{Mode, PathAction, Settings};

const BUILT_IN_PROFILES: &[(&str, Mode)] = &[
    (":workspace", Mode::WorkspaceWrite),
    (":read-only", Mode::ReadOnly),
    (":danger-full-access", Mode::FullAccess),
];
const PERMISSIONS: &[(&str, &[PathAction])] = &[
    ("read", &[PathAction::Read, PathAction::DenyWrite]),
    ("write", &[PathAction::Write]),
    ("none", &[PathAction::DenyRead]),
    ("deny", &[PathAction::DenyRead]),
];
/// What `:minimal` stands for, which is enough for programs to start.
const SYSTEM_FOLDERS: &[&str] = &["/bin", "/sbin", "/usr", "/etc", "/lib", "/lib64", "/nix"];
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
    settings: &mut Settings,
) -> Result<()> {
    let Profile { built_in, table } = find_profile(root, name)?;
    settings.mode = Some(built_in.unwrap_or(Mode::ReadOnly));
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
            settings
                .paths
                .push(workspace.path_rule(PathAction::Write, &workspace.key)?);
        }
    }
    for entry in table.entries()? {
        match entry.key.as_str() {
            "network" => network.read_profile(entry, settings)?,
            "filesystem" => {
                // With no built-in parent, a profile can read only what it lists.
                let lists_the_root = entry.entry(":root").is_some() || entry.entry("/").is_some();
                if built_in.is_none() && !lists_the_root {
                    settings
                        .paths
                        .push(entry.path_rule(PathAction::DenyRead, "/")?);
                }
                read_filesystem(entry, &workspaces, settings)?;
            }
            "extends" | "description" | "workspace_roots" => {}
            _ => return Err(entry.cannot_honour()),
        }
    }
    Ok(())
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
            merge(table, child);
        }
    }
    Ok(Profile { built_in, table })
}

fn read_filesystem(table: &Node, workspaces: &[&str], settings: &mut Settings) -> Result<()> {
    for entry in table.entries()? {
        for base in paths_named(entry, workspaces)? {
            // A table under a path holds permissions for paths relative to it.
            let Value::Table(relatives) = &entry.value else {
                add_permission(entry, base, settings)?;
                continue;
            };
            for relative in relatives {
                let path = match relative.key.as_str() {
                    "." => base.to_owned(),
                    rest => format!("{}/{rest}", base.trim_end_matches('/')),
                };
                add_permission(relative, &path, settings)?;
            }
        }
    }
    Ok(())
}

/// The paths that an entry's key stands for.
fn paths_named<'a>(entry: &'a Node, workspaces: &[&'a str]) -> Result<Vec<&'a str>> {
    Ok(match entry.key.as_str() {
        "glob_scan_max_depth" | ":tmpdir" | ":slash_tmp" => Vec::new(),
        ":root" => vec!["/"],
        ":minimal" => {
            let exists = |folder: &&str| Path::new(folder).exists();
            SYSTEM_FOLDERS.iter().copied().filter(exists).collect()
        }
        ":workspace_roots" | ":project_roots" => workspaces.to_vec(),
        ":cwd" | ":current_working_directory" => vec!["."],
        special if special.starts_with(':') => return Err(entry.cannot_honour()),
        path => vec![path],
    })
}

fn add_permission(node: &Node, path: &str, settings: &mut Settings) -> Result<()> {
    for &action in node.one_of(PERMISSIONS)? {
        settings.paths.push(node.path_rule(action, path)?);
    }
    Ok(())
}
