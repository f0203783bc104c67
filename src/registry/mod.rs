//! What each package manager needs: its settings, its logins, its caches, and how to learn its hosts.
//!
//! outgate ships no list of registries. It asks the manager once, and keeps the answer until the
//! manager's settings change.
//!
//! `managers` describes each manager. `format` reads their files into entries, a [`Role`] says what
//! an entry means, and [`UserSettings`] holds all that this user has.

mod disk;
mod fingerprint;
pub(crate) mod format;
mod manager;
mod managers;
mod moved_caches;
mod proxy;
mod role;
mod secret_names;
mod setting;
mod twins;
pub(crate) mod urls;
mod user_settings;

pub(crate) use self::manager::{HostsFrom, Manager};
use self::managers::MANAGERS;
pub(crate) use self::managers::java::secret_options;
pub(crate) use self::managers::npm::USUAL_PNPM_STORE;
pub(crate) use self::moved_caches::MovedCache;
pub(crate) use self::proxy::{ManagersProxy, ProxyUrl};
pub(crate) use self::role::{Audience, Encoding, Login, Role, Roots};
pub(crate) use self::secret_names::{looks_secret, mentions_a_secret};
pub(crate) use self::setting::Reference;
pub(crate) use self::user_settings::{Location, Source, Unusable, UserSettings};
use crate::context::Context;

pub(crate) fn all() -> impl Iterator<Item = &'static Manager> {
    MANAGERS.iter().copied()
}

pub(crate) fn names() -> Vec<&'static str> {
    all().map(|manager| manager.name).collect()
}

pub(crate) fn find(name: &str) -> Option<&'static Manager> {
    all().find(|manager| manager.name.eq_ignore_ascii_case(name))
}

/// The manager that the program of this name belongs to.
pub(crate) fn with_command(name: &str) -> Option<&'static Manager> {
    all().find(|manager| manager.program_names().contains(&name))
}

/// Whether a variable configures some package manager.
pub(crate) fn is_setting(variable: &str) -> bool {
    all().any(|manager| manager.reads(variable))
}

/// Whether a variable is the project's doing. Inside `npm run`, npm has turned the project's own
/// `.npmrc` into variables.
pub(crate) fn is_from_project(variable: &str, context: &Context) -> bool {
    variable.starts_with("npm_") && is_inside_npm(context)
}

pub(crate) fn is_inside_npm(context: &Context) -> bool {
    context.variable("npm_lifecycle_event").is_some() || context.variable("npm_execpath").is_some()
}
