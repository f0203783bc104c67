//! The roots that a program is left with when the user has named some in place of the system's.
//!
//! Such a program gets only those and the run's CA. OpenSSL takes about 30 ms to read the system's
//! bundle, and npm has it read again for each connection.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use outgate_matcher::{Requests, Rule};
use outgate_sandbox::Rules;

use super::reach::project_may_set;
use super::roots::{self, RootStore};
use crate::context::Context;
use crate::registry::format::Entry;
use crate::registry::{self, Location, Role, Source, UserSettings};
use crate::settings::Settings;

pub(super) const NPM_VARIABLE: &str = "npm_config_cafile";
/// The managers that heed that variable.
const NPM_READERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];

/// As PEM, the roots that the readers of `variable` need beside the run's CA, or `None` for all roots.
///
/// There are no `user_settings` if the command does not get to see them whole.
pub(super) fn needed_for(
    variable: &str,
    rules: &Rules,
    user_settings: Option<&UserSettings>,
    settings: &Settings,
    context: &Context,
) -> Option<String> {
    if let Some(user_settings) = user_settings
        && let Some(named) = named_for(variable, rules, user_settings, context)
    {
        return Some(named);
    }
    let needs_none = variable == NPM_VARIABLE && inspects_every_host(settings, rules);
    needs_none.then(String::new)
}

/// As PEM, the roots that the readers of `variable` use outside the sandbox.
///
/// Returns `None` if the user has named none, or if there is any doubt about what is in them.
fn named_for(
    variable: &str,
    rules: &Rules,
    user_settings: &UserSettings,
    context: &Context,
) -> Option<String> {
    let mut stores = BTreeSet::new();
    if let Some(path) = rules.variables.get(OsStr::new(variable)) {
        stores.insert(RootStore::Pem(path.into()));
    } else if variable == NPM_VARIABLE {
        stores = in_npms_settings(user_settings, context)?;
    }
    let mut pem = String::new();
    for store in stores {
        // A relative path leads to another file in each folder.
        if store.path().is_some_and(|path| path.is_relative()) {
            return None;
        }
        pem.push_str(&store.to_pem().ok().filter(|roots| !roots.is_empty())?);
    }
    (!pem.is_empty()).then_some(pem)
}

/// Whether the run's CA signs for every host that the command can reach. npm then needs no other root.
fn inspects_every_host(settings: &Settings, rules: &Rules) -> bool {
    let opts_out = |rule: &Rule| matches!(rule.requests, Requests::Uninspected);
    // Download-only does not apply to the machine's own ports.
    let has_no_local_port = rules.network.forwards.is_empty();
    settings.download_only && has_no_local_port && !settings.rules.iter().any(opts_out)
}

/// Other managers heed npm's variable too, so their roots must be among these.
fn in_npms_settings(
    user_settings: &UserSettings,
    context: &Context,
) -> Option<BTreeSet<RootStore>> {
    let npm = registry::find("npm")?;
    let mut entries = user_settings.trusted_entries(npm);
    let (source, ..) = entries.find(|(_, entry, role)| is_cafile(entry, role))?;
    // A project's `cafile` overrides the user's, and may well be the system's bundle.
    if is_an_installations(source) || project_may_set(".npmrc", "cafile", context) {
        return None;
    }
    let mut stores = BTreeSet::new();
    for manager in NPM_READERS.into_iter().filter_map(registry::find) {
        if user_settings
            .untrusted_sources(manager)
            .any(roots::are_named_by)
        {
            return None;
        }
        for (source, entry, role) in user_settings.trusted_entries(manager) {
            let is_overridden = is_cafile(entry, role) && is_an_installations(source);
            if !is_overridden {
                stores.extend(roots::store_named_by(role, context));
            }
        }
    }
    Some(stores)
}

/// A `cafile` for one registry has a longer key, and leaves the others to the system's roots.
fn is_cafile(entry: &Entry, role: &Role) -> bool {
    entry.keys == ["cafile"] && matches!(role, Role::Roots(_))
}

/// Each installation of npm has an `etc/npmrc`. It is not known which of them the command will
/// read, but the user's own settings override them all.
fn is_an_installations(source: &Source) -> bool {
    matches!(&source.location, Location::File(path) if path.ends_with("etc/npmrc"))
}
