//! `outgate policy`: prints the merged policy, and turns a log into rules.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use outgate_matcher::{
    Action, Host, Origin, Pattern, Policy, Ports, Reason, Rule, Target, Verdict,
};
use serde::Deserialize;

use crate::cli::Print;
use crate::config::{self, Loader};

#[derive(Deserialize)]
struct Logged {
    host: Option<String>,
    port: Option<u16>,
    reason: String,
}

pub(crate) fn main(arguments: Print) -> Result<u8> {
    let mut loader = Loader::new(arguments.policy, arguments.sandbox);
    let (mut settings, _) = loader.load()?;
    let mut unlisted = BTreeSet::new();
    for path in &arguments.from_log {
        read_log(path, &mut unlisted)
            .with_context(|| format!("cannot read the log {}", path.display()))?;
    }
    if !unlisted.is_empty() {
        let strict = loader.compile(&config::Settings {
            unlisted: None,
            ..settings.clone()
        })?;
        let has_port = |host: &Host| {
            unlisted
                .range((host.clone(), Some(0))..)
                .next()
                .is_some_and(|(next, _)| next == host)
        };
        let needed = unlisted
            .iter()
            .filter(|(host, port)| port.is_some() || !has_port(host));
        settings
            .rules
            .extend(needed.filter_map(|(host, port)| rule_for(&strict, host, *port)));
    }
    io::stdout().write_all(config::to_toml(&settings).as_bytes())?;
    Ok(0)
}

/// A refused DNS query has no port, so its rule has none.
fn rule_for(policy: &Policy, host: &Host, port: Option<u16>) -> Option<Rule> {
    let target = Target {
        host: host.clone(),
        port: port.unwrap_or(443),
    };
    if !matches!(policy.judge(&target), Verdict::Deny(denial) if denial.reason == Reason::Unlisted)
    {
        return None;
    }
    // A rule for an internal address would open the guard, on the word of the command that was logged.
    if !matches!(
        Policy::from_rules(Rule::allow("*")).ok()?.judge(&target),
        Verdict::Allow(_)
    ) {
        tracing::warn!("left out {target}, which is not public; add it yourself if it is needed");
        return None;
    }
    let pattern = Pattern::from(target);
    let pattern = if port.is_some() {
        pattern
    } else {
        Pattern {
            ports: Ports::ALL,
            ..pattern
        }
    };
    Some(Rule::new(
        Action::Allow,
        pattern,
        Origin::named("--from-log"),
    ))
}

/// A full disk or a kill can tear a line, which must not make the rest unreadable.
fn read_log(path: &Path, unlisted: &mut BTreeSet<(Host, Option<u16>)>) -> Result<()> {
    let (mut read, mut skipped) = (0, Vec::new());
    for (number, line) in (1..).zip(BufReader::new(File::open(path)?).split(b'\n')) {
        let line = line?;
        let line = line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&line)
            .trim_ascii();
        let logged = serde_json::from_slice::<Logged>(line)
            .ok()
            .filter(|logged| logged.port != Some(0));
        match logged.and_then(|it| {
            Some((
                it.host.map(|host| host.parse::<Host>()).transpose().ok()?,
                it.port,
                it.reason,
            ))
        }) {
            Some((host, port, reason)) => {
                read += 1;
                unlisted.extend(
                    host.filter(|_| reason == "unlisted" || reason == "approved")
                        .map(|host| (host, port)),
                );
            }
            None if line.is_empty() => {}
            None => skipped.push(number),
        }
    }
    match skipped.first() {
        Some(first) if read == 0 => {
            bail!(
                "line {first} is not a record of outgate's; the log is UTF-8 with one JSON object a line"
            )
        }
        Some(first) => {
            tracing::warn!(
                "{}:{first}: not a record, so it is skipped ({} such lines)",
                path.display(),
                skipped.len()
            )
        }
        None => {}
    }
    Ok(())
}
