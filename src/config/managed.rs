//! The administrator's policy: its denies always hold, and its `[limits]` forbid widening.

use anyhow::{Result, bail};
use clap::ValueEnum;
use outgate_matcher::{Action, Requests};

use super::document::{Document, Node};
use super::{Settings, native};
use crate::cli::word;

pub(super) fn apply(file: &Document, user: &mut Settings) -> Result<()> {
    let mut own = Settings::default();
    let limits = file.root.get("limits");
    for section in file
        .root
        .entries()?
        .iter()
        .filter(|section| section.key != "limits")
    {
        native::read_section(section, &file.path, &mut own)?;
    }
    user.unlisted = user.unlisted.or(own.unlisted);
    user.mode = user.mode.or(own.mode);
    for limit in limits.map(Node::entries).transpose()?.unwrap_or_default() {
        match limit.key.as_str() {
            "only_managed_allows" if limit.flag()? => {
                drop_allows(limit, user)?;
                // Reporting or asking would let unlisted hosts through all the same.
                if limits.is_none_or(|limits| limits.get("unlisted").is_none()) {
                    restrict(
                        limit,
                        "--unlisted",
                        &mut user.unlisted,
                        vec![own.unlisted.unwrap_or_default()],
                    )?;
                }
            }
            "only_managed_paths" if limit.flag()? => {
                if let Some(rule) = user.paths.iter().find(|rule| !rule.access.denies()) {
                    bail!(
                        "{}: {:?} cannot be opened: {} allows only its own paths",
                        rule.origin,
                        rule.path,
                        limit.origin
                    );
                }
            }
            "only_managed_allows" | "only_managed_paths" => {}
            "unlisted" => restrict(limit, "--unlisted", &mut user.unlisted, choices(limit)?)?,
            "modes" => restrict(limit, "--mode", &mut user.mode, choices(limit)?)?,
            _ => {
                return Err(limit.unknown(&[
                    "only_managed_allows",
                    "only_managed_paths",
                    "unlisted",
                    "modes",
                ]));
            }
        }
    }
    add(own, user);
    Ok(())
}

fn choices<T: ValueEnum>(limit: &Node) -> Result<Vec<T>> {
    limit.items()?.iter().map(Node::choice).collect()
}

/// With nothing chosen, the default applies if it is allowed, and else the first that is.
fn restrict<T: ValueEnum + Copy + Default + PartialEq>(
    limit: &Node,
    flag: &str,
    chosen: &mut Option<T>,
    allowed: Vec<T>,
) -> Result<()> {
    let fallback = allowed
        .first()
        .copied()
        .filter(|_| !allowed.contains(&T::default()));
    *chosen = chosen.or(fallback);
    let value = chosen.unwrap_or_default();
    if !allowed.contains(&value) {
        let allowed: Vec<_> = allowed.iter().map(word).collect();
        bail!(
            "{flag} {} is forbidden: {} allows only: {}",
            word(&value),
            limit.origin,
            allowed.join(", ")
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
        if matches!(rule.requests, Requests::Limited { .. }) {
            // Ignoring it would silently lift its limits from a host that the administrator allows.
            bail!(
                "{}: `{}` cannot apply: {} allows only its own hosts",
                rule.origin,
                rule.pattern,
                limit.origin
            );
        }
        dropped.push(format!("`{}` ({})", rule.pattern, rule.origin));
    }
    dropped.extend(
        user.registries
            .drain(..)
            .map(|manager| format!("the registry {}", manager.name)),
    );
    dropped.extend(
        user.vpn_ranges
            .drain(..)
            .map(|range| format!("the VPN range {range}")),
    );
    dropped.extend(
        std::mem::take(&mut user.allow_local_binding).then(|| "allow_local_binding".to_owned()),
    );
    if !dropped.is_empty() {
        user.warnings.push(format!(
            "{} allows only its own hosts, so these are ignored: {}",
            limit.origin,
            dropped.join(", ")
        ));
    }
    Ok(())
}

fn add(own: Settings, user: &mut Settings) {
    // Otherwise a closer rule of the user's, or one with `inspect = false`, would lift these limits.
    if own.limits_requests() {
        let is_limited =
            |rule: &&outgate_matcher::Rule| matches!(rule.requests, Requests::Limited { .. });
        let has_limits = own.rules.iter().any(|rule| is_limited(&rule));
        let lifts = |rule: &mut outgate_matcher::Rule| {
            rule.requests == Requests::Uninspected
                || !rule.download_posts.is_empty()
                || (has_limits && is_limited(&&*rule))
        };
        for rule in user.rules.extract_if(.., lifts).collect::<Vec<_>>() {
            let (origin, pattern) = (rule.origin, rule.pattern);
            user.warnings
                .push(format!("{origin}: `{pattern}` is denied: only the managed policy may set limits on requests"));
            user.rules
                .push(outgate_matcher::Rule::new(Action::Deny, pattern, origin));
        }
    }
    user.rules.extend(own.rules);
    own.registries
        .into_iter()
        .for_each(|manager| user.add_registry(manager));
    own.credentials
        .into_iter()
        .for_each(|rule| user.add_credential(rule));
    user.allow_local_binding |= own.allow_local_binding;
    user.download_only |= own.download_only;
    user.vpn_ranges.extend(own.vpn_ranges);
    user.deny_lists.extend(own.deny_lists);
    user.paths
        .extend(own.paths.into_iter().map(|rule| super::PathRule {
            managed: true,
            ..rule
        }));

    let (environment, own) = (&mut user.environment, own.environment);
    environment.inherit = environment.inherit.max(own.inherit);
    environment.keep.extend(own.keep);
    environment.set.extend(own.set);
    environment.exclude.extend(own.exclude);
    if !own.include_only.is_empty() {
        environment.include_only = own.include_only;
    }
}
