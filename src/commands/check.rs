//! `outgate check`: judges targets without connecting to them.

use std::io::{self, BufRead, Write};
use std::net::IpAddr;

use anyhow::{Context, Result};
use outgate_matcher::{HostError, Permit, Policy, Request, Rule, Target, Verdict};
use outgate_proxy::{Proxy, Refusal};
use serde::Serialize;
use tokio::runtime::Runtime;

use crate::cli::{Check, SandboxFlags};
use crate::config::Loader;
use crate::engine;
use crate::report::printable;

#[derive(Default, Serialize)]
struct Finding {
    decision: &'static str,
    target: String,
    host: Option<String>,
    port: Option<u16>,
    reason: &'static str,
    detail: String,
    rule: Option<String>,
    source: Option<String>,
    fix: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    addresses: Vec<IpAddr>,
    #[serde(skip)]
    status: u8,
}

struct Judge {
    policy: Policy,
    resolver: Option<(Runtime, Proxy)>,
}

pub(crate) fn main(arguments: Check) -> Result<u8> {
    let (_, policy) = Loader::new(arguments.policy, SandboxFlags::default()).load()?;
    let resolver = || {
        anyhow::Ok((
            engine::runtime()?,
            Proxy::builder(Policy::from_rules([])?).build(),
        ))
    };
    let judge = Judge {
        policy,
        resolver: arguments.resolve.then(resolver).transpose()?,
    };
    let (mut status, mut output) = (0, io::stdout().lock());
    let mut report = |text: &str| {
        let finding = judge.find(text.trim());
        status = finding.status.max(status);
        let line = if arguments.json {
            serde_json::to_string(&finding)?
        } else {
            finding.line()
        };
        writeln!(output, "{line}").context("cannot write the verdicts")
    };
    for text in &arguments.targets {
        if text != "-" {
            report(text)?;
            continue;
        }
        for line in io::stdin().lock().lines() {
            let line = line.context("cannot read standard input")?;
            match line.trim_start_matches('\u{feff}').trim() {
                line if line.is_empty() || line.starts_with('#') => {}
                line => report(line)?,
            }
        }
    }
    Ok(status)
}

impl Judge {
    fn find(&self, text: &str) -> Finding {
        let url = text
            .split_once("://")
            .map(|(_, rest)| rest.split('#').next().unwrap_or(rest));
        let target = match if url.is_some() {
            Target::from_url(text)
        } else {
            Target::parse(text, Some(443))
        } {
            Ok(target) => target,
            // The proxy refuses such a host too. A bad port can only be a slip.
            Err(error) => {
                let status = if matches!(error, HostError::Port | HostError::Empty) {
                    2
                } else {
                    1
                };
                let (target, detail) = (
                    format!("{:.300}", text.rsplit('@').next().unwrap_or(text)),
                    error.to_string(),
                );
                return Finding {
                    decision: "deny",
                    target,
                    reason: "bad-request",
                    detail,
                    status,
                    ..Finding::default()
                };
            }
        };
        let (host, port) = (Some(target.host.to_string()), Some(target.port));
        let mut finding = Finding {
            target: target.to_string(),
            host,
            port,
            ..Finding::default()
        };
        let outcome = match self.policy.judge(&target) {
            Verdict::Allow(permit) => self.screen(&permit, url.map(as_get), &mut finding),
            Verdict::Ask(_) => Err(Refusal::Declined),
            Verdict::Deny(denial) => Err(Refusal::denied(denial, &self.policy, &target)),
        };
        let Err(refusal) = outcome else {
            return finding;
        };
        if let Refusal::Policy { rule, .. } = &refusal {
            finding.cite(rule.as_deref());
        }
        let detail = match (&refusal, refusal.note()) {
            (Refusal::Declined, _) => "not in the allowlist, so outgate would ask".to_owned(),
            (_, Some(note)) => format!("{refusal}. {note}"),
            (_, None) => refusal.to_string(),
        };
        Finding {
            decision: "deny",
            reason: refusal.code(),
            detail,
            fix: refusal.fix(&target.host, port),
            status: 1,
            ..finding
        }
    }

    fn screen(
        &self,
        permit: &Permit<'_>,
        request: Option<Request<'_>>,
        finding: &mut Finding,
    ) -> Result<(), Refusal> {
        let rule = permit.by().rule();
        finding.cite(rule.as_deref());
        request.map_or(Ok(()), |request| permit.admit(&request))?;
        let (reason, detail) = match rule {
            Some(_) if permit.limits_requests() => {
                ("allowlist", "allowed, with limits on requests")
            }
            Some(_) => ("allowlist", "allowed"),
            None => ("unlisted", "not in the allowlist, and only reported"),
        };
        (finding.decision, finding.reason, finding.detail) = ("allow", reason, detail.to_owned());
        let Some((runtime, proxy)) = &self.resolver else {
            return Ok(());
        };
        match runtime.block_on(proxy.screen(permit)) {
            Ok(screened) => {
                finding.addresses = screened
                    .iter()
                    .map(|screened| screened.address().ip())
                    .collect()
            }
            Err(refusal) if refusal.is_denial() => return Err(refusal),
            Err(fault) => finding.detail = format!("{detail}; not resolved: {fault}"),
        }
        Ok(())
    }
}

/// A URL, here without its scheme and fragment, is judged as a GET.
fn as_get(url: &str) -> Request<'_> {
    let (url, query) = url
        .split_once('?')
        .map_or((url, None), |(url, query)| (url, Some(query)));
    let mut request = Request::new("GET", url.find('/').map_or("/", |start| &url[start..]));
    request.query = query;
    request
}

impl Finding {
    fn cite(&mut self, rule: Option<&Rule>) {
        (self.rule, self.source) = rule
            .map(|rule| (rule.pattern.to_string(), rule.origin.to_string()))
            .unzip();
    }

    fn line(&self) -> String {
        let mut line = format!("{} {}  {}", self.decision, self.target, self.detail);
        line.extend(
            self.rule
                .iter()
                .zip(&self.source)
                .map(|(rule, source)| format!("  [{rule} at {source}]")),
        );
        line.extend(self.addresses.iter().map(|address| format!("  {address}")));
        line.extend(self.fix.iter().map(|fix| format!("  {fix}")));
        printable(&line)
    }
}
