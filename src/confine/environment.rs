//! The command's environment.

use std::ffi::{OsStr, OsString};

use anyhow::Result;
use globset::{GlobBuilder, GlobSet};

use super::tokens::Broker;
use super::trust;
use crate::context::{Context, Variables};
use crate::engine::NamedCredential;
use crate::registry::{self, looks_secret};
use crate::settings::{Inherit, PathAction, Settings};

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
/// A secret that is shorter than this could turn up in other variables by chance.
const DISTINCTIVE_LENGTH: usize = 8;

/// The user's variables that the command gets, and those that the settings set.
pub(super) fn inherited(
    settings: &Settings,
    context: &Context,
    broker: &mut Broker<'_>,
) -> Result<Variables> {
    let wishes = &settings.environment;
    let excluded = glob_set(&wishes.exclude)?;
    let included = glob_set(&wishes.include_only)?;
    let mut variables = Variables::new();
    for (name, value) in context.variables() {
        let text = name.to_string_lossy();
        if excluded.is_match(name) {
            continue;
        }
        if wishes.keep.iter().any(|kept| *kept == text) {
            variables.insert(name.clone(), value.clone());
            continue;
        }
        let is_included = included.is_empty() || included.is_match(name);
        if is_included
            && is_inherited(&text, wishes.inherit.unwrap_or_default())
            && let Some(value) = without_secrets(&text, value, settings, broker)
        {
            variables.insert(name.clone(), value);
        }
    }
    for (name, value) in &wishes.set {
        variables.insert(name.into(), value.into());
    }
    Ok(variables)
}

fn is_inherited(name: &str, inherit: Inherit) -> bool {
    match inherit {
        Inherit::All => true,
        Inherit::Core => {
            CORE.contains(&name)
                || trust::VARIABLES.contains(&name)
                || name.starts_with("LC_")
                || name.starts_with("XDG_")
                || registry::is_setting(name)
        }
        Inherit::None => false,
    }
}

/// The value that the command may see, or `None` if the variable is to be dropped.
fn without_secrets(
    name: &str,
    value: &OsStr,
    settings: &Settings,
    broker: &mut Broker<'_>,
) -> Option<OsString> {
    if let Some(text) = value.to_str() {
        // git refuses to start if one of its numbered settings is missing, so this one is emptied.
        if name.starts_with("GIT_CONFIG_VALUE_")
            && text.to_lowercase().starts_with("authorization:")
        {
            return Some(OsString::new());
        }
        if registry::is_setting(name) {
            return broker.variable(name, text).map(OsString::from);
        }
    }
    // `SSH_AUTH_SOCK` looks secret, but is needed once its socket has been passed in.
    let mut sockets = settings
        .paths
        .iter()
        .filter(|rule| rule.action == PathAction::Socket);
    if looks_secret(name) && !sockets.any(|socket| *value == *socket.path) {
        return None;
    }
    Some(value.to_owned())
}

fn glob_set(patterns: &[String]) -> Result<GlobSet> {
    let mut globs = Vec::new();
    for pattern in patterns {
        globs.push(GlobBuilder::new(pattern).case_insensitive(true).build()?);
    }
    Ok(GlobSet::new(globs)?)
}

/// Puts a credential's placeholder in its variable, and wherever else its value was copied to.
pub(super) fn replace_secret(
    named: &NamedCredential,
    context: &Context,
    variables: &mut Variables,
) {
    let secret = context
        .text_variable(&named.variable)
        .unwrap_or_default()
        .trim();
    let placeholder = named.credential.placeholder();
    if secret.len() >= DISTINCTIVE_LENGTH {
        for value in variables.values_mut() {
            let text = value.to_string_lossy();
            if text.contains(secret) {
                *value = text.replace(secret, placeholder).into();
            }
        }
    }
    variables.insert(named.variable.clone().into(), placeholder.into());
}
