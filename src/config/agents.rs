//! Reads and prints the tables under `[agents]`.

use anyhow::Result;
use toml_edit::{Array, Table, value};

use super::node::Node;
use super::words::{checked_glob, variable_name};
use crate::settings::Agent;

const KEYS: &[&str] = &["folder", "variable", "login", "state", "files"];

pub(super) fn read(table: &Node) -> Result<Agent> {
    let mut agent = Agent {
        name: plain_name(&table.key).map_err(|error| table.error(error))?,
        ..Agent::default()
    };
    for entry in table.entries()? {
        match entry.key.as_str() {
            "folder" => agent.folder = entry.parse(full_path)?,
            "variable" => agent.variable = Some(entry.parse(variable_name)?),
            "login" => agent.login = Some(entry.parse(plain_name)?),
            "state" => agent.state = entry.parse_items(checked_glob)?,
            "files" => agent.files = entry.parse_items(full_path)?,
            _ => return Err(entry.unknown(KEYS)),
        }
    }
    if agent.folder.is_empty() {
        return Err(table.error("an agent needs a `folder`"));
    }
    Ok(agent)
}

fn plain_name(text: &str) -> Result<String, &'static str> {
    if matches!(text, "" | "." | "..") || text.contains(['/', '\0']) {
        return Err("write one name, without a folder");
    }
    Ok(text.to_owned())
}

fn full_path(text: &str) -> Result<String, &'static str> {
    if !text.starts_with('/') && !text.starts_with("~/") {
        return Err("start the path with `/` or `~/`");
    }
    Ok(text.to_owned())
}

pub(super) fn print(agent: &Agent) -> Table {
    let mut table = Table::new();
    table.insert("folder", value(&agent.folder));
    for (key, text) in [("variable", &agent.variable), ("login", &agent.login)] {
        if let Some(text) = text {
            table.insert(key, value(text));
        }
    }
    for (key, list) in [("state", &agent.state), ("files", &agent.files)] {
        if !list.is_empty() {
            table.insert(key, value(list.iter().collect::<Array>()));
        }
    }
    table
}
