//! Keeps pnpm on the store that it uses outside the sandbox.
//!
//! No hard link can lead from a cache's layer into the project. pnpm 12 would therefore start a store
//! in `node_modules`, and then refuse to work outside on what it installed inside, and the reverse.

use outgate_sandbox::Rules;

use super::reach::project_may_set;
use crate::context::Context;
use crate::registry::{MovedCache, USUAL_PNPM_STORE};
use crate::settings::Settings;

const VARIABLE: &str = "pnpm_config_store_dir";

/// The variable overrides every file, so it is set only if none of them names a store.
pub(super) fn name_the_usual_one(
    moved_caches: &[MovedCache],
    settings: &Settings,
    context: &Context,
    rules: &mut Rules,
) {
    let has_lockfile = context
        .project()
        .is_ok_and(|project| project.join("pnpm-lock.yaml").exists());
    let uses_pnpm = has_lockfile || settings.registry("pnpm").is_some();
    if !uses_pnpm || settings.has_no_namespaces() {
        return;
    }
    let mut names = rules.variables.keys();
    let is_named = names.any(|name| name.eq_ignore_ascii_case(VARIABLE))
        || moved_caches.iter().any(|moved| moved.variable == VARIABLE)
        || project_may_set("pnpm-workspace.yaml", "storeDir", context)
        || project_may_set(".npmrc", "store-dir", context);
    if !is_named && let Some(store) = context.first_path(USUAL_PNPM_STORE) {
        rules.variables.insert(VARIABLE.into(), store.into());
    }
}
