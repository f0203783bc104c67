//! `outgate policy`: prints the merged policy, and turns a log into rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use outgate_matcher::{
    Action, Host, Origin, Pattern, Policy, Ports, Reason, Rule, Target, Verdict,
};
use serde::Deserialize;

use super::Loaded;
use crate::cli::flags::Print;
use crate::config::{self, Moment};
use crate::context::Context;

/// A name that was only looked up is judged as if on this port.
const LIKELY_PORT: u16 = 443;

/// The unlisted hosts in a log, each with its ports. A host that was only looked up has none.
type UnlistedHosts = BTreeMap<Host, BTreeSet<u16>>;

/// The keys of a log's line that matter here.
#[derive(Deserialize)]
struct LoggedLine {
    host: Option<String>,
    port: Option<std::num::NonZeroU16>,
    reason: String,
}

pub(in crate::cli) fn main(arguments: &Print, context: &Context) -> Result<u8> {
    let Loaded {
        mut settings,
        mut compiler,
        ..
    } = super::load(&arguments.policy, &arguments.sandbox, context)?;
    let mut unlisted = UnlistedHosts::new();
    for path in &arguments.from_log {
        read_log(path, &mut unlisted)
            .with_context(|| format!("cannot read the log {}", path.display()))?;
    }
    if !unlisted.is_empty() {
        let mut strict = settings.clone();
        strict.unlisted = None;
        let policy = compiler.compile(&strict, context, Moment::Start)?;
        settings.rules.extend(missing_rules(&policy, unlisted)?);
    }
    io::stdout().write_all(config::to_toml(&settings).as_bytes())?;
    Ok(0)
}

/// A rule for each of the targets that `policy` does not name yet.
fn missing_rules(policy: &Policy, unlisted: UnlistedHosts) -> Result<Vec<Rule>> {
    let every_public_host = Policy::from_rules([Rule::allow("*")?])?;
    let mut rules = Vec::new();
    for (host, ports) in unlisted {
        for (target, pattern) in targets_and_patterns(&host, &ports) {
            if !matches!(policy.judge(&target), Verdict::Deny(denial) if denial.reason == Reason::Unlisted)
            {
                continue;
            }
            // A rule for an internal address would open the guard, on the word of the logged command.
            if !matches!(every_public_host.judge(&target), Verdict::Allow(_)) {
                tracing::warn!(
                    "left out {target}, which is not public; add it yourself if it is needed"
                );
                continue;
            }
            rules.push(Rule::new(
                Action::Allow,
                pattern,
                Origin::named("--from-log"),
            ));
        }
    }
    Ok(rules)
}

fn targets_and_patterns(host: &Host, ports: &BTreeSet<u16>) -> Vec<(Target, Pattern)> {
    let on_port = |port| Target {
        host: host.clone(),
        port,
    };
    if ports.is_empty() {
        let pattern = Pattern {
            hosts: host.clone().into(),
            ports: Ports::ALL,
        };
        return vec![(on_port(LIKELY_PORT), pattern)];
    }
    ports
        .iter()
        .map(|&port| (on_port(port), on_port(port).into()))
        .collect()
}

/// A full disk or a kill can tear a line, which must not make the rest unreadable.
fn read_log(path: &Path, unlisted: &mut UnlistedHosts) -> Result<()> {
    let mut has_records = false;
    let mut first_skipped = None;
    let mut skipped = 0;
    for (number, line) in (1u64..).zip(BufReader::new(File::open(path)?).split(b'\n')) {
        let line = line?;
        let line = line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&line)
            .trim_ascii();
        if line.is_empty() {
            continue;
        }
        if read_line(line, unlisted).is_ok() {
            has_records = true;
        } else {
            first_skipped.get_or_insert(number);
            skipped += 1;
        }
    }
    if let Some(first) = first_skipped {
        ensure!(
            has_records,
            "line {first} is not a record of outgate's; the log is UTF-8 with one JSON object a line"
        );
        tracing::warn!(
            "{}:{first}: not a record, so it is skipped ({skipped} such lines)",
            path.display()
        );
    }
    Ok(())
}

fn read_line(line: &[u8], unlisted: &mut UnlistedHosts) -> Result<()> {
    let logged: LoggedLine = serde_json::from_slice(line)?;
    let Some(host) = logged.host else {
        return Ok(());
    };
    let host: Host = host.parse()?;
    if logged.reason == "unlisted" || logged.reason == "approved" {
        let ports = unlisted.entry(host).or_default();
        if let Some(port) = logged.port {
            ports.insert(port.get());
        }
    }
    Ok(())
}
