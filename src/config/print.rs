//! Writes settings as outgate TOML that reads back to the same verdicts.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use outgate_matcher::{Action, Pattern, Requests, Rule};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, Value, value};

use super::{Access, Settings};
use crate::cli::word;

pub(crate) fn to_toml(settings: &Settings) -> String {
    let environment = &settings.environment;
    let paths = |access| {
        list(
            settings
                .paths
                .iter()
                .filter(|rule| rule.access == access)
                .map(|rule| &rule.path),
        )
    };
    let credential = |rule: &super::CredentialRule| match &rule.placeholder {
        Some(placeholder) => inline([
            ("hosts", list(&rule.hosts)),
            ("placeholder", Some(placeholder.into())),
        ]),
        None => list(&rule.hosts).unwrap_or_else(|| Array::new().into()),
    };
    let mut network = table([
        (
            "registries",
            list(settings.registries.iter().map(|manager| manager.name)),
        ),
        (
            "unlisted",
            settings.unlisted.map(|unlisted| word(&unlisted).into()),
        ),
        (
            "allow_local_binding",
            settings.allow_local_binding.then(|| true.into()),
        ),
        ("download_only", settings.download_only.then(|| true.into())),
        ("vpn_ranges", list(&settings.vpn_ranges)),
        (
            "deny_lists",
            list(settings.deny_lists.iter().map(|path| path.display())),
        ),
    ]);
    network.insert("domains", domains(&settings.rules).into());
    let mode = ("mode", settings.mode.map(|mode| word(&mode).into()));
    let filesystem = table(
        [mode]
            .into_iter()
            .chain(Access::KEYS.map(|(key, access)| (key, paths(access)))),
    );
    let mut variables = table([
        (
            "inherit",
            environment.inherit.map(|inherit| word(&inherit).into()),
        ),
        ("keep", list(&environment.keep)),
        ("exclude", list(&environment.exclude)),
        ("include_only", list(&environment.include_only)),
    ]);
    variables.insert(
        "set",
        table(
            environment
                .set
                .iter()
                .map(|(name, text)| (&**name, Some(text.into()))),
        )
        .into(),
    );
    let credentials = table(
        settings
            .credentials
            .iter()
            .map(|rule| (&*rule.variable, Some(credential(rule)))),
    );
    let sections = [
        ("network", network),
        ("filesystem", filesystem),
        ("environment", variables),
        ("credentials", credentials),
    ];
    DocumentMut::from(Table::from_iter(sections)).to_string()
}

/// A key stands only once, so the rules for one pattern are merged.
fn domains(rules: &[Rule]) -> Table {
    let (mut groups, mut table) = (HashMap::<&Pattern, Vec<&Rule>>::new(), Table::new());
    rules
        .iter()
        .for_each(|rule| groups.entry(&rule.pattern).or_default().push(rule));
    for group in rules.iter().filter_map(|rule| groups.remove(&rule.pattern)) {
        let deny = group.iter().find(|rule| rule.action == Action::Deny);
        let mut values = Vec::<Value>::new();
        for rule in deny
            .map_or(&group[..], std::slice::from_ref)
            .iter()
            .map(|rule| rule_value(rule))
        {
            values.extend(
                (!values
                    .iter()
                    .any(|known| known.to_string() == rule.to_string()))
                .then_some(rule),
            );
        }
        // A plain allow adds nothing to one with options.
        if values.len() > 1 {
            values.retain(|value| !value.is_str());
        }
        let merged = if values.len() == 1 {
            values.remove(0)
        } else {
            Array::from_iter(values).into()
        };
        table.insert(&group[0].pattern.to_string(), value(merged));
    }
    table
}

fn rule_value(rule: &Rule) -> Value {
    let action = if rule.action == Action::Allow {
        "allow"
    } else {
        "deny"
    };
    let (methods, paths, inspect) = match &rule.requests {
        Requests::Unstated => (None, None, None),
        Requests::Uninspected => (None, None, Some(false)),
        Requests::Limited {
            methods: None,
            paths: None,
        } => (None, None, Some(true)),
        Requests::Limited { methods, paths } => {
            (methods.as_ref().map(array), paths.as_ref().map(array), None)
        }
    };
    let options = [
        ("private", rule.private.then(|| true.into())),
        ("methods", methods.map(Value::from)),
        ("paths", paths.map(Value::from)),
        ("inspect", inspect.map(Value::from)),
        ("download_posts", list(&rule.download_posts)),
        ("reason", rule.reason.as_deref().map(Value::from)),
    ];
    match options.iter().all(|(_, option)| option.is_none()) {
        true => action.into(),
        false => inline([("action", Some(action.into()))].into_iter().chain(options)),
    }
}

fn array(items: impl IntoIterator<Item = impl Display>) -> Array {
    items.into_iter().map(|item| item.to_string()).collect()
}

fn list(items: impl IntoIterator<Item = impl Display>) -> Option<Value> {
    Some(array(items))
        .filter(|array| !array.is_empty())
        .map(Value::from)
}

fn inline<'k>(entries: impl IntoIterator<Item = (&'k str, Option<Value>)>) -> Value {
    InlineTable::from_iter(
        entries
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?))),
    )
    .into()
}

/// A table with no values of its own prints no header.
fn table<'k>(entries: impl IntoIterator<Item = (&'k str, Option<Value>)>) -> Table {
    let mut table = Table::from_iter(
        entries
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?))),
    );
    table.set_implicit(true);
    table
}

/// Adds an allow rule to a policy file, and leaves the rest of its text as it is.
pub(crate) fn add_allow(path: &Path, pattern: &Pattern) -> Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    // In place, because a new file would escape the mount that keeps the command from writing it.
    let mut file = std::fs::File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    let mut document: DocumentMut = super::read_text(path, super::MAX_POLICY_BYTES)?.parse()?;
    let network = document
        .entry("network")
        .or_insert(table([]).into())
        .as_table_like_mut();
    let domains = network.and_then(|network| {
        network
            .entry("domains")
            .or_insert(Item::Table(Table::new()))
            .as_table_like_mut()
    });
    domains
        .context("[network.domains] is not a table")?
        .entry(&pattern.to_string())
        .or_insert(value("allow"));
    let text = document.to_string();
    file.write_all(text.as_bytes())?;
    Ok(file.set_len(text.len() as u64)?)
}
