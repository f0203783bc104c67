//! `outgate policy`: prints the merged policy, and turns a log into rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::num::NonZeroU16;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use outgate_matcher::{
    Action, Host, Origin, Pattern, Policy, Ports, Reason, Rule, Target, Verdict,
};
use serde::Deserialize;

use super::Loaded;
use super::lines::{Line, next_line};
use crate::cli::flags::Print;
use crate::cli::sources;
use crate::config::{self, Moment};
use crate::context::Context;
use crate::output::standard_output;

/// A name that was only looked up is judged as if on this port.
const LIKELY_PORT: u16 = 443;

/// The logged command chooses its targets, and nobody could review a longer policy.
const MAX_TARGETS: usize = 100_000;

/// The unlisted targets in the logs.
#[derive(Default)]
struct UnlistedTargets {
    /// Each host's ports. A host that was only looked up has none.
    ports: BTreeMap<Host, BTreeSet<u16>>,
    /// How many rules they would make.
    count: usize,
    /// Whose lines count. Without a name, those of the clients that have none.
    client: Option<String>,
    has_seen_client: bool,
    has_left_out_others: bool,
    has_left_out_challenges: bool,
}

/// The keys of a log's line that matter here.
#[derive(Deserialize)]
struct LoggedLine {
    identity: Option<String>,
    host: Option<String>,
    port: Option<NonZeroU16>,
    reason: String,
}

pub(in crate::cli) fn main(arguments: &Print, context: &Context) -> Result<u8> {
    let mut sources = sources::from_flags(&arguments.policy, &arguments.sandbox);
    sources.may_have_clients = true;
    // Only `serve` has clients, and it reads no project's policy.
    sources.has_no_project = arguments.client.is_some();
    let Loaded {
        mut settings,
        mut compiler,
        ..
    } = super::load(&sources, context)?;
    ensure!(
        arguments.client.is_none() || settings.clients.entries.is_empty(),
        "--client drafts a client's own file, but this policy has [clients], so its rules hold \
         for everybody; give the client's file to --config"
    );
    let mut unlisted = UnlistedTargets {
        client: arguments.client.clone(),
        ..UnlistedTargets::default()
    };
    for path in &arguments.from_log {
        read_log(path, &mut unlisted)
            .with_context(|| format!("cannot read the log {}", path.display()))?;
    }
    unlisted.warn_of_gaps();
    if unlisted.count > 0 {
        let mut strict = settings.clone();
        strict.unlisted = None;
        let policy = compiler.compile(&strict, context, Moment::Start)?;
        settings.rules.extend(missing_rules(&policy, unlisted)?);
    }
    standard_output::write(config::to_toml(&settings))?;
    Ok(0)
}

/// A rule for each of the targets that `policy` does not name yet.
fn missing_rules(policy: &Policy, unlisted: UnlistedTargets) -> Result<Vec<Rule>> {
    let every_public_host = Policy::from_rules([Rule::allow("*")?])?;
    let mut rules = Vec::new();
    for (host, ports) in unlisted.ports {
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
fn read_log(path: &Path, unlisted: &mut UnlistedTargets) -> Result<()> {
    let mut has_records = false;
    let mut first_skipped = None;
    let mut skipped = 0;
    let mut input = open_log(path)?;
    let mut number = 0u64;
    while let Some(line) = next_line(&mut input)? {
        number += 1;
        match line {
            Line::Text(text) if text.is_empty() => continue,
            Line::Text(text) => {
                if read_line(&text, unlisted).is_ok() {
                    has_records = true;
                    unlisted.check_count()?;
                    continue;
                }
            }
            Line::TooLong => {}
        }
        first_skipped.get_or_insert(number);
        skipped += 1;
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

fn open_log(path: &Path) -> io::Result<Box<dyn BufRead>> {
    if path.as_os_str() == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::new(File::open(path)?)))
}

fn read_line(line: &str, unlisted: &mut UnlistedTargets) -> Result<()> {
    let logged: LoggedLine = serde_json::from_str(line)?;
    let Some(host) = logged.host else {
        return Ok(());
    };
    let host: Host = host.parse()?;
    let is_wanted = logged.identity == unlisted.client;
    unlisted.has_seen_client |= is_wanted;
    match logged.reason.as_str() {
        "unlisted" | "approved" if is_wanted => unlisted.add(host, logged.port),
        "unlisted" | "approved" => unlisted.has_left_out_others = true,
        "login-required" => unlisted.has_left_out_challenges = true,
        _ => {}
    }
    Ok(())
}

impl UnlistedTargets {
    fn add(&mut self, host: Host, port: Option<NonZeroU16>) {
        if !self.ports.contains_key(&host) {
            self.count += 1;
        }
        let ports = self.ports.entry(host).or_default();
        if let Some(port) = port {
            let is_new = ports.insert(port.get());
            // The first port was counted with its host.
            if is_new && ports.len() > 1 {
                self.count += 1;
            }
        }
    }

    fn warn_of_gaps(&self) {
        if let Some(client) = &self.client {
            if !self.has_seen_client {
                tracing::warn!("the log has no request of a client named {client:?}");
            }
            return;
        }
        if self.has_left_out_others {
            tracing::warn!(
                "left out what named clients asked for; to draft a client's own file, add --client NAME"
            );
        }
        if self.has_left_out_challenges {
            tracing::warn!(
                "left out the requests that were asked for a login, which may be a named client's"
            );
        }
    }

    fn check_count(&self) -> Result<()> {
        ensure!(
            self.count <= MAX_TARGETS,
            "it has more unlisted targets than the limit of {MAX_TARGETS}"
        );
        Ok(())
    }
}
