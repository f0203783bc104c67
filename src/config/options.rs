//! Reads the policy's keys that are no rules: `[sandbox]`, `[output]`, `[caches]` and `[snapshots]`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;

use super::node::{Node, Value};
use crate::context::Context;
use crate::settings::{PublishedPort, Retention, Settings};

pub(super) const SANDBOX_KEYS: &[&str] = &["isolation", "project"];
pub(super) const OUTPUT_KEYS: &[&str] = &["log", "report", "quiet", "explain", "fail_on_block"];
const CACHE_KEYS: &[&str] = &["max_age", "max_size"];
const SNAPSHOT_KEYS: &[&str] = &["enabled", "max_age", "max_size"];

/// The policy file that is being read. Its paths to outgate's own files start at its folder.
#[derive(Clone, Copy)]
pub(super) struct Whereabouts<'a> {
    pub(super) file: &'a Path,
    pub(super) context: &'a Context,
}

impl Whereabouts<'_> {
    pub(super) fn path(self, node: &Node) -> Result<PathBuf> {
        let text = node.text()?.trim();
        if text.is_empty() {
            return Err(node.error("a path cannot be empty"));
        }
        let file = std::path::absolute(self.file)?;
        let folder = file.parent().unwrap_or(&file);
        let path = self.context.user_path(text, folder);
        path.map_err(|error| node.error(error))
    }

    pub(super) fn paths(self, list: &Node) -> Result<Vec<PathBuf>> {
        list.items()?.iter().map(|item| self.path(item)).collect()
    }
}

pub(super) fn read_sandbox(
    entry: &Node,
    at: Whereabouts<'_>,
    settings: &mut Settings,
) -> Result<()> {
    match entry.key.as_str() {
        "isolation" => settings.isolation = Some(entry.choice()?),
        "project" => settings.project = Some(at.path(entry)?),
        _ => return Err(entry.unknown(SANDBOX_KEYS)),
    }
    Ok(())
}

pub(super) fn read_output(
    entry: &Node,
    at: Whereabouts<'_>,
    settings: &mut Settings,
) -> Result<()> {
    let output = &mut settings.output;
    match entry.key.as_str() {
        "log" => settings.log = Some(at.path(entry)?),
        "report" => output.report = Some(at.path(entry)?),
        "quiet" => output.quiet = Some(entry.flag()?),
        "explain" => output.explain = Some(entry.flag()?),
        "fail_on_block" => output.fail_on_block = Some(entry.flag()?),
        _ => return Err(entry.unknown(OUTPUT_KEYS)),
    }
    Ok(())
}

pub(super) fn read_caches(entry: &Node, settings: &mut Settings) -> Result<()> {
    read_retention(entry, &mut settings.caches, CACHE_KEYS)
}

pub(super) fn read_snapshots(entry: &Node, settings: &mut Settings) -> Result<()> {
    if entry.key == "enabled" {
        settings.snapshot = Some(entry.flag()?);
        return Ok(());
    }
    read_retention(entry, &mut settings.snapshots, SNAPSHOT_KEYS)
}

fn read_retention(entry: &Node, retention: &mut Retention, known: &[&str]) -> Result<()> {
    match entry.key.as_str() {
        "max_age" => retention.max_age = Some(duration(entry)?),
        "max_size" => retention.max_size = Some(size(entry)?),
        _ => return Err(entry.unknown(known)),
    }
    Ok(())
}

fn duration(entry: &Node) -> Result<Duration> {
    humantime::parse_duration(entry.text()?.trim())
        .map_err(|error| entry.error(format_args!("write a time like \"14d\": {error}")))
}

fn size(entry: &Node) -> Result<u64> {
    match entry.text()?.trim().parse::<ByteSize>() {
        Ok(size) => Ok(size.as_u64()),
        Err(_) => Err(entry.error("write a size like \"10 GiB\" or \"500 MB\"")),
    }
}

/// A port is a number, or text such as `"8080:80"`.
pub(super) fn published_ports(list: &Node) -> Result<Vec<PublishedPort>> {
    let mut ports = Vec::new();
    for item in list.items()? {
        let text = match item.value {
            Value::Integer(port) => port.to_string(),
            _ => item.text()?.trim().to_owned(),
        };
        ports.push(text.parse().map_err(|error| item.error(error))?);
    }
    Ok(ports)
}

#[cfg(test)]
mod tests {
    use crate::reprint;

    const EVERY_OPTION: &str = r#"[network]
ask_command = "/bin/ask"
upstream_proxy = "http://proxy.example.com:3128"
publish = ["5173", "8080:80"]
capture = false

[network.domains]

[sandbox]
isolation = "best"
project = "/work"

[output]
log = "/log"
report = "/report"
quiet = true
explain = false
fail_on_block = true

[caches]
max_age = "14days"
max_size = "1500 B"

[snapshots]
enabled = true
max_size = "10.0 GiB"
"#;

    #[test]
    fn every_option_reads_back() {
        assert_eq!(reprint("toml", EVERY_OPTION).unwrap(), EVERY_OPTION);
    }

    #[test]
    fn a_port_may_be_a_number() {
        let printed = reprint("toml", "network.publish = [5173]").unwrap();
        assert!(printed.contains(r#"publish = ["5173"]"#), "{printed}");
    }

    #[test]
    fn a_bad_value_is_refused() {
        for line in [
            "network.publish = [0]",
            "network.publish = [70000]",
            "caches.max_age = '14'",
            "caches.max_size = 'large'",
            "caches.enabled = true",
            "output.report = ''",
        ] {
            assert_eq!(reprint("toml", line), None, "{line}");
        }
    }
}
