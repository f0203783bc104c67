//! The command's environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Result;
use globset::{GlobBuilder, GlobSet};
use outgate_sandbox::{View, resolve};

use super::tokens::Broker;
use super::trust;
use crate::config::{Access, Environment, Inherit, Settings};
use crate::places;
use crate::registry::{self, looks_secret};

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// What `inherit = "core"` keeps, beside the locale, the CA variables and registry settings.
const CORE: &[&str] = &[
    "HOME",
    "LOGNAME",
    "USER",
    "PATH",
    "SHELL",
    "TERM",
    "COLORTERM",
    "TMPDIR",
    "TZ",
    "LANG",
    "SSL_CERT_DIR",
];

pub(super) fn inherited(settings: &Settings, broker: &mut Broker<'_>) -> Result<Variables> {
    let Environment {
        inherit,
        keep,
        set,
        exclude,
        include_only,
    } = &settings.environment;
    let (excluded, included) = (globs(exclude)?, globs(include_only)?);
    let names_open_socket = |value: &OsStr| {
        settings
            .paths
            .iter()
            .any(|rule| rule.access == Access::Socket && *value == *rule.path)
    };
    let mut variables = Variables::new();
    for (name, value) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let is_core = || {
            CORE.contains(&&*text)
                || trust::VARIABLES.contains(&&*text)
                || text.starts_with("LC_")
                || text.starts_with("XDG_")
        };
        let is_inherited = match inherit.unwrap_or_default() {
            Inherit::All => true,
            Inherit::Core => is_core() || registry::is_setting(&text),
            Inherit::None => false,
        };
        let value = match value.to_str() {
            _ if excluded.is_match(&name) => None,
            _ if keep.iter().any(|kept| *kept == text) => Some(value),
            _ if !is_inherited || (!included.is_empty() && !included.is_match(&name)) => None,
            Some(value)
                if text.starts_with("GIT_CONFIG_VALUE_")
                    && value.to_lowercase().starts_with("authorization:") =>
            {
                Some(OsString::new())
            }
            Some(value) if registry::is_setting(&text) => {
                broker.variable(&text, value).map(OsString::from)
            }
            _ => Some(value).filter(|value| !looks_secret(&text) || names_open_socket(value)),
        };
        variables.extend(value.map(|value| (name, value)));
    }
    variables.extend(set.iter().map(|(name, value)| (name.into(), value.into())));
    Ok(variables)
}

fn globs(patterns: &[String]) -> Result<GlobSet> {
    let globs = patterns
        .iter()
        .map(|pattern| GlobBuilder::new(pattern).case_insensitive(true).build());
    Ok(GlobSet::new(globs.collect::<Result<Vec<_>, _>>()?)?)
}

/// Puts the placeholder in `variable`, and wherever else its value was copied to.
pub(super) fn replace_secret(variables: &mut Variables, variable: &str, placeholder: &str) {
    /// A shorter value could turn up in other variables by chance.
    const DISTINCTIVE: usize = 8;
    let secret = std::env::var(variable).unwrap_or_default();
    for value in variables
        .values_mut()
        .filter(|_| secret.trim().len() >= DISTINCTIVE)
    {
        if value.to_string_lossy().contains(secret.trim()) {
            *value = value
                .to_string_lossy()
                .replace(secret.trim(), placeholder)
                .into();
        }
    }
    variables.insert(variable.into(), placeholder.into());
}

pub(super) fn finish(variables: &mut Variables, view: &View, directory: &Path) {
    variables.insert(places::SANDBOX_VARIABLE.into(), "1".into());
    for (name, value) in variables.iter_mut() {
        match name.to_str() {
            Some("TMPDIR" | "TMP" | "TEMP")
                if !view.is_writable(&resolve(&directory.join(&value)).path) =>
            {
                *value = "/tmp".into()
            }
            // The user's way to the project may lead through a link that is not inside.
            Some("PWD") => *value = directory.into(),
            _ => {}
        }
    }
}
