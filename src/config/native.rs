//! Reads outgate's own policy files.

use std::path::Path;

use anyhow::Result;
use outgate_matcher::{Action, Pattern, Requests, Rule};
use outgate_proxy::Credential;

use super::document::Document;
use super::node::{Node, Value};
use super::options::{self, Whereabouts};
use super::words::{checked_glob, is_one_word, parse_range, variable_name};
use super::{agents, client_entry, packages, path_entry};
use crate::context::{Context, MANAGED_POLICY};
use crate::registry;
use crate::settings::{Choice, CredentialRule, Environment, PathAction, Settings};

const SECTIONS: &[&str] = &[
    "network",
    "packages",
    "filesystem",
    "environment",
    "credentials",
    "sandbox",
    "output",
    "caches",
    "snapshots",
    "include",
    "agents",
    "clients",
    "limits",
];
const NETWORK_KEYS: &[&str] = &[
    "domains",
    "registries",
    "unlisted",
    "allow_local_binding",
    "allow_lists",
    "deny_lists",
    "download_only",
    "vpn_ranges",
    "ask_command",
    "upstream_proxy",
    "publish",
    "capture",
];
const RULE_KEYS: &[&str] = &[
    "action",
    "private",
    "reason",
    "methods",
    "paths",
    "inspect",
    "download_posts",
    "packages",
];
const ENVIRONMENT_KEYS: &[&str] = &["inherit", "keep", "set", "exclude", "include_only"];

pub(super) fn read(file: &Document, context: &Context, settings: &mut Settings) -> Result<()> {
    for section in file.root.entries()? {
        read_section(section, &file.path, context, settings)?;
    }
    Ok(())
}

pub(super) fn read_section(
    section: &Node,
    file: &Path,
    context: &Context,
    settings: &mut Settings,
) -> Result<()> {
    let at = Whereabouts { file, context };
    let key = section.key.as_str();
    if !SECTIONS.contains(&key) {
        return Err(misplaced(section));
    }
    if key == "limits" {
        return Err(section.error(format_args!(
            "[limits] belongs in the managed policy, {MANAGED_POLICY}"
        )));
    }
    for entry in section.entries()? {
        match key {
            "network" => read_network(entry, at, settings)?,
            "packages" => packages::read(entry, at, &mut settings.packages)?,
            "filesystem" => read_filesystem(entry, settings)?,
            "environment" => read_environment(entry, &mut settings.environment)?,
            "credentials" => settings.add_credential(credential(entry)?),
            "agents" => settings.add_agent(agents::read(entry)?),
            "clients" => client_entry::read(entry, at, &mut settings.clients)?,
            "sandbox" => options::read_sandbox(entry, at, settings)?,
            "output" => options::read_output(entry, at, settings)?,
            "caches" => options::read_caches(entry, settings)?,
            "snapshots" => options::read_snapshots(entry, settings)?,
            // What a file includes has been read before it.
            _ => {}
        }
    }
    Ok(())
}

/// The error for a key at the top of a file that is no section.
fn misplaced(entry: &Node) -> anyhow::Error {
    let key = entry.key.as_str();
    for (section, keys) in [
        ("network", NETWORK_KEYS),
        ("packages", packages::KEYS),
        ("sandbox", options::SANDBOX_KEYS),
        ("output", options::OUTPUT_KEYS),
        ("include", &["profiles"]),
    ] {
        if keys.contains(&key) {
            return entry.error(format_args!("`{key}` belongs under [{section}]"));
        }
    }
    entry.unknown(SECTIONS)
}

fn read_network(entry: &Node, at: Whereabouts<'_>, settings: &mut Settings) -> Result<()> {
    match entry.key.as_str() {
        "domains" => read_domains(entry, &mut settings.rules)?,
        "registries" => {
            let managers: Vec<_> = registry::all()
                .map(|manager| (manager.name, manager))
                .collect();
            for item in entry.items()? {
                settings.add_registry(item.one_of(&managers)?);
            }
        }
        "unlisted" => settings.unlisted = Some(entry.choice()?),
        "allow_local_binding" => settings.allow_local_binding = entry.flag()?,
        "download_only" => settings.download_only |= entry.flag()?,
        "vpn_ranges" => settings.vpn_ranges.extend(entry.parse_items(parse_range)?),
        "allow_lists" => settings.allow_lists.extend(at.paths(entry)?),
        "deny_lists" => settings.deny_lists.extend(at.paths(entry)?),
        // A bare name is looked for on `PATH`.
        "ask_command" if !entry.text()?.contains('/') => {
            settings.ask_command = Some(entry.text()?.trim().into());
        }
        "ask_command" => settings.ask_command = Some(at.path(entry)?),
        "upstream_proxy" => settings.upstream_proxy = Some(entry.text()?.trim().to_owned()),
        "publish" => settings.add_published(&options::published_ports(entry)?),
        "capture" => settings.capture = Some(entry.flag()?),
        key if key.contains('.') => {
            return Err(entry.error("a rule belongs under [network.domains]"));
        }
        _ => return Err(entry.unknown(NETWORK_KEYS)),
    }
    Ok(())
}

fn read_domains(table: &Node, rules: &mut Vec<Rule>) -> Result<()> {
    for domain in table.entries()? {
        if domain.is_blank() {
            return Err(domain.error(format_args!(
                "`{}` must be \"allow\" or \"deny\"",
                domain.key
            )));
        }
        for node in domain.one_or_many() {
            let mut rule = node.rule(Action::Deny, &node.key)?;
            match node.value {
                Value::Table(_) => read_rule_options(node, &mut rule)?,
                _ => rule.action = node.choice()?,
            }
            rules.push(rule);
        }
    }
    Ok(())
}

fn read_rule_options(table: &Node, rule: &mut Rule) -> Result<()> {
    let has_action = table.entry("action").is_some();
    let mut methods = None;
    let mut paths = None;
    let mut inspect = None;
    for option in table.entries()? {
        match option.key.as_str() {
            "action" => rule.action = option.choice()?,
            "private" => rule.private = option.flag()?,
            "reason" => rule.reason = Some(option.text()?.into()),
            "methods" => methods = Some(option.parse_items(parse_method)?.into()),
            "paths" => paths = Some(option.parse_items(str::parse)?.into()),
            "download_posts" => rule.download_posts = option.parse_items(str::parse)?.into(),
            "packages" => rule.packages = packages::read_marks(option)?,
            "inspect" => inspect = Some(option.flag()?),
            // TOML reads an unquoted `example.com` as a table inside a table.
            key if !has_action && !table.key.contains('.') => {
                let start = &table.key;
                return Err(table.error(format_args!(
                    "put the whole name in quotes: \"{start}.{key}...\""
                )));
            }
            _ => return Err(option.unknown(RULE_KEYS)),
        }
    }
    let has_limits = methods.is_some() || paths.is_some();
    rule.requests = match inspect {
        Some(false) if has_limits => {
            return Err(
                table.error("`methods` and `paths` cannot be judged with `inspect = false`")
            );
        }
        Some(false) if !rule.packages.is_empty() => {
            return Err(table.error("`packages` cannot be judged with `inspect = false`"));
        }
        Some(false) => Requests::Uninspected,
        None if !has_limits => Requests::Unstated,
        _ => Requests::Limited { methods, paths },
    };
    if !has_action {
        return Err(table.error("the rule needs `action = \"allow\"` or `action = \"deny\"`"));
    }
    let has_allow_options = rule.private
        || rule.requests != Requests::Unstated
        || !rule.download_posts.is_empty()
        || !rule.packages.is_empty();
    if rule.action == Action::Deny && has_allow_options {
        return Err(table.error("a deny rule covers the whole host, and takes only a `reason`"));
    }
    Ok(())
}

fn parse_method(text: &str) -> Result<String, &'static str> {
    let is_valid = |byte: u8| byte.is_ascii_alphabetic() || byte == b'-';
    if text.is_empty() || !text.bytes().all(is_valid) {
        return Err("write one method, like \"GET\"");
    }
    Ok(text.to_ascii_uppercase())
}

fn read_filesystem(entry: &Node, settings: &mut Settings) -> Result<()> {
    if entry.key == "mode" {
        settings.mode = Some(entry.choice()?);
        return Ok(());
    }
    let Some(&(_, action)) = PathAction::WORDS.iter().find(|(key, _)| *key == entry.key) else {
        let mut known = vec!["mode"];
        known.extend(PathAction::WORDS.iter().map(|(key, _)| key));
        return Err(entry.unknown(&known));
    };
    for item in entry.items()? {
        settings.paths.push(path_entry::read(item, action)?);
    }
    Ok(())
}

pub(super) fn read_environment(entry: &Node, environment: &mut Environment) -> Result<()> {
    match entry.key.as_str() {
        "inherit" => environment.inherit = Some(entry.choice()?),
        "keep" => environment.keep.extend(entry.parse_items(variable_name)?),
        "exclude" => environment.exclude.extend(entry.parse_items(checked_glob)?),
        "include_only" => environment
            .include_only
            .extend(entry.parse_items(checked_glob)?),
        "set" => {
            for variable in entry.entries()? {
                let name = variable_name(&variable.key).map_err(|error| variable.error(error))?;
                environment.set.push((name, variable.text()?.to_owned()));
            }
        }
        _ => return Err(entry.unknown(ENVIRONMENT_KEYS)),
    }
    Ok(())
}

fn credential(entry: &Node) -> Result<CredentialRule> {
    let mut rule = CredentialRule {
        variable: variable_name(&entry.key).map_err(|error| entry.error(error))?,
        hosts: Vec::new(),
        placeholder: None,
        headers: Vec::new(),
        is_optional: false,
    };
    let Value::Table(options) = &entry.value else {
        rule.hosts = patterns(entry)?;
        return Ok(rule);
    };
    for option in options {
        match option.key.as_str() {
            "hosts" => rule.hosts = patterns(option)?,
            "placeholder" => {
                let placeholder = option.text()?;
                if !is_one_word(placeholder) {
                    return Err(option.error("a placeholder is one word"));
                }
                rule.placeholder = Some(placeholder.to_owned());
            }
            "optional" => rule.is_optional = option.flag()?,
            "headers" => {
                for item in option.one_or_many() {
                    let name = Credential::header_name(item.text()?);
                    rule.headers.push(name.map_err(|error| item.error(error))?);
                }
            }
            _ => return Err(option.unknown(&["hosts", "placeholder", "headers", "optional"])),
        }
    }
    if rule.hosts.is_empty() {
        return Err(entry.error("a credential needs `hosts`"));
    }
    Ok(rule)
}

fn patterns(node: &Node) -> Result<Vec<Pattern>> {
    node.one_or_many()
        .iter()
        .map(|item| item.pattern(item.text()?))
        .collect()
}
