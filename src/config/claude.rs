//! Reads Claude Code's `settings.json`, and sandbox-runtime's file, which has the same keys at its top.

use anyhow::Result;
use outgate_matcher::{Action, PathGlob, Requests, Rule};

use super::document::Document;
use super::native::variable_name;
use super::node::{Node, Value};
use crate::registry::looks_secret;
use crate::settings::{CredentialRule, PathAction, Settings};

/// Settings for other systems, checks that are always on here, and widenings that are safe to leave out.
const HARMLESS_NETWORK_KEYS: &[&str] = &[
    "default",
    "deniedDomainReasons",
    "strictAllowlist",
    "allowManagedDomainsOnly",
    "allowAllUnixSockets",
    "allowLocalBinding",
    "allowLocalPorts",
    "allowMachLookup",
    "allowPlaintextHeaderSet",
    "tlsTerminate",
];
const HARMLESS_FILESYSTEM_KEYS: &[&str] = &[
    "default",
    "disabled",
    "allowGitConfig",
    "allowManagedReadPathsOnly",
];

pub(super) fn read(file: &Document, settings: &mut Settings) -> Result<()> {
    let root = &file.root;
    for section in root.entries()?.iter().chain(root.entries_at("sandbox")?) {
        read_section(section, settings)?;
    }
    for item in root.items_at("permissions.allow")? {
        read_permission(item, Action::Allow, settings)?;
    }
    for item in root.items_at("permissions.deny")? {
        read_permission(item, Action::Deny, settings)?;
    }
    for variable in root.entries_at("env").unwrap_or_default() {
        // This table often holds the tool's own API key, which is not for the command.
        if !looks_secret(&variable.key)
            && let Ok(name) = variable_name(&variable.key)
            && let Ok(value) = variable.text()
        {
            settings.environment.set.push((name, value.to_owned()));
        }
    }
    Ok(())
}

fn read_section(section: &Node, settings: &mut Settings) -> Result<()> {
    match section.key.as_str() {
        "network" => {
            for entry in section.entries()? {
                read_network(section, entry, settings)?;
            }
        }
        "filesystem" => {
            for entry in section.entries()? {
                read_filesystem(entry, settings)?;
            }
        }
        "credentials" => {
            for entry in section.entries()? {
                read_credentials(entry, settings)?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn read_network(section: &Node, entry: &Node, settings: &mut Settings) -> Result<()> {
    let key = entry.key.as_str();
    if HARMLESS_NETWORK_KEYS.contains(&key) || entry.is_blank() {
        return Ok(());
    }
    let items = match key {
        "allowedDomains" | "deniedDomains" => entry.items()?,
        _ => entry.items().map_err(|_| entry.cannot_honour())?,
    };
    for item in items {
        let text = item.text().map_err(|_| entry.cannot_honour())?.trim();
        match key {
            "allowedDomains" if text == "*" || text.starts_with("*:") => {
                return Err(item.error(
                    "`*` is valid only in deniedDomains; to allow every host, pass --allow '*'",
                ));
            }
            "allowedDomains" => settings.rules.push(item.rule(Action::Allow, text)?),
            "deniedDomains" | "deniedResolvedAddresses" => {
                let mut rule = item.rule(Action::Deny, text)?;
                rule.reason = reason_for(text, section);
                settings.rules.push(rule);
            }
            "denyRead" if !text.contains('/') => {
                settings.rules.push(item.rule(Action::Deny, text)?);
            }
            "allowRead" => {
                let reads = ["GET".to_owned(), "HEAD".to_owned()];
                settings
                    .rules
                    .push(request_rule(item, text, Some(reads.into()))?);
            }
            "allowWrite" => settings.rules.push(request_rule(item, text, None)?),
            "allowUnixSockets" => settings
                .paths
                .push(item.path_rule(PathAction::Socket, text)?),
            _ => return Err(entry.cannot_honour()),
        }
    }
    Ok(())
}

fn reason_for(domain: &str, network: &Node) -> Option<Box<str>> {
    let reason = network.entry("deniedDomainReasons")?.entry(domain)?;
    Some(reason.text().ok()?.into())
}

/// `text` is `HOST`, or `HOST/PATH`, which covers the path and everything under it.
fn request_rule(item: &Node, text: &str, methods: Option<Box<[String]>>) -> Result<Rule> {
    let (host, path) = text.split_once('/').unwrap_or((text, ""));
    let path = path.trim_end_matches('/');
    let mut paths = None;
    if !path.is_empty() {
        let glob = |text: String| text.parse::<PathGlob>().map_err(|error| item.error(error));
        paths = Some([glob(format!("/{path}"))?, glob(format!("/{path}/**"))?].into());
    }
    let mut rule = item.rule(Action::Allow, host)?;
    rule.requests = Requests::Limited { methods, paths };
    Ok(rule)
}

fn read_filesystem(entry: &Node, settings: &mut Settings) -> Result<()> {
    let action = match entry.key.as_str() {
        "allowWrite" => PathAction::Write,
        "denyWrite" => PathAction::DenyWrite,
        "allowRead" => PathAction::Read,
        "denyRead" => PathAction::DenyRead,
        key if HARMLESS_FILESYSTEM_KEYS.contains(&key) || entry.is_blank() => return Ok(()),
        _ => return Err(entry.cannot_honour()),
    };
    for item in entry.items()? {
        let mut path = item.entry("path").unwrap_or(item).text()?;
        // A folder's rule already covers what is in it.
        if let Some(folder) = path.strip_suffix("/**")
            && !folder.is_empty()
        {
            path = folder;
        }
        if path.starts_with("//") {
            path = &path[1..];
        }
        settings.paths.push(item.path_rule(action, path)?);
    }
    Ok(())
}

/// What cannot be masked here is hidden instead, which never shows more.
fn read_credentials(entry: &Node, settings: &mut Settings) -> Result<()> {
    match entry.key.as_str() {
        "files" => {
            for item in entry.items()? {
                let path = required_text(item, "path")?;
                settings
                    .paths
                    .push(item.path_rule(PathAction::DenyRead, path)?);
            }
        }
        "envVars" => {
            for item in entry.items()? {
                read_secret_variable(item, settings)?;
            }
        }
        "allowPlaintextInject" | "awsPairs" | "sigv4" => {}
        _ => return Err(entry.cannot_honour()),
    }
    Ok(())
}

fn read_secret_variable(item: &Node, settings: &mut Settings) -> Result<()> {
    let variable =
        variable_name(required_text(item, "name")?).map_err(|error| item.error(error))?;
    if required_text(item, "mode")? == "mask" {
        let is_whole_value = item.entry("extract").is_none() && item.entry("decode").is_none();
        if is_whole_value
            && let Some(hosts) = item.entry("injectHosts")
            && !hosts.is_blank()
        {
            settings.add_credential(CredentialRule {
                variable,
                hosts: hosts.parse_items(str::parse)?,
                placeholder: None,
                headers: Vec::new(),
            });
            return Ok(());
        }
        settings.warnings.push(format!(
            "{}: {variable} is dropped: only a whole value with injectHosts can be masked",
            item.origin
        ));
    }
    let only_this_name = globset::escape(&variable).replace('\\', r"\\");
    settings.environment.exclude.push(only_this_name);
    Ok(())
}

fn required_text<'a>(item: &'a Node, key: &str) -> Result<&'a str> {
    match item.entry(key) {
        Some(field) => field.text(),
        None => Err(item.error(format_args!("each entry of `{}` needs a `{key}`", item.key))),
    }
}

/// Reads `WebFetch(domain:HOST)`, and a denied `Read(PATH)` or `Edit(PATH)`. The rules for other
/// tools are not about the sandbox.
fn read_permission(item: &Node, action: Action, settings: &mut Settings) -> Result<()> {
    let Some((tool, argument)) = tool_and_argument(item) else {
        return Ok(());
    };
    let path_action = match (tool, action) {
        ("Read", Action::Deny) => PathAction::DenyRead,
        ("Edit" | "Write", Action::Deny) => PathAction::DenyWrite,
        ("WebFetch", _) => {
            if let Some(host) = argument.trim().strip_prefix("domain:") {
                settings.rules.push(item.rule(action, host)?);
            }
            return Ok(());
        }
        _ => return Ok(()),
    };
    settings
        .paths
        .push(item.path_rule(path_action, &permission_path(argument))?);
    Ok(())
}

/// Splits `TOOL(ARGUMENT)`.
fn tool_and_argument(item: &Node) -> Option<(&str, &str)> {
    let Value::Text(text) = &item.value else {
        return None;
    };
    text.trim().strip_suffix(')')?.split_once('(')
}

/// These paths follow gitignore. `//` is the machine's root, `/` is the project's, and a bare name
/// matches at any depth.
fn permission_path(argument: &str) -> String {
    let path = argument.strip_suffix("/**").unwrap_or(argument);
    match path.strip_prefix('/') {
        Some(absolute) if absolute.starts_with('/') => absolute.to_owned(),
        Some(in_project) => format!("./{in_project}"),
        None if !argument.contains('/') && path != "~" => format!("**/{path}"),
        None => path.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use crate::reprint;

    #[test]
    fn a_denied_variable_with_a_backslash_prints_as_a_glob_that_reads_back() {
        let settings = r#"{"credentials":{"envVars":[{"name":"U\\","mode":"deny"}]}}"#;
        let printed = reprint("claude", settings).unwrap();
        assert_eq!(reprint("toml", &printed), Some(printed));
    }
}
