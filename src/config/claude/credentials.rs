//! The variables and files that hold credentials, and Claude Code's `env`.
//!
//! What cannot be masked here is hidden instead, which never shows more.

use std::collections::HashSet;

use anyhow::Result;

use super::{Reader, other_key, scope};
use crate::config::document::Document;
use crate::config::import::{Import, asks_for_nothing};
use crate::config::node::Node;
use crate::config::words::variable_name;
use crate::registry::looks_secret;
use crate::settings::{CredentialRule, PathAction};

impl Reader<'_> {
    pub(super) fn read_credential_files(&mut self, table: &Node) -> Result<()> {
        for entry in table.entries()? {
            if asks_for_nothing(entry) {
                continue;
            }
            match entry.key.as_str() {
                "files" => {
                    for item in entry.items()? {
                        let path = required_text(item, "path")?.trim();
                        self.deny_pattern(item, PathAction::DenyRead, path)?;
                    }
                }
                "envVars" => {}
                _ => other_key(entry, &mut self.import)?,
            }
        }
        Ok(())
    }
}

/// Reads the variables of all the files at once, because a denial in one holds for the others.
pub(super) fn read_variables(files: &[Document], import: &mut Import<'_>) -> Result<()> {
    let mut dropped = HashSet::new();
    let mut masked = Vec::new();
    for (file, item) in secret_variables(files)? {
        let name = required_text(item, "name")?;
        let variable = variable_name(name).map_err(|error| item.error(error))?;
        match mask(file, item, &variable, import)? {
            Some(rule) => masked.push(rule),
            None => {
                import.drop_variable(&variable);
                dropped.insert(variable);
            }
        }
    }
    for rule in masked {
        if !dropped.contains(&rule.variable) {
            import.settings.add_credential(rule);
        }
    }
    for file in files {
        for variable in file.root.entries_at("env").unwrap_or_default() {
            // This table often holds the tool's own API key, which is not for the command.
            if !looks_secret(&variable.key)
                && !dropped.contains(&variable.key)
                && let Ok(name) = variable_name(&variable.key)
                && let Ok(value) = variable.text()
            {
                let environment = &mut import.settings.environment;
                environment.set.push((name, value.to_owned()));
            }
        }
    }
    Ok(())
}

fn secret_variables(files: &[Document]) -> Result<Vec<(&Document, &Node)>> {
    let mut items = Vec::new();
    for file in files {
        for list in ["credentials.envVars", "sandbox.credentials.envVars"] {
            for item in file.root.items_at(list)? {
                items.push((file, item));
            }
        }
    }
    Ok(items)
}

/// The rule that masks `variable`, or `None` if it is to be dropped.
fn mask(
    file: &Document,
    item: &Node,
    variable: &str,
    import: &mut Import<'_>,
) -> Result<Option<CredentialRule>> {
    if required_text(item, "mode")? != "mask" {
        return Ok(None);
    }
    let is_whole_value = item.entry("extract").is_none() && item.entry("decode").is_none();
    let hosts = item.entry("injectHosts").filter(|hosts| !hosts.is_blank());
    let is_set = import
        .context
        .text_variable(variable)
        .is_some_and(|value| !value.is_empty());
    let reason = match hosts {
        // Claude Code does not heed such an entry either.
        _ if scope::is_a_repositorys(file, import.context) => {
            "a repository cannot choose where a secret is sent; to broker it, use --credential"
        }
        Some(hosts) if is_whole_value && is_set => {
            return Ok(Some(CredentialRule {
                variable: variable.to_owned(),
                hosts: hosts.parse_items(str::parse)?,
                placeholder: None,
                headers: Vec::new(),
                is_optional: false,
            }));
        }
        Some(_) if is_whole_value => "it is not set, so there is nothing to mask",
        _ => "only a whole value with injectHosts can be masked",
    };
    import.warn(
        &item.origin,
        format_args!("{variable} is dropped: {reason}"),
    );
    Ok(None)
}

fn required_text<'a>(item: &'a Node, key: &str) -> Result<&'a str> {
    match item.entry(key) {
        Some(field) => field.text(),
        None => Err(item.error(format_args!("each entry of `{}` needs a `{key}`", item.key))),
    }
}
