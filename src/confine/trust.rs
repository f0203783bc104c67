//! Sets up trust on both sides of an inspected tunnel.
//!
//! The sandbox, and only the sandbox, trusts this run's CA beside the user's own roots. The proxy
//! verifies a manager's hosts against that manager's roots, as the manager would have.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use outgate_matcher::{Host, Policy, Target, Verdict};
use outgate_proxy::Authority;
use outgate_sandbox::{Effect, PathRules, Rules};

use super::reach::ProjectsReach;
use super::roots::{self, RootStore};
use super::{java_store, own_roots, without_mounts};
use crate::context::Context;
use crate::registry::{self, Manager, UserSettings};
use crate::settings::Settings;

/// Each of these overrides its program's own setting, as `npm_config_cafile` does npm's `cafile`.
pub(super) const VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    own_roots::NPM_VARIABLE,
];
/// Debian's, Fedora's two, SUSE's and Alpine's.
const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// In the one folder that is always the sandbox's own.
const BUNDLE: &str = "/dev/outgate/ca-bundle.pem";

/// Roots that the proxy trusts for some hosts only.
pub(crate) struct RootsForHosts {
    pub(crate) hosts: BTreeSet<Host>,
    pub(crate) pem: String,
}

/// Makes the sandbox trust `authority`.
pub(super) fn add(
    authority: &Authority,
    user_settings: &UserSettings,
    reach: &ProjectsReach,
    settings: &Settings,
    context: &Context,
    rules: &mut Rules,
) -> Result<()> {
    let mut stores = roots::usual_java_stores(context);
    stores.extend(SYSTEM_BUNDLES.iter().filter_map(real_file));
    for manager in registry::all() {
        stores.extend(roots::stores_of(manager, user_settings, context));
    }
    // Some managers heed no variable once their settings name a file.
    for store in &stores {
        if let Some(path) = store.path()
            && path.is_file()
            && !reach.includes(path)
            && let Err(error) = extend(store, authority, &mut rules.paths)
        {
            tracing::warn!(
                "programs that use {} will not trust the hosts that outgate inspects: {error:#}",
                path.display()
            );
        }
    }

    for (name, path) in &rules.variables {
        if names_roots(name)
            && let Some(store) = real_file(path)
        {
            stores.insert(store);
        }
    }
    let mut bundle = String::new();
    for store in &stores {
        // A program that cannot read its own roots does without them too.
        if !matches!(store, RootStore::Java { .. })
            && let Ok(pem) = store.to_pem()
        {
            bundle.push_str(&pem);
        }
    }
    let mut whole_settings = Some(user_settings);
    if settings.has_no_namespaces()
        && without_mounts::remove_root_settings(user_settings, &mut rules.paths)?
    {
        whole_settings = None;
    }
    let mut readers = BTreeMap::from([(bundle.clone(), Vec::new())]);
    for name in VARIABLES {
        let own = own_roots::needed_for(name, rules, whole_settings, settings, context);
        let pem = own.unwrap_or_else(|| bundle.clone());
        readers.entry(pem).or_default().push(name);
    }
    rules.variables.retain(|name, _| !names_roots(name));
    for (number, (pem, names)) in readers.into_iter().enumerate() {
        let place = if pem == bundle {
            BUNDLE.to_owned()
        } else {
            format!("/dev/outgate/ca-bundle-{number}.pem")
        };
        let pem = pem + authority.certificate_pem();
        let path = provide_bundle(pem, &place, settings, context, &mut rules.paths)?;
        for name in names {
            rules.variables.insert(name.into(), path.clone().into());
        }
    }
    Ok(())
}

/// Many names lead to the system's one bundle, which is large. So each is read by its real path.
fn real_file(path: impl Into<PathBuf>) -> Option<RootStore> {
    path.into().canonicalize().ok().map(RootStore::Pem)
}

/// Covers a store with a copy that also holds `authority`.
fn extend(store: &RootStore, authority: &Authority, paths: &mut PathRules) -> Result<()> {
    match store {
        RootStore::Pem(path) => {
            let pem = store.to_pem()? + authority.certificate_pem();
            paths.add(path, Effect::Replace(pem.into()));
        }
        RootStore::Java { path, password } => {
            let mut certificates = java_store::certificates(&roots::read(path)?, password)?;
            certificates.push(authority.certificate_der().to_vec());
            let copy = java_store::to_jks(&certificates, password)?;
            paths.add(path, Effect::Replace(copy));
        }
        RootStore::Inline(_) => {}
    }
    Ok(())
}

fn provide_bundle(
    bundle: String,
    place: &str,
    settings: &Settings,
    context: &Context,
    paths: &mut PathRules,
) -> Result<PathBuf> {
    if !context.kernel().forbids_mounts() || settings.has_no_namespaces() {
        paths.add(place, Effect::Replace(bundle.into()));
        return Ok(place.into());
    }
    // This nested sandbox cannot mount. It shares the enclosing one's /tmp, which ends with that.
    let file = tempfile::Builder::new()
        .prefix("outgate-ca-")
        .tempfile_in("/tmp")?;
    let (mut file, path) = file.keep()?;
    file.write_all(bundle.as_bytes())?;
    Ok(path)
}

fn names_roots(variable: &OsStr) -> bool {
    VARIABLES
        .iter()
        .any(|name| variable.eq_ignore_ascii_case(name))
}

/// Each manager's own roots, for its own hosts. `login_hosts` are those with a brokered login.
pub(super) fn managers_roots(
    login_hosts: &[(&'static Manager, Target)],
    user_settings: &UserSettings,
    reach: &ProjectsReach,
    settings: &Settings,
    policy: &Policy,
    context: &Context,
) -> Vec<RootsForHosts> {
    let mut all_roots = Vec::new();
    for manager in registry::all() {
        let mut targets = user_settings.registries(manager, context);
        if let Some(registry) = settings.registry(manager.name) {
            targets.extend(registry.targets());
        }
        let with_logins = login_hosts.iter().filter(|(owner, _)| *owner == manager);
        targets.extend(with_logins.map(|(_, target)| target.clone()));
        if targets.is_empty() {
            continue;
        }
        let is_allowed = |target| matches!(policy.judge(target), Verdict::Allow(_));
        let is_in_use = targets.iter().any(is_allowed);
        if is_in_use {
            roots::warn_of_untrusted_settings(manager, user_settings);
        }
        let mut stores = roots::stores_of(manager, user_settings, context);
        stores.extend(roots::runtimes_stores(manager, context));
        let mut pem = String::new();
        for store in stores {
            match trusted_pem(&store, reach) {
                Ok(roots) => pem.push_str(&roots),
                Err(error) if is_in_use => {
                    let path = store.path().unwrap_or("its settings".as_ref()).display();
                    tracing::warn!("{}'s roots in {path} do not count: {error:#}", manager.name);
                }
                Err(_) => {}
            }
        }
        if !pem.is_empty() {
            let hosts = targets.into_iter().map(|target| target.host).collect();
            all_roots.push(RootsForHosts { hosts, pem });
        }
    }
    all_roots
}

/// With a root of its own, the project could stand in for a registry and be sent its token.
fn trusted_pem(store: &RootStore, reach: &ProjectsReach) -> Result<String> {
    anyhow::ensure!(
        !store.path().is_some_and(|path| reach.includes(path)),
        "the project could have written them; keep them outside the folders that it can write"
    );
    store.to_pem()
}
