//! The command's environment.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use bstr::ByteSlice;
use globset::{GlobBuilder, GlobSet};

use super::broker::Broker;
use super::{tokens, trust};
use crate::context::{Context, Variables};
use crate::engine::NamedCredential;
use crate::registry::format::{self, Document, Edit};
use crate::registry::{self, UserSettings, looks_secret, mentions_a_secret, urls};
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
/// The start of the variables that hold git's settings.
const GIT_SETTINGS: &str = "GIT_CONFIG_";
/// The start of those that hold one setting's value.
const GIT_VALUES: &str = "GIT_CONFIG_VALUE_";
/// A secret that is shorter than this could turn up in other variables by chance.
const DISTINCTIVE_LENGTH: usize = 8;

/// The user's variables that the command gets, and those that the settings set.
pub(super) fn inherited(
    user_settings: &UserSettings,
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
        // This one gets its placeholder later.
        if settings
            .credentials
            .iter()
            .any(|rule| rule.variable == text)
        {
            continue;
        }
        let is_included = included.is_empty() || included.is_match(name);
        if !is_included || !is_inherited(&text, wishes.inherit.unwrap_or_default()) {
            continue;
        }
        let value = if registry::is_setting(&text) {
            let source = user_settings.variable(&text);
            source.and_then(|source| tokens::redact_variable(source, settings, broker))
        } else {
            without_secrets(&text, value, settings)
        };
        if let Some(value) = value {
            variables.insert(name.clone(), value);
        }
    }
    for name in &broker.secret_variables {
        variables.remove(OsStr::new(name));
    }
    for (name, value) in &wishes.set {
        variables.insert(name.into(), value.into());
    }
    Ok(variables)
}

/// Why the command did not get one of the user's variables.
pub(crate) enum Dropped {
    Excluded,
    NotInherited,
    Secret,
}

/// `name` is that of a variable which [`inherited`] left out.
pub(crate) fn why_dropped(name: &str, settings: &Settings) -> Dropped {
    let wishes = &settings.environment;
    let fits = |patterns: &[String]| glob_set(patterns).is_ok_and(|globs| globs.is_match(name));
    let is_included = wishes.include_only.is_empty() || fits(&wishes.include_only);
    if fits(&wishes.exclude) {
        Dropped::Excluded
    } else if is_included && is_inherited(name, wishes.inherit.unwrap_or_default()) {
        Dropped::Secret
    } else {
        Dropped::NotInherited
    }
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
fn without_secrets(name: &str, value: &OsStr, settings: &Settings) -> Option<OsString> {
    if name.starts_with(GIT_SETTINGS) {
        let text = value.to_string_lossy().to_lowercase();
        // git refuses to start if one of its numbered settings is missing, so this one is emptied.
        if text.contains("authorization:") || text.contains("password=") {
            return Some(OsString::new());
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
    if name.starts_with(GIT_SETTINGS) {
        let value = without_logins(name, value);
        // A header may have a name of its own, such as `Private-Token`.
        if name.starts_with(GIT_VALUES) && mentions_a_secret(&value.to_string_lossy()) {
            return Some(OsString::new());
        }
        return Some(value);
    }
    // A URL such as a database's keeps its login, because the command may need it to connect.
    Some(value.to_owned())
}

/// `value` without the login in any URL.
fn without_logins(name: &str, value: &OsStr) -> OsString {
    let bytes = value.as_encoded_bytes();
    if !bytes.contains(&b'@') {
        return value.to_owned();
    }
    let mut edits = Vec::new();
    for url in urls::find(Document::variable(name, bytes).text()) {
        if url.secret_login().is_some() {
            edits.push(Edit::cut(url.login));
        }
    }
    OsString::from_vec(format::apply(bytes, edits))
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
            let replaced = value.as_encoded_bytes().replace(secret, placeholder);
            *value = OsString::from_vec(replaced);
        }
    }
    variables.insert(named.variable.clone().into(), placeholder.into());
}
