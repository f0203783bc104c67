//! The root certificates that each package manager trusts, beside the machine's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::java_store::{self, DEFAULT_PASSWORD};
use crate::context::Context;
use crate::files::read_bytes;
use crate::registry::{Manager, Role, Roots, Source, UserSettings};

const MAX_BUNDLE_BYTES: u64 = 16 << 20;
const MAX_FILES_IN_FOLDER: usize = 2000;
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// Where some roots are kept.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RootStore {
    /// A file of PEM certificates, or a folder of them.
    Pem(PathBuf),
    Java {
        path: PathBuf,
        password: String,
    },
    /// PEM text in the settings themselves.
    Inline(String),
}

pub(super) fn stores_of(
    manager: &'static Manager,
    user_settings: &UserSettings,
    context: &Context,
) -> BTreeSet<RootStore> {
    let entries = user_settings.trusted_entries(manager);
    let stores = entries.filter_map(|(_, _, role)| store_named_by(role, context));
    stores.collect()
}

/// The store that a setting with this `role` names, if it names one that can be found.
pub(super) fn store_named_by(role: &Role, context: &Context) -> Option<RootStore> {
    let Role::Roots(roots) = role else {
        return None;
    };
    // A relative path starts in the project, if the manager is run there.
    let base = context.directory().unwrap_or(Path::new("/"));
    Some(match roots {
        Roots::Inline(text) => RootStore::Inline(text.clone()),
        Roots::Path(path) => RootStore::Pem(context.user_path(path, base).ok()?),
        Roots::JavaStore { path, password } => RootStore::Java {
            path: context.user_path(path, base).ok()?,
            password: password.as_deref().unwrap_or(DEFAULT_PASSWORD).to_owned(),
        },
    })
}

/// Without this, the user would see only that a certificate is not trusted.
pub(super) fn warn_of_untrusted_settings(manager: &'static Manager, user_settings: &UserSettings) {
    for source in user_settings.untrusted_sources(manager) {
        if are_named_by(source) {
            tracing::warn!(
                "{}'s roots that {} names do not count: the project could have written that setting",
                manager.name,
                source.location
            );
        }
    }
}

pub(super) fn are_named_by(source: &Source) -> bool {
    let mut roles = source.entries().map(|(_, role)| role);
    roles.any(|role| matches!(role, Role::Roots(_)))
}

/// The stores that the manager trusts because its runtime does.
pub(super) fn runtimes_stores(manager: &Manager, context: &Context) -> BTreeSet<RootStore> {
    let mut stores = BTreeSet::new();
    if manager.runs_on_java {
        stores = usual_java_stores(context);
    }
    for variable in manager.root_variables {
        for path in context.all_paths(&format!("${variable}")) {
            stores.insert(RootStore::Pem(path));
        }
    }
    stores
}

pub(super) fn usual_java_stores(context: &Context) -> BTreeSet<RootStore> {
    let mut stores = BTreeSet::new();
    let mut real_paths = BTreeSet::new();
    for path in java_store::usual_paths(context) {
        // Most of these do not exist, and the rest are mostly links to one file.
        let Ok(real_path) = path.canonicalize() else {
            continue;
        };
        let is_new = real_paths.insert(real_path);
        if is_new {
            let password = DEFAULT_PASSWORD.to_owned();
            stores.insert(RootStore::Java { path, password });
        }
    }
    stores
}

impl RootStore {
    pub(super) fn path(&self) -> Option<&Path> {
        match self {
            Self::Pem(path) | Self::Java { path, .. } => Some(path),
            Self::Inline(_) => None,
        }
    }

    /// Its certificates. Nothing else is taken, in case a file also holds a key.
    pub(super) fn to_pem(&self) -> Result<String> {
        match self {
            Self::Inline(text) => Ok(certificates_in(text)),
            Self::Pem(folder) if folder.is_dir() => {
                let mut pem = String::new();
                for entry in folder.read_dir()?.take(MAX_FILES_IN_FOLDER) {
                    let path = entry?.path();
                    if path.is_file() {
                        pem.push_str(&Self::Pem(path).to_pem()?);
                    }
                }
                Ok(pem)
            }
            Self::Pem(file) => Ok(certificates_in(&String::from_utf8_lossy(&read(file)?))),
            Self::Java { path, password } => {
                let mut pem = String::new();
                for der in java_store::certificates(&read(path)?, password)? {
                    pem.push_str(&pem::encode(&pem::Pem::new("CERTIFICATE", der)));
                }
                Ok(pem)
            }
        }
    }
}

pub(super) fn read(file: &Path) -> Result<Vec<u8>> {
    // Opening a pipe could wait for ever.
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    read_bytes(file, MAX_BUNDLE_BYTES)
}

fn certificates_in(text: &str) -> String {
    let mut certificates = String::new();
    for block in text.split_inclusive(END) {
        if block.ends_with(END)
            && let Some(start) = block.rfind(BEGIN)
        {
            certificates.push_str(&block[start..]);
            certificates.push('\n');
        }
    }
    certificates
}
