//! What package rules change in a sandbox.
//!
//! A manager takes what it has cached without asking the registry. So under package rules its
//! caches must hold only what passed those same rules.

use std::path::PathBuf;

use outgate_matcher::Ecosystem;
use outgate_sandbox::{Effect, LayerStore, Rules, View, resolve};

use super::Confinement;
use crate::context::Context;
use crate::registry::{self, Manager, MovedCache};
use crate::settings::Settings;

/// `fingerprint` is that of the package rules.
pub(crate) fn add(
    fingerprint: &str,
    settings: &Settings,
    context: &Context,
    confinement: &mut Confinement,
) {
    let rules = &mut confinement.rules;
    if let LayerStore::Kept(store) = &mut rules.layer_store {
        *store = Context::store_for_package_rules(store, fingerprint);
    }
    for cache in users_caches(&confinement.moved_caches, settings, context) {
        // Without mounts, every layer starts empty.
        let effect = if settings.has_no_namespaces() {
            Effect::Cache
        } else {
            Effect::ColdCache
        };
        rules.paths.add(cache, effect);
    }
    // As root, Yarn 1 otherwise uses a cache outside the home, which no variable leads away from.
    if settings.has_no_namespaces()
        && let Some(cache) = context.first_path("$XDG_CACHE_HOME")
    {
        let variable = rules.variables.entry("XDG_CACHE_HOME".into());
        variable.or_insert_with(|| cache.into());
    }
    if !settings.packages.locks.is_empty() {
        switch_off_extras(settings, rules);
    }
}

/// Without mounts of its own, a sandbox cannot cover a folder that the command may write.
pub(crate) fn warn_of_open_caches(
    view: &View,
    moved_caches: &[MovedCache],
    settings: &Settings,
    context: &Context,
) {
    if !settings.judges_packages() {
        return;
    }
    let cannot_mount = context.is_nested() && context.kernel().landlock_abi() > 0;
    for cache in users_caches(moved_caches, settings, context) {
        if cannot_mount || view.is_writable(&resolve(&cache).path) {
            tracing::warn!(
                "this sandbox cannot set {} aside, so the package rules do not cover what is \
                 cached there",
                cache.display()
            );
        }
    }
}

/// The folders in which the user's managers have kept packages of the kinds that are judged.
fn users_caches(
    moved_caches: &[MovedCache],
    settings: &Settings,
    context: &Context,
) -> Vec<PathBuf> {
    let mut caches = Vec::new();
    for manager in judged_managers(settings) {
        for place in manager.package_caches {
            caches.extend(context.all_paths(place));
            caches.extend(moved_caches.iter().flat_map(|moved| moved.paths_for(place)));
        }
    }
    caches.sort();
    caches.dedup_by(|later, earlier| later.starts_with(earlier));
    // A folder that cannot be looked at may be there all the same.
    caches.retain(|cache| !matches!(cache.try_exists(), Ok(false)));
    caches
}

/// A lockfile admits none of these requests, and each would be reported as blocked.
fn switch_off_extras(settings: &Settings, rules: &mut Rules) {
    for manager in judged_managers(settings) {
        for &(name, value) in manager.no_extras {
            let mut names = rules.variables.keys();
            if !names.any(|set| set.eq_ignore_ascii_case(name)) {
                rules.variables.insert(name.into(), value.into());
            }
        }
    }
}

/// Any manager can use a host that serves its kind of package, whichever `--registry` named.
fn judged_managers(settings: &Settings) -> Vec<&'static Manager> {
    let is_judged = |kind: Ecosystem| settings.rules.iter().any(|r| r.packages.contains(&kind));
    let managers = registry::all().filter(|manager| manager.ecosystem.is_some_and(is_judged));
    managers.collect()
}
