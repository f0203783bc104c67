//! The keys of `requirements.toml`, with which an administrator limits Codex's other files.
//!
//! Its limits on approvals, commands, web search and MCP servers are not about the sandbox.

use anyhow::Result;

use super::network::{NetworkSettings, ONLY_MANAGED_HOSTS};
use super::permissions::BUILT_IN_PROFILES;
use super::{SANDBOX_MODES, filesystem};
use crate::config::document::Document;
use crate::config::import::{Import, folder_name, folder_of, is_rooted, is_set};
use crate::config::node::{Node, Value};
use crate::settings::{Mode, PathAction, Reach};

/// The mode that the older settings choose. If they choose none, a limit may choose for them.
pub(super) fn mode_within_limits(files: &[Document], root: &Node) -> Result<Option<Mode>> {
    let stated = root.entry("sandbox_mode");
    if root.entry("default_permissions").is_some() {
        return Ok(None);
    }
    let Some(stated) = stated else {
        if limit_against(files, Mode::WorkspaceWrite)?.is_none() {
            return Ok(None);
        }
        if let Some(limit) = limit_against(files, Mode::ReadOnly)? {
            return Err(limit.error("choose one of the allowed sandboxes in another --codex file"));
        }
        return Ok(Some(Mode::ReadOnly));
    };
    let mode = stated.one_of(SANDBOX_MODES)?;
    match limit_against(files, mode)? {
        Some(limit) => Err(forbidden(stated, limit)),
        None => Ok(Some(mode)),
    }
}

/// Checks the profile that `name` chose, which `import` has read by now.
pub(super) fn check_profile(files: &[Document], name: &Node, import: &Import<'_>) -> Result<()> {
    let mut rules = import.path_rules().iter();
    let writes_somewhere = rules.any(|rule| rule.action == PathAction::Write);
    let mode = match import.settings.mode.unwrap_or_default() {
        Mode::ReadOnly if writes_somewhere => Mode::WorkspaceWrite,
        mode => mode,
    };
    for file in files {
        if let Some(limit) = limit_on_mode(&file.root, mode)? {
            return Err(forbidden(name, limit));
        }
        if let Some(limit) = limit_on_profile(&file.root, name.text()?)? {
            return Err(forbidden(name, limit));
        }
    }
    Ok(())
}

/// A file that allows only its own hosts voids those before it, so it must come last.
///
/// A `config.toml` is never the administrator's, whatever it sets.
pub(super) fn by_rising_authority(files: &[Document]) -> Result<Vec<&Document>> {
    let lock = format!("experimental_network.{ONLY_MANAGED_HOSTS}");
    let mut ranked = Vec::new();
    for file in files {
        let may_be_managed = !file.path.ends_with("config.toml");
        let sets_the_lock = is_set(&file.root, &lock)?;
        ranked.push(((sets_the_lock, may_be_managed), file));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    Ok(ranked.into_iter().map(|(_, file)| file).collect())
}

/// Adds the file's denials of paths and its rules for the network.
pub(super) fn add_restrictions(
    file: &Document,
    network: &mut NetworkSettings,
    import: &mut Import<'_>,
) -> Result<()> {
    for entry in file.root.entries_at("permissions.filesystem")? {
        if entry.key != "deny_read" {
            import.unknown_key(entry)?;
            continue;
        }
        for item in entry.items()? {
            deny_reading(item, file, import)?;
        }
    }
    if let Some(table) = file.root.entry("experimental_network") {
        network.read_requirements(table, import)?;
    }
    Ok(())
}

fn deny_reading(item: &Node, file: &Document, import: &mut Import<'_>) -> Result<()> {
    let written = item.text()?.trim();
    let mut base = None;
    if !is_rooted(written)
        && let Some(folder) = folder_of(&file.path)
    {
        base = Some(folder_name(&folder, import.context)?);
    }
    let reach = Reach {
        always: true,
        ..Reach::default()
    };
    let denial = filesystem::denial(base.as_deref(), written);
    import.deny(item, PathAction::DenyRead, &denial, reach)
}

/// The first limit that forbids `mode`, or the built-in profile that stands for it.
fn limit_against(files: &[Document], mode: Mode) -> Result<Option<&Node>> {
    let built_in = BUILT_IN_PROFILES.iter().find(|(_, own)| *own == mode);
    let profile = built_in.map_or("", |(name, _)| name);
    for file in files {
        let limit = limit_on_mode(&file.root, mode)?.or(limit_on_profile(&file.root, profile)?);
        if limit.is_some() {
            return Ok(limit);
        }
    }
    Ok(None)
}

/// A list for certain machines is taken to hold on every machine, which can only forbid more.
fn limit_on_mode(root: &Node, mode: Mode) -> Result<Option<&Node>> {
    for table in [root]
        .into_iter()
        .chain(root.items_at("remote_sandbox_config")?)
    {
        let Some(limit) = table.entry("allowed_sandbox_modes") else {
            continue;
        };
        // Codex has modes that outgate lacks, and allowing one of those says nothing here.
        let is_this_mode = |item: &Node| item.one_of(SANDBOX_MODES).is_ok_and(|own| own == mode);
        if !limit.items()?.iter().any(is_this_mode) {
            return Ok(Some(limit));
        }
    }
    Ok(None)
}

fn limit_on_profile<'a>(root: &'a Node, profile: &str) -> Result<Option<&'a Node>> {
    let Some(limit) = root.entry("allowed_permission_profiles") else {
        return Ok(None);
    };
    let is_allowed = match &limit.value {
        Value::List(names) => names
            .iter()
            .any(|name| name.text().is_ok_and(|name| name == profile)),
        _ => limit.entry(profile).map_or(Ok(false), Node::flag)?,
    };
    Ok((!is_allowed).then_some(limit))
}

fn forbidden(choice: &Node, limit: &Node) -> anyhow::Error {
    choice.error(format_args!(
        "this `{}` is forbidden by `{}` at {}",
        choice.key, limit.key, limit.origin
    ))
}
