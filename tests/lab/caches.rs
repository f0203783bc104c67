//! Looks at the stored cache layers from outside.

use std::path::PathBuf;

use super::sh;

/// The folder of all projects' stores.
pub const CACHES: &str = "/srv/home/.local/state/outgate/caches";

/// The current project's store, which need not exist.
pub fn store() -> PathBuf {
    let name = "printf %s \"${PWD##*/}-\"; printf %s \"$PWD\" | sha256sum | head -c 24";
    PathBuf::from(CACHES).join(sh(name).ok().out)
}

/// How many generations the current project's store has.
pub fn generations() -> usize {
    store().join("kept").read_dir().unwrap().count()
}

/// Makes a project beside the first if need be, and goes there.
pub fn enter_project(name: &str) {
    let folder = format!("/srv/{name}");
    std::fs::create_dir_all(&folder).unwrap();
    std::env::set_current_dir(folder).unwrap();
}

/// Puts the state folder on an overlay, as in a container, so that it can take no other.
pub fn refuse_overlays() {
    let script = "set -e; mkdir -p /srv/low /srv/up /srv/work ~/.local/state
        mount -t overlay -o lowerdir=/srv/low,upperdir=/srv/up,workdir=/srv/work,userxattr none ~/.local/state";
    sh(script).ok();
}
