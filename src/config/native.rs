//! Reads outgate's own policy files.

use std::path::Path;

use anyhow::Result;
use ipnet::IpNet;
use outgate_matcher::{Action, Hosts, PathGlob, Pattern, Requests, Rule};

use super::document::{Document, Node, Value};
use super::{Access, CredentialRule, Environment, Settings};
use crate::{places, registry};

const SECTIONS: &[&str] = &["network", "filesystem", "environment", "credentials"];
const NETWORK: &[&str] = &[
    "domains",
    "registries",
    "unlisted",
    "allow_local_binding",
    "deny_lists",
    "download_only",
    "vpn_ranges",
];
const RULE: &[&str] = &[
    "action",
    "private",
    "reason",
    "methods",
    "paths",
    "inspect",
    "download_posts",
];

pub(super) fn read(file: &Document, settings: &mut Settings) -> Result<()> {
    file.root
        .entries()?
        .iter()
        .try_for_each(|section| read_section(section, &file.path, settings))
}

pub(super) fn read_section(section: &Node, file: &Path, settings: &mut Settings) -> Result<()> {
    let read: fn(&Node, &Path, &mut Settings) -> Result<()> = match section.key.as_str() {
        "network" => network,
        "filesystem" => |entry, _, settings| filesystem(entry, settings),
        "environment" => |entry, _, settings| environment(entry, &mut settings.environment),
        "credentials" => {
            |entry, _, settings| credential(entry).map(|rule| settings.add_credential(rule))
        }
        key if NETWORK.contains(&key) => {
            return Err(section.error(format_args!("`{key}` belongs under [network]")));
        }
        _ => return Err(section.unknown(SECTIONS)),
    };
    section
        .entries()?
        .iter()
        .try_for_each(|entry| read(entry, file, settings))
}

/// The rules in a file that outgate stored itself.
pub(crate) fn parse_stored_rules(path: &Path, text: String) -> Result<Vec<Rule>> {
    let mut settings = Settings::default();
    read(&Document::toml(path, text)?, &mut settings).map(|()| settings.rules)
}

fn network(entry: &Node, file: &Path, settings: &mut Settings) -> Result<()> {
    match entry.key.as_str() {
        "domains" => {
            for domain in entry.entries()? {
                if domain.is_blank() {
                    return Err(domain.error(format_args!(
                        "`{}` must be \"allow\" or \"deny\"",
                        domain.key
                    )));
                }
                settings.rules.extend(
                    domain
                        .one_or_many()
                        .iter()
                        .map(rule)
                        .collect::<Result<Vec<_>>>()?,
                );
            }
        }
        "registries" => {
            for item in entry.items()? {
                registry::find(item.word(&registry::names())?)
                    .inspect(|manager| settings.add_registry(manager));
            }
        }
        "unlisted" => settings.unlisted = Some(entry.choice()?),
        "allow_local_binding" => settings.allow_local_binding = entry.flag()?,
        "download_only" => settings.download_only |= entry.flag()?,
        "vpn_ranges" => settings.vpn_ranges.extend(entry.each(parse_range)?),
        "deny_lists" => {
            let file = std::path::absolute(file)?;
            settings.deny_lists.extend(
                entry.each(|path| places::user_path(path, file.parent().unwrap_or(&file)))?,
            );
        }
        key if key.contains('.') => {
            return Err(entry.error("a rule belongs under [network.domains]"));
        }
        _ => return Err(entry.unknown(NETWORK)),
    }
    Ok(())
}

pub(super) fn action(node: &Node) -> Result<Action> {
    Ok(if node.word(&["allow", "deny"])? == "allow" {
        Action::Allow
    } else {
        Action::Deny
    })
}

fn rule(node: &Node) -> Result<Rule> {
    let mut rule = Rule::new(Action::Deny, node.pattern(&node.key)?, node.origin.clone());
    let Value::Table(options) = &node.value else {
        rule.action = action(node)?;
        return Ok(rule);
    };
    let (mut methods, mut paths, mut inspect) = (None, None, None);
    for option in options {
        match option.key.as_str() {
            "action" => rule.action = action(option)?,
            "private" => rule.private = option.flag()?,
            "reason" => rule.reason = Some(option.text()?.into()),
            "methods" => methods = Some(option.each(parse_method)?.into()),
            "paths" => paths = Some(option.each(str::parse::<PathGlob>)?.into()),
            "download_posts" => rule.download_posts = option.each(str::parse::<PathGlob>)?.into(),
            "inspect" => inspect = Some(option.flag()?),
            // TOML reads an unquoted `example.com` as a table inside a table.
            key if node.get("action").is_none() && !node.key.contains('.') => {
                return Err(node.error(format_args!(
                    "put the whole name in quotes: \"{}.{key}...\"",
                    node.key
                )));
            }
            _ => return Err(option.unknown(RULE)),
        }
    }
    let limited = methods.is_some() || paths.is_some();
    rule.requests = match inspect {
        Some(false) if limited => {
            return Err(node.error("`methods` and `paths` cannot be judged with `inspect = false`"));
        }
        Some(false) => Requests::Uninspected,
        None if !limited => Requests::Unstated,
        _ => Requests::Limited { methods, paths },
    };
    let narrows =
        rule.private || rule.requests != Requests::Unstated || !rule.download_posts.is_empty();
    match rule.action {
        _ if node.get("action").is_none() => {
            Err(node.error("the rule needs `action = \"allow\"` or `action = \"deny\"`"))
        }
        Action::Deny if narrows => {
            Err(node.error("a deny rule covers the whole host, and takes only a `reason`"))
        }
        _ => Ok(rule),
    }
}

fn parse_method(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    valid
        .then(|| text.to_ascii_uppercase())
        .ok_or("write one method, like \"GET\"")
}

/// A range, or one address.
pub(crate) fn parse_range(text: &str) -> Result<IpNet, String> {
    match text.parse::<Pattern>().map_err(|error| error.to_string())? {
        Pattern {
            hosts: Hosts::Range(range),
            ports: outgate_matcher::Ports::ALL,
        } => Ok(range),
        _ => Err("write a range, like 10.20.0.0/16".to_owned()),
    }
}

fn filesystem(entry: &Node, settings: &mut Settings) -> Result<()> {
    match Access::KEYS.iter().find(|(key, _)| *key == entry.key) {
        Some(&(_, access)) => entry
            .items()?
            .iter()
            .try_for_each(|item| path(item, item.text()?, access, settings)),
        None if entry.key == "mode" => entry.choice().map(|mode| settings.mode = Some(mode)),
        None => Err(entry.unknown(&[&["mode"][..], &Access::KEYS.map(|(key, _)| key)].concat())),
    }
}

pub(super) fn path(node: &Node, text: &str, access: Access, settings: &mut Settings) -> Result<()> {
    if text.trim().is_empty() {
        return Err(node.error("a path cannot be empty; `.` is the project"));
    }
    settings.add_path(text.trim(), access, node.origin.clone());
    Ok(())
}

pub(super) fn environment(entry: &Node, environment: &mut Environment) -> Result<()> {
    let glob = |text: &str| globset::Glob::new(text).map(|_| text.to_owned());
    match entry.key.as_str() {
        "inherit" => environment.inherit = Some(entry.choice()?),
        "keep" => environment.keep.extend(entry.each(variable_name)?),
        "exclude" => environment.exclude.extend(entry.each(glob)?),
        "include_only" => environment.include_only.extend(entry.each(glob)?),
        "set" => {
            for variable in entry.entries()? {
                let name = variable_name(&variable.key).map_err(|error| variable.error(error))?;
                environment.set.push((name, variable.text()?.to_owned()));
            }
        }
        _ => return Err(entry.unknown(&["inherit", "keep", "set", "exclude", "include_only"])),
    }
    Ok(())
}

pub(super) fn variable_name(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty()
        && !text.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control());
    valid
        .then(|| text.to_owned())
        .ok_or("a variable's name cannot be empty, or hold `=` or a space")
}

fn credential(entry: &Node) -> Result<CredentialRule> {
    let variable = variable_name(&entry.key).map_err(|error| entry.error(error))?;
    let mut rule = CredentialRule {
        variable,
        hosts: Vec::new(),
        placeholder: None,
    };
    let hosts = |node: &Node| {
        node.one_or_many()
            .iter()
            .map(|item| item.pattern(item.text()?))
            .collect::<Result<_>>()
    };
    let Value::Table(options) = &entry.value else {
        return hosts(entry).map(|hosts| CredentialRule { hosts, ..rule });
    };
    for option in options {
        match option.key.as_str() {
            "hosts" => rule.hosts = hosts(option)?,
            "placeholder" => {
                rule.placeholder = Some(
                    variable_name(option.text()?)
                        .map_err(|_| option.error("a placeholder is one word"))?,
                )
            }
            _ => return Err(option.unknown(&["hosts", "placeholder"])),
        }
    }
    if rule.hosts.is_empty() {
        Err(entry.error("a credential needs `hosts`"))
    } else {
        Ok(rule)
    }
}
