//! `outgate check`: judges targets without connecting to them.

use std::fmt::Write as _;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use outgate_matcher::{HostError, Permit, Policy, Request, Rule, Target, Verdict};
use outgate_packages::{Name, Selector, SelectorError, Version, in_words};
use outgate_proxy::{Proxy, Refusal};
use serde::Serialize;
use tokio::runtime::Runtime;

use super::lines::{Line, next_line};
use crate::cli::flags::{Check, SandboxFlags};
use crate::cli::sources;
use crate::config::{CompiledPackages, Policies};
use crate::context::Context;
use crate::engine;
use crate::output::{json, printable, standard_output};
use crate::settings::ClientSettings;

const DEFAULT_PORT: u16 = 443;
/// How much of a text that is not a target is repeated.
const MAX_SHOWN: usize = 300;
const PACKAGE_LEFT_OPEN: &str =
    "allowed, unless the package rules refuse it; to ask those, write it as in npm:NAME@1.0.0";

/// The keys are what `--json` prints.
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
    status: Status,
}

/// The command exits with the highest status of all its targets.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    #[default]
    Allowed = 0,
    Denied = 1,
    BadUsage = 2,
    /// Some of the input was not judged. A shell gives this status for a program that a closed pipe ends.
    ReaderLeft = 141,
}

struct Checker {
    policy: Arc<Policy>,
    packages: Arc<CompiledPackages>,
    judges_packages: bool,
    /// Only `--resolve` needs these.
    resolver: Option<(Runtime, Proxy)>,
}

pub(in crate::cli) fn main(arguments: &Check, context: &Context) -> Result<u8> {
    let mut checker = Checker::load(arguments, context)?;
    if arguments.resolve {
        let proxy = Proxy::builder(Policy::from_rules([])?).build();
        checker.resolver = Some((engine::runtime(context)?, proxy));
    }
    let mut status = Status::Allowed;
    let mut print = |mut finding: Finding| {
        // A flag would open the target for every client.
        if let (Some(fix), Some(client)) = (&mut finding.fix, &arguments.client) {
            *fix = format!("allow it in the policy of the client {client:?}");
        }
        status = status.max(finding.status);
        let line = if arguments.json {
            json::compact(&finding)
        } else {
            finding.line()
        };
        standard_output::write(format!("{line}\n"))
    };
    for text in &arguments.targets {
        if text != "-" {
            print(checker.check(text.trim())?)?;
            continue;
        }
        let mut input = io::stdin().lock();
        while let Some(line) = next_line(&mut input).context("cannot read standard input")? {
            // The input may have no end.
            if standard_output::has_reader_left() {
                return Ok(Status::ReaderLeft as u8);
            }
            match line {
                Line::Text(text) if text.is_empty() || text.starts_with('#') => {}
                Line::Text(text) => {
                    ensure!(
                        !text.contains(char::REPLACEMENT_CHARACTER),
                        "cannot read standard input: it is not UTF-8"
                    );
                    print(checker.check(&text)?)?;
                }
                Line::TooLong => print(Finding::not_a_target("(a long line)", HostError::TooLong))?,
            }
        }
    }
    Ok(status as u8)
}

/// The position of what the client that is asked about adds to the main policy.
fn addition_of(client: Option<&str>, clients: &ClientSettings) -> Result<Option<usize>> {
    let Some(name) = client else {
        return Ok(clients.for_unnamed);
    };
    if let Some(entry) = clients.entries.iter().find(|entry| entry.name == name) {
        return Ok(entry.addition);
    }
    ensure!(
        clients.for_unnamed.is_some(),
        "--client: the policy has no client named {name:?}"
    );
    tracing::info!("no service is named {name:?}, so the default applies");
    Ok(clients.for_unnamed)
}

impl Checker {
    fn load(arguments: &Check, context: &Context) -> Result<Self> {
        let mut sources = sources::from_flags(&arguments.policy, &SandboxFlags::default());
        sources.may_have_clients = true;
        sources.smokescreen.clone_from(&arguments.smokescreen);
        // Only `serve` has clients, and it reads no project's policy.
        sources.has_no_project = arguments.client.is_some();
        let loaded = super::load(&sources, context)?;
        let policies = Policies::compile(&loaded.settings, loaded.policy, &loaded.compiler)?;
        let addition = addition_of(arguments.client.as_deref(), &loaded.settings.clients)?;
        Ok(Self {
            policy: policies.with(addition),
            packages: loaded.compiler.packages_with(addition),
            judges_packages: loaded.settings.judges_packages(),
            resolver: None,
        })
    }

    fn check(&self, text: &str) -> Result<Finding> {
        // `npm:443` is a host and its port.
        if Target::parse(text, None).is_ok() {
            return Ok(self.check_target(text));
        }
        let selector = match text.parse::<Selector>() {
            Ok(selector) => selector,
            Err(SelectorError::Version(_)) => return Ok(Finding::not_a_package(text)),
            Err(_) if text.starts_with("pkg:") => return Ok(Finding::not_a_package(text)),
            Err(_) => return Ok(self.check_target(text)),
        };
        let Some(name) = selector.single_name() else {
            return Ok(Finding::not_a_package(text));
        };
        let mut finding = self.check_package(name, selector.version())?;
        finding.target = selector.to_string();
        Ok(finding)
    }

    /// A release's age is left open, because only its registry knows that.
    fn check_package(&self, name: &Name, version: Option<&Version>) -> Result<Finding> {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let rules = runtime.block_on(self.packages.for_package(name))?;
        let outcome = match version {
            Some(version) => rules.check_version(version),
            None => rules.check_package(),
        };
        if let Err(objection) = outcome {
            return Ok(Finding {
                decision: "deny",
                reason: objection.code(),
                detail: objection.to_string(),
                status: Status::Denied,
                ..Finding::default()
            });
        }
        let detail = match version.map(|version| rules.min_age_of(version)) {
            None => "not refused as a whole; add @VERSION to judge a release".to_owned(),
            Some(None) => "allowed".to_owned(),
            Some(Some(age)) => format!("allowed, if it is at least {} old", in_words(age)),
        };
        Ok(Finding {
            decision: "allow",
            reason: "allowlist",
            detail,
            ..Finding::default()
        })
    }

    fn check_target(&self, text: &str) -> Finding {
        let request = as_get_request(text);
        let parsed = match request {
            Some(_) => Target::from_url(text),
            None => Target::parse(text, Some(DEFAULT_PORT)),
        };
        let target = match parsed {
            Ok(target) => target,
            Err(error) => return Finding::not_a_target(text, error),
        };
        let mut finding = Finding {
            target: target.to_string(),
            host: Some(target.host.to_string()),
            port: Some(target.port),
            ..Finding::default()
        };
        let outcome = match self.policy.judge(&target) {
            Verdict::Allow(permit) => self.follow(&permit, request, &mut finding),
            Verdict::Ask(_) => Err(Refusal::Declined),
            Verdict::Deny(denial) => Err(Refusal::denied(denial, &self.policy, &target)),
        };
        if let Err(refusal) = outcome {
            finding.deny(&refusal, &target);
        }
        finding
    }

    /// Makes the checks that come after the rules about hosts.
    fn follow(
        &self,
        permit: &Permit<'_>,
        request: Option<Request<'_>>,
        finding: &mut Finding,
    ) -> Result<(), Refusal> {
        finding.allow(permit);
        if let Some(request) = request {
            permit.admit(&request)?;
            let is_a_registry = permit
                .by()
                .rule()
                .is_some_and(|rule| !rule.packages.is_empty());
            if is_a_registry && self.judges_packages {
                finding.detail = PACKAGE_LEFT_OPEN.to_owned();
            }
        }
        let Some((runtime, proxy)) = &self.resolver else {
            return Ok(());
        };
        match runtime.block_on(proxy.screen(permit)) {
            Ok(screened) => {
                finding.addresses = screened.iter().map(|one| one.address().ip()).collect();
            }
            Err(refusal) if refusal.is_denial() => return Err(refusal),
            Err(fault) => finding.detail = format!("{}; not resolved: {fault}", finding.detail),
        }
        Ok(())
    }
}

/// If `text` is a URL, the GET request for it.
fn as_get_request(text: &str) -> Option<Request<'_>> {
    let (_scheme, rest) = text.split_once("://")?;
    let mut rest = rest.split('#').next().unwrap_or(rest);
    let mut request = Request::new("GET", "/");
    if let Some((before, query)) = rest.split_once('?') {
        request.query = Some(query);
        rest = before;
    }
    if let Some(path_start) = rest.find('/') {
        request.path = &rest[path_start..];
    }
    Some(request)
}

impl Finding {
    fn not_a_target(text: &str, error: HostError) -> Self {
        let without_login = text.rsplit('@').next().unwrap_or(text);
        Self {
            decision: "deny",
            target: format!("{without_login:.MAX_SHOWN$}"),
            reason: "bad-request",
            detail: error.to_string(),
            // The proxy refuses a malformed host too. A bad port can only be the user's slip.
            status: match error {
                HostError::Port | HostError::Empty => Status::BadUsage,
                _ => Status::Denied,
            },
            ..Self::default()
        }
    }

    fn not_a_package(text: &str) -> Self {
        Self {
            target: format!("{text:.MAX_SHOWN$}"),
            detail: "name one package, with one whole version or none, as in npm:NAME@1.0.0".into(),
            ..Self::not_a_target(text, HostError::Port)
        }
    }

    fn allow(&mut self, permit: &Permit<'_>) {
        let rule = permit.by().rule();
        self.cite(rule.as_deref());
        self.decision = "allow";
        self.reason = if rule.is_some() {
            "allowlist"
        } else {
            "unlisted"
        };
        self.detail = match rule {
            Some(_) if permit.limits_requests() => "allowed, with limits on requests".to_owned(),
            Some(_) => "allowed".to_owned(),
            None => "not in the allowlist, and only reported".to_owned(),
        };
    }

    fn deny(&mut self, refusal: &Refusal, target: &Target) {
        if let Refusal::Policy { rule, .. } = refusal {
            self.cite(rule.as_deref());
        }
        self.decision = "deny";
        self.reason = refusal.code();
        self.detail = match (refusal, refusal.note()) {
            (Refusal::Declined, _) => "not in the allowlist, so outgate would ask".to_owned(),
            (_, Some(note)) => format!("{refusal}. {note}"),
            (_, None) => refusal.to_string(),
        };
        self.fix = refusal.fix(&target.host, Some(target.port));
        self.status = Status::Denied;
    }

    fn cite(&mut self, rule: Option<&Rule>) {
        self.rule = rule.map(|rule| rule.pattern.to_string());
        self.source = rule.map(|rule| rule.origin.to_string());
    }

    fn line(&self) -> String {
        let mut line = format!("{} {}  {}", self.decision, self.target, self.detail);
        if let (Some(rule), Some(source)) = (&self.rule, &self.source) {
            let _ = write!(line, "  [{rule} at {source}]");
        }
        for address in &self.addresses {
            let _ = write!(line, "  {address}");
        }
        if let Some(fix) = &self.fix {
            let _ = write!(line, "  {fix}");
        }
        printable(&line)
    }
}
