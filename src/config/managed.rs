//! The administrator's policy. Its denials always hold, and its `[limits]` forbid widening.

use std::collections::HashSet;

use anyhow::{Result, bail};
use outgate_matcher::{Action, Ecosystem, PathGlob, Pattern, Requests, Rule};

use super::document::Document;
use super::node::Node;
use super::{native, packages, pins};
use crate::context::Context;
use crate::settings::{
    Author, Breadth, Choice, Environment, IsolationChoice, IsolationLimit, PathRule, Settings,
    is_limited,
};

const LIMITS: &[&str] = &[
    "only_managed_allows",
    "only_managed_paths",
    "unlisted",
    "modes",
    "isolation",
];

pub(super) fn apply(file: &Document, context: &Context, user: &mut Settings) -> Result<()> {
    let managed = limit(file, context, user)?;
    add(managed, user);
    Ok(())
}

/// The same for what a named client adds to the main policy, which has the administrator's rules.
pub(super) fn limit_client(file: &Document, context: &Context, own: &mut Settings) -> Result<()> {
    // The main policy's package rules hold beside these, and the administrator's are among them.
    let packages = std::mem::take(&mut own.packages);
    let managed = limit(file, context, own)?;
    own.packages = packages;
    own.allow_local_binding |= managed.allow_local_binding;
    Ok(())
}

/// Takes from `user` whatever the administrator forbids, and returns the administrator's settings.
fn limit(file: &Document, context: &Context, user: &mut Settings) -> Result<Settings> {
    let mut managed = Settings::blank();
    for section in file.root.entries()? {
        if section.key == "include" {
            return Err(section.error("the managed policy cannot include other files"));
        }
        if section.key == "clients" {
            return Err(section.error(
                "the managed policy holds for every client; [clients] belongs in the policy of `serve`",
            ));
        }
        if section.key != "limits" {
            native::read_section(section, &file.path, context, &mut managed)?;
        }
    }
    forget_copies(&managed, user);
    pins::apply(&file.root, &managed, user);
    packages::add_managed(
        &file.root,
        &managed.packages,
        &mut user.packages,
        &mut user.warnings,
    );
    user.unlisted = user.unlisted.or(managed.unlisted);
    user.mode = user.mode.or(managed.mode);
    user.isolation = user.isolation.or(managed.isolation);
    if let Some(limits) = file.root.entry("limits") {
        apply_limits(limits, &managed, user)?;
    }
    if file.root.get("limits.unlisted").is_none() {
        let setting = file.root.get("network.unlisted");
        narrow_to(setting, &mut user.unlisted, &mut user.warnings)?;
    }
    if file.root.get("limits.modes").is_none() {
        let setting = file.root.get("filesystem.mode");
        narrow_to(setting, &mut user.mode, &mut user.warnings)?;
    }
    if file.root.get("limits.isolation").is_none() {
        let setting = file.root.get("sandbox.isolation");
        narrow_to(setting, &mut user.isolation, &mut user.warnings)?;
    }
    if managed.limits_requests() {
        forget_registries_posts(&managed, user);
        deny_what_would_lift_limits(&managed, user);
    }
    Ok(managed)
}

/// `outgate policy` prints the administrator's entries with the user's. When that is read back,
/// the copies must not count as the user's own attempts to widen.
fn forget_copies(managed: &Settings, user: &mut Settings) {
    let rules: HashSet<_> = managed.rules.iter().map(meaning).collect();
    user.rules.retain(|rule| !rules.contains(&meaning(rule)));
    let paths: HashSet<_> = managed.paths.iter().map(PathRule::meaning).collect();
    user.paths
        .retain(|rule| !paths.contains(&rule.meaning()) || may_deny_another_path(rule));
    user.registries
        .retain(|registry| managed.registry(registry.manager.name).is_none());
    if managed.allow_local_binding {
        user.allow_local_binding = false;
    }
    remove_all(&mut user.vpn_ranges, &managed.vpn_ranges);
    remove_all(&mut user.allow_lists, &managed.allow_lists);
    remove_all(&mut user.deny_lists, &managed.deny_lists);
    remove_all(&mut user.environment.keep, &managed.environment.keep);
    remove_all(&mut user.environment.exclude, &managed.environment.exclude);
    for credential in &mut user.credentials {
        for theirs in &managed.credentials {
            if theirs.variable == credential.variable {
                remove_all(&mut credential.hosts, &theirs.hosts);
            }
        }
    }
}

/// The same relative path starts elsewhere in a flag, and in a project's policy.
fn may_deny_another_path(rule: &PathRule) -> bool {
    let is_relative = !rule.path.starts_with(['/', '~']);
    rule.action.denies() && is_relative && rule.author != Author::File
}

/// What a rule does, wherever it was written and whatever reason it gives.
#[derive(PartialEq, Eq, Hash)]
struct Meaning<'r> {
    pattern: &'r Pattern,
    action: Action,
    private: bool,
    requests: &'r Requests,
    download_posts: &'r [PathGlob],
    packages: &'r [Ecosystem],
}

fn meaning(rule: &Rule) -> Meaning<'_> {
    Meaning {
        pattern: &rule.pattern,
        action: rule.action,
        private: rule.private,
        requests: &rule.requests,
        download_posts: &rule.download_posts,
        packages: &rule.packages,
    }
}

fn remove_all<T: PartialEq>(items: &mut Vec<T>, unwanted: &[T]) {
    items.retain(|item| !unwanted.contains(item));
}

/// A registry's rules are printed with its `download_posts`. Those are taken off the copies, and
/// the registry adds them again for its own hosts.
fn forget_registries_posts(managed: &Settings, user: &mut Settings) {
    let mut known = HashSet::new();
    for registry in managed.registries.iter().chain(&user.registries) {
        known.extend(registry.manager.download_posts.iter().copied());
    }
    for rule in &mut user.rules {
        let is_known = |glob: &PathGlob| known.contains(glob.to_string().as_str());
        if rule.download_posts.iter().all(is_known) {
            rule.download_posts = Box::default();
        }
    }
}

/// Where `[limits]` offers no choice, the administrator's `setting` is the widest that applies.
fn narrow_to<T: Breadth>(
    setting: Option<&Node>,
    chosen: &mut Option<T>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let Some(setting) = setting else {
        return Ok(());
    };
    let widest: T = setting.choice()?;
    if let Some(wanted) = *chosen
        && wanted.is_wider_than(widest)
    {
        warnings.push(format!(
            "{} sets `{}` to {}, so {} is ignored",
            setting.origin,
            setting.key,
            widest.word(),
            wanted.word()
        ));
        *chosen = Some(widest);
    }
    Ok(())
}

fn apply_limits(limits: &Node, managed: &Settings, user: &mut Settings) -> Result<()> {
    for limit in limits.entries()? {
        match limit.key.as_str() {
            "only_managed_allows" if limit.flag()? => {
                drop_allows(limit, user)?;
                user.locks.hosts = Some(limit.origin.to_string());
                // Reporting or asking would let unlisted hosts through all the same.
                if limits.entry("unlisted").is_none() {
                    let only = managed.unlisted.unwrap_or_default();
                    restrict(limit, "--unlisted", &mut user.unlisted, &[only])?;
                }
            }
            "only_managed_paths" if limit.flag()? => {
                reject_opened_paths(limit, managed, user)?;
                user.locks.paths = Some(limit.origin.to_string());
            }
            "only_managed_allows" | "only_managed_paths" => {}
            "unlisted" => restrict(limit, "--unlisted", &mut user.unlisted, &choices(limit)?)?,
            "modes" => restrict(limit, "--mode", &mut user.mode, &choices(limit)?)?,
            "isolation" => restrict_isolation(limit, user)?,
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

/// Without a level that the user named, the session chooses among those that are allowed.
fn restrict_isolation(limit: &Node, user: &mut Settings) -> Result<()> {
    let limit = IsolationLimit {
        allowed: choices(limit)?,
        origin: limit.origin.to_string(),
    };
    if let Some(IsolationChoice::Only(level)) = user.isolation
        && !limit.allowed.contains(&level)
    {
        bail!("--isolation {level} is forbidden: {}", limit.describe());
    }
    user.isolation_limit = Some(limit);
    Ok(())
}

fn reject_opened_paths(limit: &Node, managed: &Settings, user: &Settings) -> Result<()> {
    // An agent's folder is copied in, and its login is written back.
    if let Some(agent) = user
        .agents
        .iter()
        .find(|agent| !managed.agents.contains(agent))
    {
        bail!(
            "{:?} cannot be opened for {}: {} allows only its own paths and [agents]",
            agent.folder,
            agent.name,
            limit.origin
        );
    }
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
    for list in user.allow_lists.drain(..) {
        dropped.push(format!("the allow list {}", list.display()));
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
    user.allow_lists.extend(managed.allow_lists);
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
