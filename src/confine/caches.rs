//! The folders that look warm and writable, while their writes go to the project's layer.

use std::path::PathBuf;

use outgate_sandbox::{Effect, PathRules, Rules};
use rustix::fs::{FsWord, statfs};

use crate::context::Context;
use crate::registry::{self, MovedCache};
use crate::settings::Settings;

const PYENV_SHIMS: &str = "$PYENV_ROOT/shims|~/.pyenv/shims";

pub(super) fn folders(settings: &Settings, context: &Context) -> Vec<PathBuf> {
    let mut places = vec!["$XDG_CACHE_HOME"];
    for manager in registry::all() {
        places.extend(manager.caches);
    }
    for registry in &settings.registries {
        places.extend(registry.manager.caches_when_named);
    }
    let mut caches: Vec<_> = places
        .iter()
        .filter_map(|place| context.first_path(place))
        .collect();
    for registry in &settings.registries {
        for place in registry.manager.installations {
            if let Some(folder) = context.first_path(place)
                && !(folder.exists() && layers_start_empty(settings, context))
            {
                caches.push(folder);
            }
        }
    }
    // pyenv rewrites its shims after each `pip install`, and fails the install if it cannot.
    if let Some(shims) = context.first_path(PYENV_SHIMS)
        && shims.is_dir()
        && !settings.has_no_namespaces()
    {
        caches.push(shims);
    }
    caches
}

/// Gives a layer to each cache that the user's settings have moved.
pub(super) fn add_moved(moved_caches: &[MovedCache], settings: &Settings, rules: &mut Rules) {
    for moved in moved_caches {
        rules.paths.add(&moved.folder, Effect::Cache);
        // Without mounts, only a variable can lead a manager to the layer.
        if settings.has_no_namespaces() {
            let variable = rules.variables.entry(moved.variable.into());
            variable.or_insert_with(|| moved.folder.clone().into());
        }
    }
}

/// Where in the caches a command may install programs, in the form of `Rules::program_places`.
pub(super) fn program_places(paths: &PathRules, context: &Context) -> Vec<PathBuf> {
    // Any installer can be told to use a prefix in the XDG cache, or a folder on `PATH`.
    let mut places = context.all_paths("$XDG_CACHE_HOME/*/bin/*");
    places.extend(context.all_paths("$PATH/*"));
    for manager in registry::all() {
        let known = manager.programs.iter();
        places.extend(known.filter_map(|place| context.first_path(place)));
    }
    // Each `pip install` rewrites pyenv's shims, which are no programs of their own.
    let shims = context.first_path(PYENV_SHIMS);
    let mut caches = Vec::new();
    for (path, effect) in paths.as_slice() {
        if matches!(effect, Effect::Cache) && Some(path) != shims.as_ref() {
            caches.push(path);
        }
    }
    places.retain(|place| caches.iter().any(|cache| place.starts_with(cache)));
    places.sort();
    places.dedup();
    places
}

/// The kernel refuses an overlay whose layer is on another overlay, as it is in most containers.
fn layers_start_empty(settings: &Settings, context: &Context) -> bool {
    /// `OVERLAYFS_SUPER_MAGIC`
    const OVERLAY: FsWord = 0x794c_7630;
    if settings.has_no_namespaces() {
        return true;
    }
    let Some(state) = context.state_folder() else {
        return false;
    };
    let closest = state.ancestors().find_map(|folder| statfs(folder).ok());
    closest.is_some_and(|file_system| file_system.f_type == OVERLAY)
}
