//! conda, mamba and micromamba, which share their settings.

use super::netrc::NETRC;
use super::pip::PYTHON_ROOTS;
use crate::registry::format::Format;
use crate::registry::role::Traffic;
use crate::registry::setting::Setting;
use crate::registry::{Audience, Encoding, Manager, Role};

pub(super) const CONDA: Manager = Manager {
    name: "conda",
    commands: &["conda", "mamba", "micromamba"],
    settings: &[(
        "$CONDARC|~/.condarc|$XDG_CONFIG_HOME/conda/.condarc|~/.conda/.condarc|/etc/conda/.condarc\
         |$XDG_CONFIG_HOME/conda/condarc|~/.conda/condarc|/etc/conda/condarc\
         |$CONDA_PREFIX/.condarc|$MAMBA_ROOT_PREFIX/.condarc\
         |$MAMBARC|~/.mambarc|$XDG_CONFIG_HOME/mamba/.mambarc|$MAMBA_ROOT_PREFIX/.mambarc",
        Format::Yaml,
    )],
    logins: &[NETRC, ("~/.mamba/auth/authentication.json", Format::Yaml)],
    closed_logins: &["$XDG_CONFIG_HOME/binstar|~/.continuum/anaconda-client/tokens"],
    variables: &["CONDA", "MAMBA_"],
    role,
    root_variables: PYTHON_ROOTS,
    has_tokens_in_paths: true,
    caches: &["~/.conda", "$CONDA_PKGS_DIRS"],
    caches_when_named: &[
        "~/.mamba",
        "$MAMBA_ROOT_PREFIX/pkgs|$XDG_DATA_HOME/mamba/pkgs",
    ],
    // In a shell that has been set up for them, these are functions and not programs on `PATH`.
    prelude: r#"export CONDA_REMOTE_MAX_RETRIES=0 MAMBA_REMOTE_MAX_RETRIES=0
        for conda in conda "$CONDA_EXE" mamba micromamba "$MAMBA_EXE" conda; do
        command -v "$conda" >/dev/null && break; done"#,
    ask: r#""$conda" info >all && sed -nE '/channel URLs|^ *channels :/,/package cache|base environment/p' all"#,
    trial: r#"CONDA_PKGS_DIRS=$PWD/packages XDG_CACHE_HOME=$PWD/cache \
        "$conda" create --yes --quiet --download-only --no-deps --prefix "$PWD/env" tzdata"#,
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    // mamba's store has a table for each host, and says there how it logs in.
    if let [host, field] = setting.keys()[..]
        && let Some(kind) = setting.sibling("type")
    {
        let audience = Audience::Url(format!("https://{host}"));
        return match (kind.as_str(), field) {
            ("BasicHTTPAuthentication", "password") => {
                Some(Role::encoded_login(audience, Encoding::Base64))
            }
            ("BearerToken", "token") => Some(Role::login(audience)),
            _ => None,
        };
    }
    Some(match setting.keys().as_slice() {
        ["proxy_servers", "http"] => setting.as_proxy(Traffic::Http),
        ["proxy_servers", "https"] => setting.as_proxy(Traffic::Https),
        ["proxy_servers", _] => setting.as_proxy(Traffic::Any),
        ["ssl_verify" | "CONDA_SSL_VERIFY" | "MAMBA_SSL_VERIFY"] => setting.as_roots(),
        ["add_anaconda_token" | "add_binstar_token" | "client_ssl_cert_key"] => Role::Plain,
        ["channels" | "default_channels" | "channel_alias", ..]
        | ["CONDA_CHANNELS" | "CONDA_CHANNEL_ALIAS"] => Role::Registry,
        _ => return None,
    })
}
