//! Writes settings as outgate's TOML, which reads back to the same verdicts.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::Path;

use bytesize::ByteSize;
use outgate_matcher::{Action, Pattern, Requests, Rule};
use toml_edit::{Array, DocumentMut, InlineTable, Table, Value, value};

use super::packages::INDEX_KINDS;
use super::{client_entry, escape, path_entry};
use crate::settings::{
    Choice, CredentialRule, Environment, Lock, Packages, PathAction, Retention, Settings,
};

pub(crate) fn to_toml(settings: &Settings) -> String {
    let mut document = DocumentMut::new();
    document.insert("network", network(settings).into());
    document.insert("packages", packages(&settings.packages).into());
    document.insert("filesystem", filesystem(settings).into());
    document.insert("environment", environment(&settings.environment).into());
    document.insert("credentials", credentials(&settings.credentials).into());
    document.insert("agents", agents(settings).into());
    document.insert("sandbox", sandbox(settings).into());
    document.insert("output", output(settings).into());
    document.insert("caches", retention(None, settings.caches).into());
    let snapshots = retention(settings.snapshot, settings.snapshots);
    document.insert("snapshots", snapshots.into());
    document.insert("clients", client_entry::print(&settings.clients).into());
    escape::text_in(&mut document);
    document.to_string()
}

fn packages(packages: &Packages) -> Table {
    let mut table = implicit_table();
    let mut min_age = packages.min_age;
    let mut exempt = &packages.exempt;
    // A file has room for one age. Where it is read back, the administrator's applies again.
    if let Some(managed) = &packages.managed_age
        && min_age <= Some(managed.min_age)
    {
        min_age = Some(managed.min_age);
        exempt = &managed.exempt;
    }
    let min_age = min_age.map(humantime::format_duration);
    put(&mut table, "min_age", min_age.map(|age| age.to_string()));
    put_list(&mut table, "exempt", exempt);
    put_list(&mut table, "deny", &packages.deny);
    let advisories = packages.advisories.iter().map(|path| path.display());
    put_list(&mut table, "advisories", advisories);
    let files = |lock: &Lock| array(lock.files.iter().map(|path| path.display()));
    let locked = match packages.locks.as_slice() {
        [] => None,
        [only] => Some(files(only)),
        several => Some(several.iter().map(files).collect()),
    };
    put(&mut table, "locked", locked);
    let mut indexes = implicit_table();
    for &(key, kind) in INDEX_KINDS {
        let own = packages.indexes.iter().filter(|one| one.ecosystem == kind);
        put_list(&mut indexes, key, own.map(|index| index.url()));
    }
    table.insert("indexes", indexes.into());
    table
}

fn agents(settings: &Settings) -> Table {
    let mut table = implicit_table();
    for agent in &settings.agents {
        table.insert(&agent.name, super::agents::print(agent).into());
    }
    table
}

fn sandbox(settings: &Settings) -> Table {
    let mut table = implicit_table();
    put_choice(&mut table, "isolation", settings.isolation);
    put_path(&mut table, "project", settings.project.as_deref());
    table
}

fn output(settings: &Settings) -> Table {
    let output = &settings.output;
    let mut table = implicit_table();
    put_path(&mut table, "log", settings.log.as_deref());
    put_path(&mut table, "report", output.report.as_deref());
    put(&mut table, "quiet", output.quiet);
    put(&mut table, "explain", output.explain);
    put(&mut table, "fail_on_block", output.fail_on_block);
    table
}

fn retention(is_enabled: Option<bool>, retention: Retention) -> Table {
    let mut table = implicit_table();
    put(&mut table, "enabled", is_enabled);
    let age = retention.max_age.map(humantime::format_duration);
    put(&mut table, "max_age", age.map(|age| age.to_string()));
    put(&mut table, "max_size", retention.max_size.map(exact_size));
    table
}

/// The usual form is rounded, and then would not read back as the same size.
fn exact_size(bytes: u64) -> String {
    let usual = ByteSize::b(bytes).to_string();
    if usual.parse() == Ok(ByteSize::b(bytes)) {
        return usual;
    }
    format!("{bytes} B")
}

fn network(settings: &Settings) -> Table {
    let mut table = implicit_table();
    let registries = settings
        .registries
        .iter()
        .map(|registry| registry.manager.name);
    put_list(&mut table, "registries", registries);
    put_choice(&mut table, "unlisted", settings.unlisted);
    if settings.allow_local_binding {
        table.insert("allow_local_binding", value(true));
    }
    if settings.download_only {
        table.insert("download_only", value(true));
    }
    put_list(&mut table, "vpn_ranges", &settings.vpn_ranges);
    for (key, paths) in [
        ("allow_lists", &settings.allow_lists),
        ("deny_lists", &settings.deny_lists),
    ] {
        put_list(&mut table, key, paths.iter().map(|path| path.display()));
    }
    let program = settings.ask_command.as_deref();
    match program.filter(|program| program.components().count() == 1) {
        Some(name) => put(&mut table, "ask_command", name.to_str()),
        None => put_path(&mut table, "ask_command", program),
    }
    match &settings.upstream_proxy {
        Some(url) if url.contains('@') => {
            tracing::warn!("`upstream_proxy` is left out, because it holds a login");
        }
        url => put(&mut table, "upstream_proxy", url.as_deref()),
    }
    put_list(&mut table, "publish", &settings.publish);
    put(&mut table, "capture", settings.capture);
    table.insert("domains", domains(&settings.rules).into());
    table
}

/// A key can stand only once, so the rules for one pattern are merged.
fn domains(rules: &[Rule]) -> Table {
    let mut groups: HashMap<&Pattern, Vec<&Rule>> = HashMap::new();
    for rule in rules {
        groups.entry(&rule.pattern).or_default().push(rule);
    }
    let mut table = Table::new();
    for rule in rules {
        if let Some(group) = groups.remove(&rule.pattern) {
            table.insert(&rule.pattern.to_string(), value(merged(&group)));
        }
    }
    table
}

fn merged(group: &[&Rule]) -> Value {
    if let Some(denial) = group.iter().find(|rule| rule.action == Action::Deny) {
        return rule_value(denial);
    }
    let mut values: Vec<Value> = Vec::new();
    let mut printed = HashSet::new();
    for rule in group {
        let new = rule_value(rule);
        if printed.insert(new.to_string()) {
            values.push(new);
        }
    }
    // A plain allow adds nothing to one with options.
    if values.len() > 1 {
        values.retain(|value| !value.is_str());
    }
    if values.len() == 1 {
        return values.remove(0);
    }
    values.into_iter().collect()
}

fn rule_value(rule: &Rule) -> Value {
    let mut table = InlineTable::new();
    table.insert("action", rule.action.word().into());
    if rule.private {
        table.insert("private", true.into());
    }
    match &rule.requests {
        Requests::Unstated => {}
        Requests::Uninspected => {
            table.insert("inspect", false.into());
        }
        Requests::Limited {
            methods: None,
            paths: None,
        } => {
            table.insert("inspect", true.into());
        }
        Requests::Limited { methods, paths } => {
            if let Some(methods) = methods {
                table.insert("methods", array(methods).into());
            }
            if let Some(paths) = paths {
                table.insert("paths", array(paths).into());
            }
        }
    }
    if !rule.download_posts.is_empty() {
        table.insert("download_posts", array(&rule.download_posts).into());
    }
    match &*rule.packages {
        [] => {}
        [kind] => {
            table.insert("packages", kind.as_str().into());
        }
        kinds => {
            table.insert("packages", array(kinds).into());
        }
    }
    if let Some(reason) = rule.reason.as_deref() {
        table.insert("reason", reason.into());
    }
    let has_options = table.len() > 1;
    if has_options {
        table.into()
    } else {
        rule.action.word().into()
    }
}

fn filesystem(settings: &Settings) -> Table {
    let mut table = implicit_table();
    put_choice(&mut table, "mode", settings.mode);
    for &(key, action) in PathAction::WORDS {
        let rules = settings.paths.iter().filter(|rule| rule.action == action);
        let entries = path_entry::print(rules, settings.project.as_deref());
        if !entries.is_empty() {
            table.insert(key, value(entries));
        }
    }
    table
}

fn environment(environment: &Environment) -> Table {
    let mut table = implicit_table();
    put_choice(&mut table, "inherit", environment.inherit);
    put_list(&mut table, "keep", &environment.keep);
    put_list(&mut table, "exclude", &environment.exclude);
    put_list(&mut table, "include_only", &environment.include_only);
    let mut set = implicit_table();
    for (name, text) in &environment.set {
        set.insert(name, value(text));
    }
    table.insert("set", set.into());
    table
}

fn credentials(rules: &[CredentialRule]) -> Table {
    let mut table = implicit_table();
    for rule in rules {
        let hosts = array(&rule.hosts);
        if rule.placeholder.is_none() && rule.headers.is_empty() && !rule.is_optional {
            table.insert(&rule.variable, value(hosts));
            continue;
        }
        let mut options = InlineTable::new();
        options.insert("hosts", hosts.into());
        if let Some(placeholder) = &rule.placeholder {
            options.insert("placeholder", placeholder.into());
        }
        if !rule.headers.is_empty() {
            options.insert("headers", array(&rule.headers).into());
        }
        if rule.is_optional {
            options.insert("optional", true.into());
        }
        table.insert(&rule.variable, value(options));
    }
    table
}

/// A table that prints no header while it has no values of its own.
pub(super) fn implicit_table() -> Table {
    let mut table = Table::new();
    table.set_implicit(true);
    table
}

fn put(table: &mut Table, key: &str, setting: Option<impl Into<Value>>) {
    if let Some(setting) = setting {
        table.insert(key, value(setting));
    }
}

fn put_choice(table: &mut Table, key: &str, choice: Option<impl Choice>) {
    put(table, key, choice.map(Choice::word));
}

/// A relative path would start at another folder when it is read back.
fn put_path(table: &mut Table, key: &str, path: Option<&Path>) {
    if let Some(path) = path {
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        table.insert(key, value(absolute.display().to_string()));
    }
}

/// An empty list is left out.
fn put_list(table: &mut Table, key: &str, items: impl IntoIterator<Item = impl Display>) {
    let items = array(items);
    if !items.is_empty() {
        table.insert(key, value(items));
    }
}

fn array(items: impl IntoIterator<Item = impl Display>) -> Array {
    items.into_iter().map(|item| item.to_string()).collect()
}
