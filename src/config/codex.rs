//! Reads Codex's `config.toml`. An unknown key where restrictions live is an error.

use anyhow::Result;
use outgate_matcher::{Action, Rule};

use super::document::{Document, Node, Value};
use super::{Access, Settings, native};
use crate::cli::Mode;

/// Codex's own listeners, and widenings that are safe to leave out.
const HARMLESS: &[&str] = &[
    "proxy_url",
    "socks_url",
    "admin_url",
    "enable_socks5",
    "enable_socks5_udp",
    "allow_upstream_proxy",
    "dangerously_allow_non_loopback_proxy",
    "dangerously_allow_non_loopback_admin",
    "dangerously_allow_all_unix_sockets",
];
/// What `:minimal` stands for: enough for programs to start.
const SYSTEM_FOLDERS: &[&str] = &["/bin", "/sbin", "/usr", "/etc", "/lib", "/lib64", "/nix"];
const MAX_PARENTS: usize = 32;

pub(super) fn read(file: &Document, settings: &mut Settings) -> Result<()> {
    let root = &with_profile(&file.root)?;
    let mut rules = Vec::new();
    let feature = root.get("features.network_proxy");
    let proxied = match feature {
        Some(
            table @ Node {
                value: Value::Table(_),
                ..
            },
        ) => Some(read_network(table, &mut rules, settings)?.unwrap_or(true)),
        flag => flag.map(Node::flag).transpose()?,
    };
    let access = match root.get("default_permissions") {
        Some(name) => read_permissions(root, name, &mut rules, settings)?,
        None => read_sandbox_mode(root, settings)?,
    };
    let origin = feature.unwrap_or(root).origin.clone();
    let lists_hosts = rules.iter().any(|rule| rule.action == Action::Allow);
    match access {
        Some(false) if lists_hosts => {
            rules.retain(|rule| rule.action == Action::Deny);
            settings.warnings.push(format!(
                "{origin}: network access is off in this file, so it allows no host"
            ));
        }
        Some(true) if !proxied.unwrap_or(lists_hosts) => {
            settings.warnings.push(format!(
                "{origin}: network access is on with no proxy, so Codex opens everything; \
                 outgate allows every public host and keeps the address guard"
            ));
            rules.push(Rule::allow("*")?.written_at(origin));
        }
        None if lists_hosts && proxied == Some(false) => {
            rules.retain(|rule| rule.action == Action::Deny);
            settings.warnings.push(format!(
                "{origin}: the network proxy is off in this file, so it allows no host"
            ));
        }
        None if lists_hosts => {
            settings.warnings.push(format!(
                "{origin}: Codex would keep the network off; outgate allows the hosts listed"
            ));
        }
        _ => {}
    }
    settings.rules.extend(rules);
    read_environment(root, settings)
}

/// Codex lays the table that `profile` names over the top level.
fn with_profile(root: &Node) -> Result<Node> {
    let mut merged = root.clone();
    if let Some(name) = root.get("profile") {
        named(root, "profiles", name.text()?).inspect(|profile| merge(&mut merged, profile));
    }
    Ok(merged)
}

fn named<'a>(root: &'a Node, table: &str, name: &str) -> Option<&'a Node> {
    root.get(table)?
        .entries()
        .ok()?
        .iter()
        .find(|entry| entry.key == name)
}

/// The child's keys replace the parent's, apart from a deny, which always wins here.
fn merge(parent: &mut Node, child: &Node) {
    let (Value::Table(entries), Value::Table(overrides)) = (&mut parent.value, &child.value) else {
        return parent.clone_from(child);
    };
    for entry in overrides {
        match entries.iter_mut().find(|known| known.key == entry.key) {
            Some(known) if parent.key == "domains" && known.word(&["deny"]).is_ok() => {}
            Some(known) => merge(known, entry),
            None => entries.push(entry.clone()),
        }
    }
}

/// Returns the table's `enabled`.
fn read_network(
    table: &Node,
    rules: &mut Vec<Rule>,
    settings: &mut Settings,
) -> Result<Option<bool>> {
    for entry in table.entries()? {
        match entry.key.as_str() {
            "domains" => {
                for domain in entry.entries()? {
                    add_rule(rules, native::action(domain)?, domain, &domain.key)?;
                }
            }
            key @ ("allowed_domains" | "denied_domains") => {
                let action = if key == "allowed_domains" {
                    Action::Allow
                } else {
                    Action::Deny
                };
                entry
                    .items()?
                    .iter()
                    .try_for_each(|item| add_rule(rules, action, item, item.text()?))?;
            }
            "mode" => settings.download_only |= entry.word(&["limited", "full"])? == "limited",
            "allow_local_binding" => settings.allow_local_binding = entry.flag()?,
            "unix_sockets" => {
                for socket in entry.entries()? {
                    if socket.word(&["allow", "deny", "none"])? == "allow" {
                        native::path(socket, &socket.key, Access::Socket, settings)?;
                    }
                }
            }
            "enabled" => {}
            "mitm" if matches!(entry.value, Value::Flag(_)) => {}
            key if HARMLESS.contains(&key) || entry.is_blank() => {}
            _ => return Err(cannot_honour(entry)),
        }
    }
    table.get("enabled").map(Node::flag).transpose()
}

fn add_rule(rules: &mut Vec<Rule>, action: Action, node: &Node, text: &str) -> Result<()> {
    rules.push(Rule::new(action, node.pattern(text)?, node.origin.clone()));
    Ok(())
}
pub(super) fn cannot_honour(entry: &Node) -> anyhow::Error {
    entry.error(format_args!(
        "outgate cannot honour `{}`, and ignoring it could widen access; remove it from a copy of the file",
        entry.key
    ))
}

/// The older settings. Returns whether network access is on, if the file says.
fn read_sandbox_mode(root: &Node, settings: &mut Settings) -> Result<Option<bool>> {
    let modes = ["read-only", "workspace-write", "danger-full-access"];
    let mode = root
        .get("sandbox_mode")
        .map(|mode| mode.word(&modes))
        .transpose()?;
    settings.mode = mode.map(mode_named).or(settings.mode);
    let mut access = None;
    for entry in root
        .get("sandbox_workspace_write")
        .map(Node::entries)
        .transpose()?
        .unwrap_or_default()
    {
        match entry.key.as_str() {
            "network_access" => access = Some(entry.flag()?),
            "writable_roots" if mode == Some("read-only") => {}
            "writable_roots" => {
                entry.items()?.iter().try_for_each(|root| {
                    native::path(root, root.text()?, Access::Write, settings)
                })?;
            }
            // The machine's temporary folders are never writable here.
            "exclude_slash_tmp" | "exclude_tmpdir_env_var" => {}
            _ => return Err(cannot_honour(entry)),
        }
    }
    Ok(match mode {
        Some("read-only") => Some(false),
        Some("danger-full-access") => Some(true),
        _ => access,
    })
}

fn mode_named(name: &str) -> Mode {
    match name.trim_start_matches(':') {
        "workspace" | "workspace-write" => Mode::WorkspaceWrite,
        "danger-full-access" => Mode::FullAccess,
        _ => Mode::ReadOnly,
    }
}

fn read_permissions<'a>(
    root: &'a Node,
    mut name: &'a Node,
    rules: &mut Vec<Rule>,
    settings: &mut Settings,
) -> Result<Option<bool>> {
    let mut lineage = Vec::new();
    let built_in = loop {
        if name.text()?.starts_with(':') {
            break Some(name.word(&[":workspace", ":read-only", ":danger-full-access"])?);
        }
        let profile = named(root, "permissions", name.text()?);
        let profile = profile.ok_or_else(|| {
            name.error(format_args!(
                "there is no [permissions.{}]",
                name.text().unwrap_or_default()
            ))
        })?;
        lineage.push(profile);
        match profile.get("extends") {
            Some(parent) if lineage.len() > MAX_PARENTS => {
                return Err(parent.error("the profiles extend each other in a circle"));
            }
            Some(parent) => name = parent,
            None => break None,
        }
    };
    settings.mode = Some(built_in.map_or(Mode::ReadOnly, mode_named));
    let mut access = (settings.mode == Some(Mode::FullAccess)).then_some(true);
    let Some(mut profile) = lineage.pop().cloned() else {
        return Ok(access);
    };
    lineage
        .iter()
        .rev()
        .for_each(|child| merge(&mut profile, child));
    let mut roots = vec![".".to_owned()];
    for root in profile
        .get("workspace_roots")
        .map(Node::entries)
        .transpose()?
        .unwrap_or_default()
    {
        if root.flag()? {
            roots.push(root.key.clone());
            if built_in == Some(":workspace") {
                native::path(root, &root.key, Access::Write, settings)?;
            }
        }
    }
    for entry in profile.entries()? {
        match entry.key.as_str() {
            "network" => access = read_network(entry, rules, settings)?.or(access),
            "filesystem" => read_filesystem(entry, &roots, built_in.is_some(), settings)?,
            "extends" | "description" | "workspace_roots" => {}
            _ => return Err(cannot_honour(entry)),
        }
    }
    Ok(access)
}

fn read_filesystem(
    table: &Node,
    roots: &[String],
    inherits_reading: bool,
    settings: &mut Settings,
) -> Result<()> {
    // With no built-in parent, a profile can read only what it lists.
    if !inherits_reading
        && !table
            .entries()?
            .iter()
            .any(|entry| matches!(entry.key.as_str(), ":root" | "/"))
    {
        settings.add_path("/", Access::DenyRead, table.origin.clone());
    }
    for entry in table.entries()? {
        let bases: Vec<&str> = match entry.key.as_str() {
            "glob_scan_max_depth" | ":tmpdir" | ":slash_tmp" => continue,
            ":root" => vec!["/"],
            ":minimal" => SYSTEM_FOLDERS
                .iter()
                .copied()
                .filter(|folder| std::path::Path::new(folder).exists())
                .collect(),
            ":workspace_roots" | ":project_roots" => roots.iter().map(String::as_str).collect(),
            ":cwd" | ":current_working_directory" => vec!["."],
            special if special.starts_with(':') => return Err(cannot_honour(entry)),
            path => vec![path],
        };
        let scoped = entry.entries().ok();
        for (base, node) in bases.iter().flat_map(|base| {
            scoped
                .unwrap_or(std::slice::from_ref(entry))
                .iter()
                .map(move |node| (base, node))
        }) {
            let path = match scoped {
                Some(_) if node.key != "." => {
                    format!("{}/{}", base.trim_end_matches('/'), node.key)
                }
                _ => (*base).to_owned(),
            };
            let accesses: &[Access] = match node.word(&["read", "write", "none", "deny"])? {
                "read" => &[Access::Read, Access::DenyWrite],
                "write" => &[Access::Write],
                _ => &[Access::DenyRead],
            };
            accesses
                .iter()
                .try_for_each(|&access| native::path(node, &path, access, settings))?;
        }
    }
    Ok(())
}

fn read_environment(root: &Node, settings: &mut Settings) -> Result<()> {
    for entry in root
        .get("shell_environment_policy")
        .map(Node::entries)
        .transpose()?
        .unwrap_or_default()
    {
        match entry.key.as_str() {
            "inherit" | "set" | "exclude" | "include_only" => {
                native::environment(entry, &mut settings.environment)?
            }
            "ignore_default_excludes" if entry.flag()? => settings.warnings.push(format!(
                "{}: variables that look like secrets are still dropped; keep one with --env NAME",
                entry.origin
            )),
            "ignore_default_excludes" | "experimental_use_profile" => {}
            _ => return Err(cannot_honour(entry)),
        }
    }
    Ok(())
}
