//! Poetry.
//!
//! It takes its sources from the project alone. The user's settings can name a repository too, and
//! outgate takes that for the host of the login with the same name.

use outgate_matcher::Ecosystem;

use super::netrc::NETRC;
use super::pip::PYTHON_ROOTS;
use crate::registry::format::Format;
use crate::registry::setting::{Setting, plain_name};
use crate::registry::{Audience, HostsFrom, Manager, Role};

pub(super) const POETRY: Manager = Manager {
    name: "poetry",
    ecosystem: Some(Ecosystem::PyPi),
    manifests: &["pyproject.toml"],
    lockfiles: &["poetry.lock"],
    settings: &[(
        "$POETRY_CONFIG_DIR/config.toml|$XDG_CONFIG_HOME/pypoetry/config.toml",
        Format::Toml,
    )],
    logins: &[
        (
            "$POETRY_CONFIG_DIR/auth.toml|$XDG_CONFIG_HOME/pypoetry/auth.toml",
            Format::Toml,
        ),
        NETRC,
    ],
    variables: &["POETRY_"],
    role,
    root_variables: PYTHON_ROOTS,
    caches: &["$POETRY_CACHE_DIR"],
    cache_settings: &[("cache-dir", "POETRY_CACHE_DIR")],
    package_caches: &[
        "$POETRY_CACHE_DIR/cache|$XDG_CACHE_HOME/pypoetry/cache",
        "$POETRY_CACHE_DIR/artifacts|$XDG_CACHE_HOME/pypoetry/artifacts",
    ],
    prelude: "export POETRY_REQUESTS_MAX_RETRIES=0 POETRY_KEYRING_ENABLED=false",
    ask: "poetry --version >/dev/null",
    hosts_from: HostsFrom::Settings,
    trial: r#"printf '[tool.poetry]\npackage-mode=false\n[tool.poetry.dependencies]\npython=">=3.8"\nsix="*"\n' >pyproject.toml &&
        POETRY_CACHE_DIR=$PWD/cache POETRY_VIRTUALENVS_CREATE=true POETRY_VIRTUALENVS_IN_PROJECT=true \
        POETRY_INSTALLER_ONLY_BINARY=:all: poetry install --no-interaction"#,
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    let name = full_name(setting);
    if let Some(repository) = between(&name, "httpbasic", "password") {
        let url = setting
            .find(|other| between(&full_name(other), "repositories", "url") == Some(repository));
        return Some(Role::login(Audience::url_or_unknown(url)));
    }
    if name.starts_with("pypitoken") {
        return Some(Role::Secret);
    }
    if between(&name, "repositories", "url").is_some() {
        // This is where the upload interface is, which serves no package.
        let is_for_uploads = setting
            .entry
            .value
            .trim_end_matches('/')
            .ends_with("/legacy");
        return (!is_for_uploads).then_some(Role::Registry);
    }
    if between(&name, "certificates", "cert").is_some() && !name.ends_with("clientcert") {
        return Some(setting.as_roots());
    }
    None
}

/// The keys run together, which is the same for a setting in a file and for its variable.
fn full_name(setting: &Setting<'_>) -> String {
    let keys = setting.entry.keys.concat().replace('.', "");
    plain_name(keys.strip_prefix("POETRY_").unwrap_or(&keys))
}

fn between<'a>(name: &'a str, start: &str, end: &str) -> Option<&'a str> {
    name.strip_prefix(start)?.strip_suffix(end)
}
