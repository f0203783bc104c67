//! Reads and prints the entries under `[clients]`.

use anyhow::Result;
use outgate_proxy::CertificateName;
use toml_edit::{Array, Table, value};

use super::node::{Node, Value};
use super::options::Whereabouts;
use super::words::{parse_range, variable_name};
use crate::settings::{ClientEntry, ClientSettings, Listen};

pub(super) const CLIENT_KEYS: &[&str] = &[
    "policy",
    "from",
    "listener",
    "password_variable",
    "certificate",
    "max_connections",
];
/// SOCKS5 cannot carry a longer user.
const MAX_NAME_BYTES: usize = 255;
/// Each client has series of its own among the metrics.
const MAX_CLIENTS: usize = 100_000;

pub(super) fn read(node: &Node, at: Whereabouts<'_>, clients: &mut ClientSettings) -> Result<()> {
    if !matches!(node.value, Value::Table(_)) {
        return Err(node.error("each client has a table of its own, like [clients.ci]"));
    }
    let mut entry = ClientEntry::new(&node.key, node.origin.clone());
    for key in node.entries()? {
        read_key(key, at, &mut entry)?;
    }
    if entry.marks.is_empty() && entry.password_variable.is_none() {
        return Err(node.error(format_args!(
            "nothing identifies the client {:?}; \
             give it `from`, `listener`, `password_variable` or `certificate`",
            entry.name
        )));
    }
    if entry.password_variable.is_some() && entry.name.contains(':') {
        return Err(node.error("a client that logs in cannot have `:` in its name"));
    }
    add(node, entry, clients)
}

/// `node` is where the entry was written.
pub(super) fn add(node: &Node, entry: ClientEntry, clients: &mut ClientSettings) -> Result<()> {
    let name = &entry.name;
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(node.error(format_args!(
            "a client's name has 1 to {MAX_NAME_BYTES} bytes, and no control character"
        )));
    }
    if clients.entries.len() == MAX_CLIENTS {
        return Err(node.error(format_args!("there are more than {MAX_CLIENTS} clients")));
    }
    clients.entries.push(entry);
    Ok(())
}

fn read_key(key: &Node, at: Whereabouts<'_>, entry: &mut ClientEntry) -> Result<()> {
    match key.key.as_str() {
        "policy" => entry.policy_file = Some(at.path(key)?),
        "from" => {
            for item in key.one_or_many() {
                entry.marks.from.push(item.parse(parse_range)?);
            }
            // It could be meant as nobody, and would count as everybody.
            if entry.marks.from.is_empty() {
                return Err(key.error("`from` needs a range, like 10.20.0.0/16"));
            }
        }
        "listener" => entry.marks.listener = Some(listener(key, at)?.name()?),
        "password_variable" => {
            // The text is not repeated in the message, in case it is the password by mistake.
            let name = variable_name(key.text()?.trim()).map_err(|error| key.error(error))?;
            entry.password_variable = Some(name);
        }
        "certificate" => {
            let name = key.text()?.trim();
            if name.is_empty() {
                return Err(key.error("write a name in the client's certificate"));
            }
            entry.marks.certificate = Some(CertificateName::Any(name.to_owned()));
        }
        "max_connections" => entry.max_connections = Some(count(key)?),
        _ => return Err(key.unknown(CLIENT_KEYS)),
    }
    Ok(())
}

/// A socket's path starts at the policy's folder, as its other paths do.
fn listener(key: &Node, at: Whereabouts<'_>) -> Result<Listen> {
    let Listen::Unix(path) = key.parse(str::parse)? else {
        return key.parse(str::parse);
    };
    let path = Node {
        value: Value::Text(path.display().to_string()),
        ..key.clone()
    };
    Ok(Listen::Unix(at.path(&path)?))
}

fn count(key: &Node) -> Result<usize> {
    match key.value {
        Value::Integer(count @ 1..) => Ok(usize::try_from(count)?),
        _ => Err(key.error("`max_connections` must be a number from 1 up, without quotes")),
    }
}

pub(super) fn print(clients: &ClientSettings) -> Table {
    let mut table = Table::new();
    table.set_implicit(true);
    for entry in &clients.entries {
        table.insert(&entry.name, print_entry(entry).into());
    }
    table
}

fn print_entry(entry: &ClientEntry) -> Table {
    let mut table = Table::new();
    if let Some(path) = &entry.policy_file {
        table.insert("policy", value(path.display().to_string()));
    }
    if !entry.marks.from.is_empty() {
        let ranges: Array = entry.marks.from.iter().map(ToString::to_string).collect();
        table.insert("from", value(ranges));
    }
    if let Some(listener) = &entry.marks.listener {
        table.insert("listener", value(listener));
    }
    if let Some(variable) = &entry.password_variable {
        table.insert("password_variable", value(variable));
    }
    if let Some(CertificateName::Any(name)) = &entry.marks.certificate {
        table.insert("certificate", value(name));
    }
    if let Some(count) = entry.max_connections {
        table.insert("max_connections", value(count as i64));
    }
    table
}

#[cfg(test)]
mod tests {
    use crate::reprint;

    const EVERY_KEY: &str = r#"[network.domains]

[clients.ci]
policy = "/ci.toml"
from = ["10.1.0.0/16", "fd00::/8"]
listener = "unix:/run/ci.sock"
password_variable = "CI_PASSWORD"
certificate = "ci.example.com"
max_connections = 500
"#;

    #[test]
    fn every_key_reads_back() {
        assert_eq!(reprint("toml", EVERY_KEY).unwrap(), EVERY_KEY);
    }

    #[test]
    fn a_bad_entry_is_refused() {
        for line in [
            "clients.ci = {}",
            "clients.ci = { policy = 'ci.toml' }",
            "clients.ci = { from = [], password_variable = 'P' }",
            "clients.ci = { from = ['example.com'] }",
            "clients.ci = { listener = '3128' }",
            "clients.ci = { certificate = ' ' }",
            "clients.ci = { certificate = 'ci', max_connections = 0 }",
            "clients.ci = { certificate = 'ci', password = 'secret' }",
            "clients.'c:i' = { password_variable = 'P' }",
            "clients.'' = { certificate = 'ci' }",
            "clients.from = ['10.0.0.0/8']",
        ] {
            assert_eq!(reprint("toml", line), None, "{line}");
        }
    }
}
