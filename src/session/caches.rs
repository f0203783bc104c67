//! What becomes of the cache layers when a command has ended.

use std::time::Duration;

use outgate_sandbox::{CacheLimits, Caches, Sandbox};

use super::Report;
use crate::context::Context;
use crate::settings::Settings;

const DEFAULT_MAX_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const DEFAULT_MAX_SIZE: u64 = 10 << 30;

pub(super) struct CacheUpkeep {
    caches: Option<Caches>,
    limits: CacheLimits,
}

impl CacheUpkeep {
    pub(super) fn new(settings: &Settings, context: &Context) -> Self {
        Self {
            caches: context.caches_folder().map(Caches::at),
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
            match caches.keep_within(self.limits, &used) {
                Ok(evictions) => report.evicted = evictions,
                Err(error) => tracing::warn!("cannot remove old cache layers: {error}"),
            }
        }
        report.installed_in_caches = used.programs;
    }
}
