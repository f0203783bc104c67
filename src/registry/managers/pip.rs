//! pip.

use outgate_matcher::Ecosystem;

use super::netrc::NETRC;
use crate::registry::format::Format;
use crate::registry::role::Traffic;
use crate::registry::setting::Setting;
use crate::registry::{Manager, Role};

/// What Python's `requests` reads.
pub(super) const PYTHON_ROOTS: &[&str] = &["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

pub(super) const PIP: Manager = Manager {
    name: "pip",
    ecosystem: Some(Ecosystem::PyPi),
    commands: &["pip", "pip3"],
    manifests: &["pyproject.toml", "requirements.txt"],
    settings: &[(
        "$PIP_CONFIG_FILE|$XDG_CONFIG_HOME/pip/pip.conf|~/.pip/pip.conf\
         |/etc/pip.conf|/etc/xdg/pip/pip.conf",
        Format::PythonIni,
    )],
    logins: &[NETRC],
    variables: &["PIP_"],
    role,
    root_variables: PYTHON_ROOTS,
    caches: &["$PIP_CACHE_DIR"],
    cache_settings: &[("cache-dir", "PIP_CACHE_DIR")],
    package_caches: &["$PIP_CACHE_DIR|$XDG_CACHE_HOME/pip"],
    no_extras: &[("PIP_DISABLE_PIP_VERSION_CHECK", "1")],
    if_missing: "A virtual environment in the project cannot be asked. ",
    prelude: r#"export PIP_RETRIES=0; command -v pip >/dev/null || pip() { python3 -m pip "$@"; }"#,
    ask: "pip config list >all && { grep -E 'index-url|find-links' all; true; }",
    // A wheel in a local folder would hide the host that the index keeps its files on.
    trial: "mkdir none && PIP_FIND_LINKS=none PIP_REQUIRE_VIRTUALENV=0 PIP_REQUIRE_HASHES=0 \
        pip download --no-deps --no-cache-dir --only-binary :all: six",
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    Some(match setting.name_after("PIP_").as_str() {
        "indexurl" | "extraindexurl" => Role::Registry,
        "findlinks" => Role::Links,
        "proxy" => setting.as_proxy(Traffic::Any),
        "cert" => setting.as_roots(),
        _ => return None,
    })
}
