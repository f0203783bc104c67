//! Lays Codex's files and profiles over each other.

use anyhow::Result;

use crate::config::document::Document;
use crate::config::import::{Import, folder_name, folder_of, is_rooted, join};
use crate::config::node::{Node, Value};

/// What becomes of a list that both layers have.
#[derive(Clone, Copy)]
pub(super) enum Lists {
    /// This is how all of outgate's layers add up.
    Joined,
    Replaced,
}

/// The settings that all of `files` add up to. Gives `None` if there are no files.
pub(super) fn merge_files(files: &[Document], import: &mut Import<'_>) -> Result<Option<Node>> {
    let mut merged: Option<Node> = None;
    for file in files {
        let mut layer = with_profile(&file.root, import)?;
        anchor_writable_roots(&mut layer, file, import)?;
        match &mut merged {
            Some(merged) => lay_over(merged, &layer, Lists::Joined),
            None => merged = Some(layer),
        }
    }
    Ok(merged)
}

/// Older versions of Codex lay the table that `profile` names over the top level.
fn with_profile(root: &Node, import: &mut Import<'_>) -> Result<Node> {
    let mut merged = root.clone();
    let Some(name) = root.entry("profile") else {
        return Ok(merged);
    };
    let text = name.text()?;
    match named(root, "profiles", text) {
        Some(profile) => lay_over(&mut merged, profile, Lists::Replaced),
        None => {
            let message = format!(
                "the profile {text:?} is not in this file; name its own file with a second --codex"
            );
            import.warn(&name.origin, message);
        }
    }
    Ok(merged)
}

pub(super) fn named<'a>(root: &'a Node, table: &str, name: &str) -> Option<&'a Node> {
    root.entry(table)?.entry(name)
}

/// A relative root starts at the folder of the file that names it.
///
/// A lone `.` stays the project, which is writable anyway. People write it for that, and opening
/// Codex's own folder would let the command plant a hook.
fn anchor_writable_roots(layer: &mut Node, file: &Document, import: &Import<'_>) -> Result<()> {
    let Some(table) = entry_mut(layer, "sandbox_workspace_write") else {
        return Ok(());
    };
    if let Some(roots) = entry_mut(table, "writable_roots")
        && let Value::List(items) = &mut roots.value
        && let Some(folder) = folder_of(&file.path)
    {
        for item in items {
            let path = item.text()?.trim();
            if !is_rooted(path) && !matches!(path, "" | "." | "./") {
                item.value = Value::Text(join(&folder_name(&folder, import.context)?, path));
            }
        }
    }
    Ok(())
}

fn entry_mut<'a>(table: &'a mut Node, key: &str) -> Option<&'a mut Node> {
    let Value::Table(entries) = &mut table.value else {
        return None;
    };
    entries.iter_mut().find(|entry| entry.key == key)
}

/// There are two ways to choose a sandbox, and the upper layer's way is the one that counts.
fn lay_over(lower: &mut Node, upper: &Node, lists: Lists) {
    if upper.entry("sandbox_mode").is_some()
        && let Value::Table(entries) = &mut lower.value
    {
        entries.retain(|entry| entry.key != "default_permissions");
    }
    merge(lower, upper, lists);
}

/// The child's keys replace the parent's. A denied domain stays, because a denial always wins here.
pub(super) fn merge(parent: &mut Node, child: &Node, lists: Lists) {
    match (&mut parent.value, &child.value, lists) {
        (Value::Table(entries), Value::Table(overrides), _) => {
            let is_denial = |entry: &Node| entry.one_of(&[("deny", ())]).is_ok();
            for entry in overrides {
                match entries.iter_mut().find(|known| known.key == entry.key) {
                    Some(known) if parent.key == "domains" && is_denial(known) => {}
                    Some(known) => merge(known, entry, lists),
                    None => entries.push(entry.clone()),
                }
            }
        }
        (Value::List(items), Value::List(more), Lists::Joined) => items.extend_from_slice(more),
        // A switch stands for a table's `enabled`, and leaves the table's rules in place.
        (Value::Table(entries), Value::Flag(_), _) if parent.key == "network_proxy" => {
            let mut enabled = child.clone();
            "enabled".clone_into(&mut enabled.key);
            entries.retain(|entry| entry.key != enabled.key);
            entries.push(enabled);
        }
        _ => parent.clone_from(child),
    }
}
