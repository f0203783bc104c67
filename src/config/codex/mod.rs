//! Reads Codex's `config.toml` and `requirements.toml`.

mod environment;
mod filesystem;
mod layers;
mod network;
mod permissions;
mod requirements;

use anyhow::Result;

use self::network::{NetworkSettings, Switch};
use super::document::Document;
use super::import::Import;
use super::node::Node;
use crate::context::Context;
use crate::settings::{Mode, PathAction, Settings};

const SANDBOX_MODES: &[(&str, Mode)] = &[
    ("read-only", Mode::ReadOnly),
    ("workspace-write", Mode::WorkspaceWrite),
    ("danger-full-access", Mode::FullAccess),
];

/// `flag_mode` is the mode that a flag will set afterwards.
pub(super) fn read(
    files: &[Document],
    flag_mode: Option<Mode>,
    context: &Context,
    settings: &mut Settings,
) -> Result<()> {
    let mut import = Import::new(context, settings);
    let Some(root) = layers::merge_files(files, &mut import)? else {
        return Ok(());
    };
    let mut network = NetworkSettings::default();
    let feature = root.get("features.network_proxy");
    if let Some(feature) = feature {
        network.read_feature(feature, &mut import)?;
    }
    let mode = requirements::mode_within_limits(files, &root)?;
    match root.entry("default_permissions") {
        Some(name) => {
            permissions::read(&root, name, &mut network, &mut import)?;
            requirements::check_profile(files, name, &import)?;
        }
        None => network.access = read_sandbox_mode(&root, mode, &mut import)?,
    }
    if import.settings.mode.or(flag_mode).is_none() {
        let message = "no sandbox_mode or default_permissions is set, so Codex may keep the project \
            read-only; outgate lets it be written, unless you pass --mode read-only";
        import.warn(&root.origin, message);
    }
    for file in requirements::by_rising_authority(files)? {
        requirements::add_restrictions(file, &mut network, &mut import)?;
    }
    network.add_rules(&feature.unwrap_or(&root).origin, &mut import)?;
    environment::read(&root, &mut import)
}

/// Reads the older settings, and returns what they say about network access.
fn read_sandbox_mode(root: &Node, mode: Option<Mode>, import: &mut Import<'_>) -> Result<Switch> {
    if mode.is_some() {
        import.settings.mode = mode;
    }
    let mut access = Switch::Unstated;
    for entry in root.entries_at("sandbox_workspace_write")? {
        match entry.key.as_str() {
            "network_access" => access = Switch::read(entry)?,
            "writable_roots" if mode == Some(Mode::ReadOnly) => {}
            "writable_roots" => {
                for item in entry.items()? {
                    import.open(item, PathAction::Write, item.text()?)?;
                }
            }
            // The machine's temporary folders are never writable here.
            "exclude_slash_tmp" | "exclude_tmpdir_env_var" => {}
            _ => import.unknown_key(entry)?,
        }
    }
    Ok(match mode {
        Some(Mode::ReadOnly) => Switch::Off,
        Some(Mode::FullAccess) => Switch::On,
        Some(Mode::WorkspaceWrite) | None => access,
    })
}

#[cfg(test)]
mod tests;
