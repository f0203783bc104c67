//! The `network` table.

use anyhow::Result;
use outgate_matcher::{Action, Hosts, PathGlob, Pattern, Ports, Requests, Rule};

use super::{Reader, other_key};
use crate::config::import::asks_for_nothing;
use crate::config::import::globs::THEIR_WILDCARDS;
use crate::config::node::{Node, Value};

impl Reader<'_> {
    pub(super) fn read_network(&mut self, table: &Node) -> Result<()> {
        for entry in table.entries()? {
            if asks_for_nothing(entry) {
                continue;
            }
            match entry.key.as_str() {
                "allowedDomains" => {
                    for item in entry.items()? {
                        self.allow_domain(item)?;
                    }
                }
                "deniedDomains" | "deniedResolvedAddresses" | "denyRead" => {
                    for item in entry.items()? {
                        self.import.settings.rules.push(denial(item, table)?);
                    }
                }
                "allowRead" => self.allow_requests(entry, Some(&["GET", "HEAD"]))?,
                "allowWrite" => self.allow_requests(entry, None)?,
                "allowUnixSockets" if matches!(entry.value, Value::List(_)) => {
                    for item in entry.items()? {
                        self.import.open_socket(item, item.text()?)?;
                    }
                }
                "default" | "deniedDomainReasons" | "allowManagedDomainsOnly" => {}
                _ => other_key(entry, &mut self.import)?,
            }
        }
        Ok(())
    }

    fn allow_domain(&mut self, item: &Node) -> Result<()> {
        let text = item.text()?.trim();
        if text == "*" || text.starts_with("*:") {
            let message =
                "`*` is valid only in deniedDomains; to allow every host, pass --allow '*'";
            self.import.warn(&item.origin, message);
            return Ok(());
        }
        self.allow_host(item, text);
        Ok(())
    }

    pub(super) fn allow_host(&mut self, item: &Node, text: &str) {
        if let Some(rule) = self.host_rule(item, text) {
            self.import.settings.rules.push(rule);
        }
    }

    /// The rule that allows `text`, if the other tool would allow it.
    fn host_rule(&mut self, item: &Node, text: &str) -> Option<Rule> {
        if self.is_void(item, text, self.scope.lock_on_hosts) {
            return None;
        }
        let rule = self.import.allow_rule(item, text)?;
        if !is_in_their_syntax(&rule.pattern) {
            let message = format!(
                "{text:?} is ignored: this file's sandbox allows only a host or `*.NAME`, \
                 with at most one port"
            );
            self.import.warn(&item.origin, message);
            return None;
        }
        Some(rule)
    }

    /// Whether `lock` voids what `item` opens. If it does, this warns.
    pub(super) fn is_void(&mut self, item: &Node, text: &str, lock: Option<&str>) -> bool {
        if let Some(lock) = lock {
            let message = format!("{text:?} is ignored, because `{lock}` is set");
            self.import.warn(&item.origin, message);
        }
        lock.is_some()
    }

    /// Each item is `HOST` or `HOST/PATH`, or a table with one or more of those under `path`.
    fn allow_requests(&mut self, list: &Node, methods: Option<&[&str]>) -> Result<()> {
        for item in list.items()? {
            // A grant also closes the rest of its host, so one with a condition cannot be left out.
            if let Some(condition) = item.entry("when") {
                return Err(condition.cannot_honour());
            }
            for grant in item.entry("path").unwrap_or(item).one_or_many() {
                let text = grant.text()?.trim();
                let (host, path) = text.split_once('/').unwrap_or((text, ""));
                let paths = request_paths(grant, path)?;
                if let Some(mut rule) = self.host_rule(grant, host) {
                    let methods =
                        methods.map(|names| names.iter().map(|&name| name.into()).collect());
                    rule.requests = Requests::Limited { methods, paths };
                    self.import.settings.rules.push(rule);
                }
            }
        }
        Ok(())
    }
}

/// outgate's rules have more forms, and in the other tool those match nothing.
fn is_in_their_syntax(pattern: &Pattern) -> bool {
    let ports = pattern.ports;
    let has_known_hosts =
        matches!(pattern.hosts, Hosts::Any | Hosts::Below(_)) || pattern.hosts.single().is_some();
    has_known_hosts && (ports == Ports::ALL || ports.first == ports.last)
}

fn denial(item: &Node, network: &Node) -> Result<Rule> {
    let text = item.text().map_err(|_| item.cannot_honour())?.trim();
    // A deny rule here covers a whole host.
    if item.key == "denyRead" && text.contains('/') {
        return Err(item.cannot_honour());
    }
    let mut rule = item.rule(Action::Deny, text)?;
    if let Some(reasons) = network.entry("deniedDomainReasons")
        && let Some(reason) = reasons.entry(text)
        && let Ok(reason) = reason.text()
    {
        rule.reason = Some(reason.into());
    }
    Ok(rule)
}

/// A path covers what is under it, but a glob matches exactly unless it ends in `/**`.
fn request_paths(item: &Node, written: &str) -> Result<Option<Box<[PathGlob]>>> {
    let written = format!("/{written}");
    let stem = written.strip_suffix("/**").unwrap_or(&written);
    let stem = stem.trim_end_matches('/');
    if stem.is_empty() {
        return Ok(None);
    }
    let mut texts = vec![stem.to_owned()];
    if stem != written || !stem.contains(THEIR_WILDCARDS) {
        texts.push(format!("{stem}/**"));
    }
    let mut globs = Vec::new();
    for text in texts {
        globs.push(text.parse().map_err(|error| item.error(error))?);
    }
    Ok(Some(globs.into()))
}
