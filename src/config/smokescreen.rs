//! Reads the access control list of Stripe's Smokescreen. Each service becomes a named client.

use std::collections::HashMap;

use anyhow::Result;
use outgate_matcher::{Action, Class, Host, Hosts, Pattern, Ports, Rule, Unlisted};
use outgate_proxy::CertificateName;

use super::client_entry;
use super::document::Document;
use super::node::{Node, Value, likely_meant};
use crate::settings::{ClientEntry, Settings};

const FILE_KEYS: &[&str] = &[
    "version",
    "services",
    "default",
    "global_allow_list",
    "global_deny_list",
];
const SERVICE_KEYS: &[&str] = &["name", "project", "action", "allowed_domains"];
const ACTIONS: &[(&str, Enforcement)] = &[
    ("open", Enforcement::Open),
    ("report", Enforcement::Report),
    ("enforce", Enforcement::Enforce),
];

#[derive(Clone, Copy)]
enum Enforcement {
    Open,
    Report,
    Enforce,
}

/// For each domain, a rule of the global deny list that lies under it.
type DeniedUnder<'a> = HashMap<&'a str, &'a Rule>;

pub(super) fn read(file: &Document, main: &mut Settings) -> Result<()> {
    let root = &file.root;
    check_other_keys(root, FILE_KEYS, &mut main.warnings)?;
    required(root, "version")?.one_of(&[("v1", ())])?;

    let mut denies = Vec::new();
    for item in list(root, "global_deny_list")? {
        denies.push(item.rule(Action::Deny, domain(item)?)?);
    }
    let denied_under = denied_under(&denies);

    // Smokescreen gives the global allow list only to the roles that it has a rule for.
    let mut global = like(main);
    add_allows(list(root, "global_allow_list")?, &mut global)?;
    let global = Some(main.clients.add(global, None));

    for service in required(root, "services")?.items()? {
        let name = required(service, "name")?.text()?.trim();
        let own = read_service(service, &denied_under, main)?;
        let mut entry = ClientEntry::new(name, service.origin.clone());
        entry.marks.certificate = Some(CertificateName::Common(name.to_owned()));
        entry.addition = Some(main.clients.add(own, global));
        client_entry::add(service, entry, &mut main.clients)?;
    }
    if let Some(default) = present(root, "default") {
        let own = read_service(default, &denied_under, main)?;
        main.clients.for_unnamed = Some(main.clients.add(own, global));
    }
    main.rules.extend(denies);
    Ok(())
}

/// Settings with no rules, and the one switch that a client takes from `main` while it is read.
fn like(main: &Settings) -> Settings {
    Settings {
        allow_local_binding: main.allow_local_binding,
        ..Settings::blank()
    }
}

fn read_service(service: &Node, denied: &DeniedUnder<'_>, main: &Settings) -> Result<Settings> {
    let mut own = like(main);
    check_other_keys(service, SERVICE_KEYS, &mut own.warnings)?;
    add_allows(list(service, "allowed_domains")?, &mut own)?;
    // An allow rule that is denied as a whole gets the usual warning for a dead rule.
    for allow in &own.rules {
        if let Hosts::Below(name) = &allow.pattern.hosts
            && let Some(deny) = denied.get(name.as_str())
        {
            own.warnings.push(format!(
                "{}: in Smokescreen `{}` beats the deny rule `{}` ({}); here the deny rule wins",
                allow.origin, allow.pattern, deny.pattern, deny.origin
            ));
        }
    }
    let action = required(service, "action")?;
    match action.one_of(ACTIONS)? {
        Enforcement::Open => own.rules.push(action.rule(Action::Allow, "*")?),
        Enforcement::Report => own.unlisted = Some(Unlisted::Report),
        Enforcement::Enforce => own.unlisted = Some(Unlisted::Deny),
    }
    Ok(own)
}

fn add_allows(items: &[Node], settings: &mut Settings) -> Result<()> {
    for item in items {
        let text = domain(item)?;
        match item.rule(Action::Allow, text) {
            Ok(rule) if means_the_same(&rule.pattern) => settings.rules.push(rule),
            _ => settings.warnings.push(format!(
                "{}: {text:?} is ignored, because it is not a public host or `*.` and a domain",
                item.origin
            )),
        }
    }
    Ok(())
}

/// Smokescreen knows no ports, ranges or other globs, and its list opens no internal address.
fn means_the_same(pattern: &Pattern) -> bool {
    let is_public = match pattern.hosts.single() {
        Some(Host::Name(name)) => !name.is_localhost(),
        Some(Host::Address(address)) => Class::of(address) == Class::Public,
        None => matches!(pattern.hosts, Hosts::Below(_)),
    };
    is_public && pattern.ports == Ports::ALL
}

/// Smokescreen refuses a file with a star anywhere else.
fn domain(item: &Node) -> Result<&str> {
    let text = item.text()?.trim();
    if text.strip_prefix("*.").unwrap_or(text).contains('*') {
        return Err(item.error(format_args!(
            "bad domain {text:?}: it can only start with `*.`"
        )));
    }
    Ok(text)
}

fn denied_under(denies: &[Rule]) -> DeniedUnder<'_> {
    let mut denied = HashMap::new();
    for deny in denies {
        let (Hosts::Exact(name) | Hosts::Below(name)) = &deny.pattern.hosts else {
            continue;
        };
        let mut rest = name.as_str();
        while let Some((_, parent)) = rest.split_once('.') {
            denied.entry(parent).or_insert(deny);
            rest = parent;
        }
    }
    denied
}

/// Smokescreen ignores keys that it does not know. Those that it knows beside ours only open more,
/// such as `allowed_external_proxies`, or add headers. But a misspelt key could lose a denial.
fn check_other_keys(table: &Node, known: &[&str], warnings: &mut Vec<String>) -> Result<()> {
    for entry in table.entries()? {
        if known.contains(&entry.key.as_str()) {
            continue;
        }
        if is_misspelt(entry, table, known) {
            return Err(entry.unknown(known));
        }
        warnings.push(format!("{}: {:?} is ignored", entry.origin, entry.key));
    }
    Ok(())
}

/// A `note` beside a `name` is a key of its own. A list may be meant to add to the right one.
fn is_misspelt(entry: &Node, table: &Node, known: &[&str]) -> bool {
    let Some(meant) = likely_meant(&entry.key, known) else {
        return false;
    };
    present(table, meant).is_none() || matches!(entry.value, Value::List(_))
}

/// A key with nothing after it counts as absent.
fn present<'a>(table: &'a Node, key: &str) -> Option<&'a Node> {
    let entry = table.entry(key)?;
    (!matches!(entry.value, Value::Other)).then_some(entry)
}

fn required<'a>(table: &'a Node, key: &str) -> Result<&'a Node> {
    present(table, key).ok_or_else(|| table.error(format_args!("`{key}` is missing")))
}

fn list<'a>(table: &'a Node, key: &str) -> Result<&'a [Node]> {
    present(table, key).map_or(Ok(&[]), Node::items)
}
