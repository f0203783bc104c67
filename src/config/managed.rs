//! The administrator's policy. Its denials always hold, and its `[limits]` forbid widening.

use anyhow::{Result, bail};
use outgate_matcher::{Action, Requests, Rule};

use super::document::Document;
use super::native;
use super::node::Node;
use crate::context::Context;
use crate::settings::{Author, Choice, Environment, Settings, is_limited};

const LIMITS: &[&str] = &[
    "only_managed_allows",
    "only_managed_paths",
    "unlisted",
    "modes",
];

pub(super) fn apply(file: &Document, context: &Context, user: &mut Settings) -> Result<()> {
    let mut managed = Settings::default();
    for section in file.root.entries()? {
        if section.key != "limits" {
            native::read_section(section, &file.path, context, &mut managed)?;
        }
    }
    user.unlisted = user.unlisted.or(managed.unlisted);
    user.mode = user.mode.or(managed.mode);
    if let Some(limits) = file.root.entry("limits") {
        apply_limits(limits, &managed, user)?;
    }
    if managed.limits_requests() {
        deny_what_would_lift_limits(&managed, user);
    }
    add(managed, user);
    Ok(())
}

fn apply_limits(limits: &Node, managed: &Settings, user: &mut Settings) -> Result<()> {
    for limit in limits.entries()? {
        match limit.key.as_str() {
            "only_managed_allows" if limit.flag()? => {
                drop_allows(limit, user)?;
                // Reporting or asking would let unlisted hosts through all the same.
                if limits.entry("unlisted").is_none() {
                    let only = managed.unlisted.unwrap_or_default();
                    restrict(limit, "--unlisted", &mut user.unlisted, &[only])?;
                }
            }
            "only_managed_paths" if limit.flag()? => reject_opened_paths(limit, user)?,
            "only_managed_allows" | "only_managed_paths" => {}
            "unlisted" => restrict(limit, "--unlisted", &mut user.unlisted, &choices(limit)?)?,
            "modes" => restrict(limit, "--mode", &mut user.mode, &choices(limit)?)?,
            _ => return Err(limit.unknown(LIMITS)),
        }
    }
    Ok(())
}

fn choices<T: Choice>(limit: &Node) -> Result<Vec<T>> {
    limit.items()?.iter().map(Node::choice).collect()
}

/// If the user chose nothing, the default applies where it is allowed, and else the first of `allowed`.
fn restrict<T: Choice + Default>(
    limit: &Node,
    flag: &str,
    chosen: &mut Option<T>,
    allowed: &[T],
) -> Result<()> {
    if chosen.is_none() && !allowed.contains(&T::default()) {
        *chosen = allowed.first().copied();
    }
    let value = chosen.unwrap_or_default();
    if !allowed.contains(&value) {
        let words: Vec<_> = allowed.iter().map(|value| value.word()).collect();
        bail!(
            "{flag} {} is forbidden: {} allows only: {}",
            value.word(),
            limit.origin,
            words.join(", ")
        );
    }
    Ok(())
}

fn reject_opened_paths(limit: &Node, user: &Settings) -> Result<()> {
    if let Some(rule) = user.paths.iter().find(|rule| !rule.action.denies()) {
        bail!(
            "{}: {:?} cannot be opened: {} allows only its own paths",
            rule.origin,
            rule.path,
            limit.origin
        );
    }
    Ok(())
}

fn drop_allows(limit: &Node, user: &mut Settings) -> Result<()> {
    let mut dropped = Vec::new();
    for rule in user
        .rules
        .extract_if(.., |rule| rule.action == Action::Allow)
    {
        // Ignoring such a rule would silently lift its limits from a host that the administrator allows.
        if is_limited(&rule) {
            bail!(
                "{}: `{}` cannot apply: {} allows only its own hosts",
                rule.origin,
                rule.pattern,
                limit.origin
            );
        }
        dropped.push(format!("`{}` ({})", rule.pattern, rule.origin));
    }
    for registry in user.registries.drain(..) {
        dropped.push(format!("the registry {}", registry.manager.name));
    }
    for range in user.vpn_ranges.drain(..) {
        dropped.push(format!("the VPN range {range}"));
    }
    if user.allow_local_binding {
        user.allow_local_binding = false;
        dropped.push("allow_local_binding".to_owned());
    }
    if !dropped.is_empty() {
        user.warnings.push(format!(
            "{} allows only its own hosts, so these are ignored: {}",
            limit.origin,
            dropped.join(", ")
        ));
    }
    Ok(())
}

/// A more specific rule of the user's, or one with `inspect = false`, would lift the administrator's
/// limits on requests. Each such rule becomes a denial.
fn deny_what_would_lift_limits(managed: &Settings, user: &mut Settings) {
    let has_limited_rules = managed.rules.iter().any(is_limited);
    let would_lift = |rule: &mut Rule| {
        rule.requests == Requests::Uninspected
            || !rule.download_posts.is_empty()
            || (has_limited_rules && is_limited(rule))
    };
    let lifting: Vec<Rule> = user.rules.extract_if(.., would_lift).collect();
    for rule in lifting {
        user.warnings.push(format!(
            "{}: `{}` is denied: only the managed policy may set limits on requests",
            rule.origin, rule.pattern
        ));
        user.rules
            .push(Rule::new(Action::Deny, rule.pattern, rule.origin));
    }
}

fn add(managed: Settings, user: &mut Settings) {
    user.rules.extend(managed.rules);
    for registry in managed.registries {
        user.add_registry(registry.manager);
    }
    for credential in managed.credentials {
        user.add_credential(credential);
    }
    user.allow_local_binding |= managed.allow_local_binding;
    user.download_only |= managed.download_only;
    user.vpn_ranges.extend(managed.vpn_ranges);
    user.deny_lists.extend(managed.deny_lists);
    for mut rule in managed.paths {
        rule.author = Author::Administrator;
        user.paths.push(rule);
    }
    add_environment(managed.environment, &mut user.environment);
}

fn add_environment(managed: Environment, user: &mut Environment) {
    user.inherit = user.inherit.max(managed.inherit);
    user.keep.extend(managed.keep);
    user.set.extend(managed.set);
    user.exclude.extend(managed.exclude);
    if !managed.include_only.is_empty() {
        user.include_only = managed.include_only;
    }
}
