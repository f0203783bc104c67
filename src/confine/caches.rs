//! The folders that look warm and writable, while their writes go to the project's layer.

use std::path::PathBuf;

use crate::context::Context;
use crate::registry;
use crate::settings::Settings;

pub(super) fn folders(settings: &Settings, context: &Context) -> Vec<PathBuf> {
    let mut places = vec!["$XDG_CACHE_HOME"];
    for manager in registry::all() {
        places.extend(manager.caches);
    }
    for registry in &settings.registries {
        places.extend(registry.manager.system_caches);
    }
    let mut caches: Vec<_> = places
        .iter()
        .filter_map(|place| context.first_path(place))
        .collect();
    // pyenv rewrites its shims after each `pip install`, and fails the install if it cannot.
    if let Some(shims) = context.first_path("$PYENV_ROOT/shims|~/.pyenv/shims")
        && shims.is_dir()
    {
        caches.push(shims);
    }
    caches
}
