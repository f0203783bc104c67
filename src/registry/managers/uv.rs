//! uv, with `uvx` and the Pythons that it installs.

use outgate_matcher::Ecosystem;

use super::netrc::NETRC;
use crate::registry::format::Format;
use crate::registry::role::Traffic;
use crate::registry::setting::{Setting, plain_name};
use crate::registry::{Audience, HostsFrom, Manager, Role};

pub(super) const UV: Manager = Manager {
    name: "uv",
    ecosystem: Some(Ecosystem::PyPi),
    commands: &["uv", "uvx"],
    manifests: &["pyproject.toml"],
    lockfiles: &["uv.lock"],
    settings: &[(
        "$UV_CONFIG_FILE|$XDG_CONFIG_HOME/uv/uv.toml|/etc/uv/uv.toml|/etc/xdg/uv/uv.toml",
        Format::Toml,
    )],
    logins: &[NETRC],
    closed_logins: &["$UV_CREDENTIALS_DIR|$XDG_DATA_HOME/uv/credentials"],
    variables: &["UV_"],
    role,
    caches: &["$UV_CACHE_DIR"],
    programs: &["$UV_TOOL_DIR/*/uv-receipt.toml|$XDG_DATA_HOME/uv/tools/*/uv-receipt.toml"],
    installations: &[
        "$UV_TOOL_DIR|$XDG_DATA_HOME/uv/tools",
        "$UV_PYTHON_INSTALL_DIR|$XDG_DATA_HOME/uv/python",
    ],
    cache_settings: &[("cache-dir", "UV_CACHE_DIR")],
    package_caches: &["$UV_CACHE_DIR|$XDG_CACHE_HOME/uv"],
    prelude: "export UV_HTTP_RETRIES=0",
    ask: "uv --version",
    hosts_from: HostsFrom::Settings,
    trial: "uv pip install --target site --no-deps --no-cache --only-binary :all: six",
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    if let Some(rest) = setting.key().strip_prefix("UV_INDEX_")
        && let Some(index) = rest.strip_suffix("_PASSWORD")
    {
        let url = url_of_index(setting, &plain_name(&index.replace('.', "")));
        return Some(Role::login(Audience::url_or_unknown(url)));
    }
    Some(match setting.name_after("UV_").as_str() {
        "url" | "index" | "defaultindex" | "indexurl" | "extraindexurl" => Role::Registry,
        "findlinks" => Role::Links,
        "pythoninstallmirror" | "pypyinstallmirror" => Role::Toolchains,
        "publishtoken" | "publishpassword" => Role::Secret,
        "httpproxy" => setting.as_proxy(Traffic::Http),
        "httpsproxy" => setting.as_proxy(Traffic::Https),
        "noproxy" => Role::NoProxy(setting.value()),
        _ => return None,
    })
}

/// An index has its name in a table of `uv.toml`, or as `NAME=URL` in a variable.
fn url_of_index(setting: &Setting<'_>, wanted: &str) -> Option<String> {
    let is_wanted = |name: &str| plain_name(&name.replace('.', "")) == wanted;
    for other in setting.all() {
        match other.keys().as_slice() {
            ["UV_INDEX" | "UV_DEFAULT_INDEX"] => {
                let indexes = other.entry.value.split_whitespace();
                let mut named = indexes.filter_map(|index| index.split_once('='));
                if let Some((_, url)) = named.find(|(name, _)| is_wanted(name)) {
                    return Some(url.to_owned());
                }
            }
            ["index", _, "name"] if is_wanted(&other.entry.value) => return other.sibling("url"),
            _ => {}
        }
    }
    None
}
