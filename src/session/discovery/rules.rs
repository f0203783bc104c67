//! Turns what discovery saw into rules.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use outgate_matcher::{Action, Options, Origin, Policy, Reason, Requests, Rule, Target, Verdict};
use outgate_proxy::{Proxy, Refusal};

use crate::context::Context;
use crate::registry::urls;
use crate::settings::Settings;
use crate::{config, engine};

pub(super) fn allow(target: &Target) -> Rule {
    Rule::new(
        Action::Allow,
        target.clone().into(),
        Origin::named("--registry"),
    )
}

/// Allows downloads from the storage that the URLs in `redirects` lead to, beyond the `known` hosts.
///
/// Anyone can have a bucket on such a host. So only the first folder of each URL is allowed.
pub(super) fn for_storage(redirects: &str, known: &BTreeSet<Target>) -> Result<Vec<Rule>> {
    let mut globs: BTreeMap<Target, BTreeSet<String>> = BTreeMap::new();
    for url in urls::find(redirects) {
        let Some(target) = url.target().filter(|target| !known.contains(target)) else {
            continue;
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let glob = match url.path().trim_start_matches('/').split_once('/') {
            Some((bucket, _)) if bucket.chars().all(is_plain) => format!("/{bucket}/**"),
            Some(_) => continue,
            // The bucket is in the host's name.
            None => "/*".to_owned(),
        };
        globs.entry(target).or_default().insert(glob);
    }
    let mut rules = Vec::new();
    for (target, globs) in globs {
        let paths = globs.iter().map(|glob| glob.parse());
        let mut rule = allow(&target);
        rule.requests = Requests::Limited {
            methods: Some(["GET".to_owned(), "HEAD".to_owned()].into()),
            paths: Some(paths.collect::<Result<_, _>>()?),
        };
        rules.push(rule);
    }
    Ok(rules)
}

/// Marks as private the rules whose hosts the address guard would otherwise refuse.
pub(super) fn mark_private(
    rules: &mut [Rule],
    settings: &Settings,
    context: &Context,
) -> Result<()> {
    let mut options = Options::default();
    options.vpn_ranges = config::vpn_ranges(settings, context);
    let policy = Policy::new(rules.iter().cloned(), options)?;
    let runtime = engine::runtime(context)?;
    let resolver = Proxy::builder(Policy::from_rules([])?).build();
    for rule in rules {
        let Some(host) = rule.pattern.hosts.single() else {
            continue;
        };
        let port = rule.pattern.ports.first;
        if let Verdict::Allow(permit) = policy.judge(&Target { host, port })
            && let Err(Refusal::Policy { reason, .. }) = runtime.block_on(resolver.screen(&permit))
        {
            rule.private = matches!(reason, Reason::Internal | Reason::VpnRange);
        }
    }
    Ok(())
}
