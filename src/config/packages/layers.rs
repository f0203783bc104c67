//! How the package rules of the project and of the administrator join the user's.

use std::path::Path;

use crate::config::node::Node;
use crate::settings::Packages;

/// Takes back what a project's policy may not do. `before` and `after` are the settings around it,
/// and `own` is what it says by itself.
pub(in crate::config) fn restrict_project(
    root: &Path,
    own: &Packages,
    before: &Packages,
    after: &mut Packages,
) {
    if own.min_age.is_some() {
        after.min_age = after.min_age.max(before.min_age);
    }
    for lock in &mut after.locks[before.locks.len()..] {
        if own.locks.contains(lock) {
            lock.within = Some(root.to_owned());
        }
    }
}

/// `managed` is what was read from `policy`. Nothing that the user says loosens it.
pub(in crate::config) fn add_managed(
    policy: &Node,
    managed: &Packages,
    user: &mut Packages,
    warnings: &mut Vec<String>,
) {
    // `outgate policy` prints the administrator's entries with the user's.
    user.exempt.retain(|own| !managed.exempt.contains(own));
    user.deny.retain(|own| !managed.deny.contains(own));
    user.indexes.retain(|own| !managed.indexes.contains(own));
    user.advisories
        .retain(|own| !managed.advisories.contains(own));

    user.managed_age = managed.own_age();
    if let Some(limit) = &user.managed_age
        && let Some(setting) = policy.get("packages.min_age")
    {
        let origin = &setting.origin;
        if user.min_age.is_some_and(|own| own < limit.min_age) {
            warnings.push(format!(
                "{origin} sets `min_age`, so your shorter one is ignored"
            ));
        }
        if !user.exempt.is_empty() && user.min_age <= Some(limit.min_age) {
            warnings.push(format!(
                "{origin} sets `min_age`, so your `exempt` is ignored"
            ));
        }
    }
    user.is_managed = managed.has_rules();
    if user.is_managed
        && !user.indexes.is_empty()
        && let Some(section) = policy.entry("packages")
    {
        user.indexes.clear();
        warnings.push(format!(
            "{} has package rules, so your [packages.indexes] are ignored",
            section.origin
        ));
    }

    user.exempt.extend_from_slice(&managed.exempt);
    user.deny.extend_from_slice(&managed.deny);
    user.advisories.extend_from_slice(&managed.advisories);
    user.indexes.extend_from_slice(&managed.indexes);
    for lock in &managed.locks {
        user.add_lock(lock.files.clone());
    }
}
