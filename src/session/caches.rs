//! What becomes of the cache layers when a command has ended.

use std::cmp::Reverse;
use std::io;
use std::time::Duration;

use outgate_sandbox::{CacheLimits, Caches, Sandbox};

use super::Report;
use crate::context::Context;
use crate::settings::Settings;

const DEFAULT_MAX_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const DEFAULT_MAX_SIZE: u64 = 10 << 30;
/// Each change of a lockfile or of the advisories starts a new store, and the old one is seldom used again.
const MAX_PACKAGE_STORES: usize = 4;

pub(super) struct CacheUpkeep {
    caches: Option<Caches>,
    limits: CacheLimits,
    /// This is set if the run has package rules.
    with_package_rules: Option<Context>,
}

impl CacheUpkeep {
    pub(super) fn new(settings: &Settings, context: &Context) -> Self {
        Self {
            caches: context.caches_folder().map(Caches::at),
            with_package_rules: settings.judges_packages().then(|| context.clone()),
            limits: CacheLimits {
                max_age: settings.caches.max_age.unwrap_or(DEFAULT_MAX_AGE),
                max_size: settings.caches.max_size.unwrap_or(DEFAULT_MAX_SIZE),
            },
        }
    }

    /// Waits until the sandbox has kept its writes, and then keeps all projects' layers in bounds.
    pub(super) fn finish(&self, sandbox: &mut Sandbox, report: &mut Report) {
        let Some(used) = sandbox.finish() else {
            return;
        };
        if let Some(caches) = &self.caches {
            if let Some(context) = &self.with_package_rules
                && let Err(error) = remove_old_package_stores(caches, context)
            {
                tracing::warn!("cannot remove the cache layers of earlier package rules: {error}");
            }
            match caches.keep_within(self.limits, &used) {
                Ok(evictions) => report.evicted = evictions,
                Err(error) => tracing::warn!("cannot remove old cache layers: {error}"),
            }
        }
        report.installed_in_caches = used.programs;
    }
}

/// This only moves them away. Their files are deleted with the next upkeep.
fn remove_old_package_stores(caches: &Caches, context: &Context) -> io::Result<()> {
    let project = context.project().map_err(io::Error::other)?;
    let stores = context.package_stores_of(project)?;
    if stores.len() <= MAX_PACKAGE_STORES {
        return Ok(());
    }
    let mut found = Vec::new();
    for store in &stores {
        found.extend(caches.describe(store)?);
    }
    found.sort_by_key(|one| Reverse(one.last_use));
    for old in found.iter().skip(MAX_PACKAGE_STORES) {
        caches.clean(&old.store)?;
    }
    Ok(())
}
