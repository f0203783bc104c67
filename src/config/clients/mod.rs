//! Gives each named client its policy, once the main one is known.

mod compile;
mod doubts;
mod file;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use outgate_matcher::{Requests, Rule};
use outgate_proxy::Marks;

pub(crate) use self::compile::Policies;
use super::document::Document;
use super::managed;
use crate::context::Context;
use crate::settings::{ClientEntry, Registry, Settings};

/// Reads the clients' own files, and puts them under the `managed` policy.
pub(super) fn complete(
    main: &mut Settings,
    managed: Option<&Document>,
    context: &Context,
    read: &mut dyn FnMut(&Path) -> Result<Document>,
) -> Result<()> {
    let mut clients = std::mem::take(&mut main.clients);
    keep_each_name_once(&mut clients.entries)?;
    reject_overlap(&clients.entries)?;
    for entry in &clients.entries {
        main.warnings.extend(doubts::about(entry));
    }

    let mut positions: HashMap<PathBuf, usize> = HashMap::new();
    let mut entries = std::mem::take(&mut clients.entries);
    for entry in &mut entries {
        let Some(path) = &entry.policy_file else {
            continue;
        };
        if !positions.contains_key(path) {
            let own = file::read(path, main, context, read)
                .with_context(|| format!("{}: the policy of {:?}", entry.origin, entry.name))?;
            positions.insert(path.clone(), clients.add(own, None));
        }
        entry.addition = Some(positions[path]);
    }
    clients.entries = entries;

    for addition in &mut clients.additions {
        put_under(main, managed, context, &mut addition.settings)?;
    }
    main.clients = clients;
    reject_brokered_passwords(main)
}

/// A file may be read twice, as a profile that is both included and named.
fn keep_each_name_once(entries: &mut Vec<ClientEntry>) -> Result<()> {
    let mut origins = HashMap::new();
    for entry in std::mem::take(entries) {
        match origins.insert(entry.name.clone(), entry.origin.clone()) {
            None => entries.push(entry),
            Some(first) if first == entry.origin && entry.addition.is_none() => {}
            Some(first) => bail!(
                "{}: the client {:?} is defined already, at {first}",
                entry.origin,
                entry.name
            ),
        }
    }
    Ok(())
}

/// A login names its client, so an entry with a password overlaps with none.
fn reject_overlap(entries: &[ClientEntry]) -> Result<()> {
    let entries: Vec<_> = entries
        .iter()
        .filter(|entry| entry.password_variable.is_none())
        .collect();
    let marks: Vec<_> = entries.iter().map(|entry| &entry.marks).collect();
    if let Some((first, second)) = Marks::find_overlap(&marks) {
        let [first, second] = [entries[first], entries[second]];
        bail!(
            "{}: one connection could be both {:?} and {:?} ({}); \
             give them different addresses, listeners or certificates",
            second.origin,
            second.name,
            first.name,
            first.origin
        );
    }
    Ok(())
}

fn put_under(
    main: &Settings,
    managed: Option<&Document>,
    context: &Context,
    own: &mut Settings,
) -> Result<()> {
    own.unlisted = own.unlisted.or(main.unlisted);
    own.download_only |= main.download_only;
    if let Some(file) = managed {
        managed::limit_client(file, context, own)?;
    }
    own.vpn_ranges.extend(&main.vpn_ranges);

    let lifts =
        |rule: &&Rule| rule.requests == Requests::Uninspected || !rule.download_posts.is_empty();
    if main.download_only
        && let Some(rule) = own.rules.iter().find(lifts)
    {
        bail!(
            "{}: `{}` would lift the main policy's download-only, which a client's cannot",
            rule.origin,
            rule.pattern
        );
    }
    Ok(())
}

/// The proxy would send such a password to the credential's hosts.
fn reject_brokered_passwords(main: &Settings) -> Result<()> {
    let mut brokered = HashSet::new();
    for settings in main.with_additions() {
        brokered.extend(settings.credentials.iter().map(|rule| &rule.variable));
    }
    for entry in &main.clients.entries {
        if let Some(variable) = &entry.password_variable
            && brokered.contains(variable)
        {
            bail!(
                "{}: {variable} is a client's password, so it cannot also be a credential",
                entry.origin
            );
        }
    }
    Ok(())
}

/// Allows the hosts of the clients' registries. `add_hosts` does that for any settings. It is called
/// once for each package manager, with the main policy's denials and parent proxy.
pub(crate) fn add_registry_hosts(
    main: &mut Settings,
    add_hosts: impl Fn(&mut Settings) -> Result<()>,
) -> Result<()> {
    let mut clients = std::mem::take(&mut main.clients);
    let mut known: HashMap<&str, (Registry, Vec<Rule>)> = HashMap::new();
    for addition in &mut clients.additions {
        let own = &mut addition.settings;
        for registry in &mut own.registries {
            let name = registry.manager.name;
            if !known.contains_key(name) {
                let mut trial = main.clone();
                trial.registries = vec![registry.clone()];
                add_hosts(&mut trial)?;
                let rules = trial.rules.split_off(main.rules.len());
                known.insert(name, (trial.registries.remove(0), rules));
            }
            let (with_hosts, rules) = &known[name];
            registry.clone_from(with_hosts);
            own.rules.extend_from_slice(rules);
        }
    }
    main.clients = clients;
    Ok(())
}
