//! Reads Codex's `config.toml`. An unknown key where restrictions live is an error.

mod network;
mod permissions;

use anyhow::Result;

use self::network::{NetworkSettings, Switch};
use super::document::Document;
use super::native;
use super::node::{Node, Value};
use crate::settings::{Mode, PathAction, Settings};

const SANDBOX_MODES: &[(&str, Mode)] = &[
    ("read-only", Mode::ReadOnly),
    ("workspace-write", Mode::WorkspaceWrite),
    ("danger-full-access", Mode::FullAccess),
];

pub(super) fn read(file: &Document, settings: &mut Settings) -> Result<()> {
    let root = with_profile(&file.root)?;
    let mut network = NetworkSettings::default();
    let feature = root.get("features.network_proxy");
    if let Some(feature) = feature {
        network.read_feature(feature, settings)?;
    }
    match root.entry("default_permissions") {
        Some(name) => permissions::read(&root, name, &mut network, settings)?,
        None => network.access = read_sandbox_mode(&root, settings)?,
    }
    network.add_rules(&feature.unwrap_or(&root).origin, settings)?;
    read_environment(&root, settings)
}

/// Codex lays the table that `profile` names over the top level.
fn with_profile(root: &Node) -> Result<Node> {
    let mut merged = root.clone();
    if let Some(name) = root.entry("profile")
        && let Some(profile) = named(root, "profiles", name.text()?)
    {
        merge(&mut merged, profile);
    }
    Ok(merged)
}

fn named<'a>(root: &'a Node, table: &str, name: &str) -> Option<&'a Node> {
    root.entry(table)?.entry(name)
}

/// The child's keys replace the parent's. A denied domain stays, because a denial always wins here.
fn merge(parent: &mut Node, child: &Node) {
    let (Value::Table(entries), Value::Table(overrides)) = (&mut parent.value, &child.value) else {
        parent.clone_from(child);
        return;
    };
    let is_denial = |entry: &Node| entry.one_of(&[("deny", ())]).is_ok();
    for entry in overrides {
        match entries.iter_mut().find(|known| known.key == entry.key) {
            Some(known) if parent.key == "domains" && is_denial(known) => {}
            Some(known) => merge(known, entry),
            None => entries.push(entry.clone()),
        }
    }
}

/// Reads the older settings, and returns what they say about network access.
fn read_sandbox_mode(root: &Node, settings: &mut Settings) -> Result<Switch> {
    let mut mode = None;
    if let Some(entry) = root.entry("sandbox_mode") {
        mode = Some(entry.one_of(SANDBOX_MODES)?);
        settings.mode = mode;
    }
    let mut access = Switch::Unstated;
    for entry in root.entries_at("sandbox_workspace_write")? {
        match entry.key.as_str() {
            "network_access" => access = Switch::read(entry)?,
            "writable_roots" if mode == Some(Mode::ReadOnly) => {}
            "writable_roots" => {
                for item in entry.items()? {
                    settings
                        .paths
                        .push(item.path_rule(PathAction::Write, item.text()?)?);
                }
            }
            // The machine's temporary folders are never writable here.
            "exclude_slash_tmp" | "exclude_tmpdir_env_var" => {}
            _ => return Err(entry.cannot_honour()),
        }
    }
    Ok(match mode {
        Some(Mode::ReadOnly) => Switch::Off,
        Some(Mode::FullAccess) => Switch::On,
        Some(Mode::WorkspaceWrite) | None => access,
    })
}

fn read_environment(root: &Node, settings: &mut Settings) -> Result<()> {
    for entry in root.entries_at("shell_environment_policy")? {
        match entry.key.as_str() {
            "inherit" | "set" | "exclude" | "include_only" => {
                native::read_environment(entry, &mut settings.environment)?;
            }
            "ignore_default_excludes" if entry.flag()? => settings.warnings.push(format!(
                "{}: variables that look like secrets are still dropped; keep one with --env NAME",
                entry.origin
            )),
            "ignore_default_excludes" | "experimental_use_profile" => {}
            _ => return Err(entry.cannot_honour()),
        }
    }
    Ok(())
}
