//! Applies the package rules to the requests that pass through the proxy.
//!
//! `outgate-packages` knows the registries' formats and the rules' verdicts. This joins those to the
//! proxy's hook, and does the waiting, the fetching and the remembering.

// The two hooks.
mod judge;
mod labels;

// Each kind of request.
mod documents;
mod files;
mod indexes;
mod lookup;

// What they share.
mod advisories;
mod held_back;
mod hosts;
mod lock;
mod memory;
mod refusals;
mod room;
mod spool;
mod state;
mod turns;

use std::sync::Arc;

use outgate_matcher::{Options, PolicyError, Rule};
use outgate_packages::{Index, Rules};
use outgate_proxy::Hook;

pub(crate) use self::advisories::Advisories;
use self::hosts::MarkedHosts;
use self::judge::Judge;
use self::labels::Labels;
use self::state::State;

/// All that a policy says about packages.
pub(crate) struct PackagePolicy {
    pub(crate) rules: Rules,
    pub(crate) advisories: Option<Advisories>,
    pub(crate) indexes: Vec<Index>,
}

/// Applies `packages` to the hosts of those `rules` that are marked as registries.
///
/// If it refuses nothing, no host is inspected for its sake. The records of requests that are
/// inspected anyway then still name their packages.
pub(crate) fn attach(
    options: &mut Options,
    rules: &[Rule],
    packages: PackagePolicy,
) -> Result<(), PolicyError> {
    let Some(hosts) = MarkedHosts::among(rules)? else {
        return Ok(());
    };
    let PackagePolicy {
        rules,
        advisories,
        indexes,
    } = packages;
    if rules.is_empty() && advisories.is_none() {
        options.attachment = Some(Labels { hosts, indexes }.into_attachment());
        return Ok(());
    }
    options.further_limits.push(hosts.limits());
    let state = State::new(hosts, rules, advisories, indexes);
    options.attachment = Some(Judge(Arc::new(state)).into_attachment());
    Ok(())
}
