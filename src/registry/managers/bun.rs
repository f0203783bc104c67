//! bun.

use outgate_matcher::Ecosystem;

use super::npm;
use crate::registry::format::Format;
use crate::registry::setting::Setting;
use crate::registry::{Audience, HostsFrom, Manager, Role, Roots};

pub(super) const BUN: Manager = Manager {
    name: "bun",
    ecosystem: Some(Ecosystem::Npm),
    commands: &["bun", "bunx"],
    manifests: &["package.json"],
    lockfiles: &["bun.lock", "bun.lockb"],
    settings: &[
        ("$XDG_CONFIG_HOME/.bunfig.toml|~/.bunfig.toml", Format::Toml),
        npm::NPMRC,
    ],
    variables: &["npm_config_", "BUN_CONFIG_"],
    role,
    root_variables: npm::NODE_ROOTS,
    caches_when_named: &["$BUN_INSTALL_CACHE_DIR|$BUN_INSTALL/install/cache|~/.bun/install/cache"],
    cache_settings: &[
        ("cache", "BUN_INSTALL_CACHE_DIR"),
        ("cache.dir", "BUN_INSTALL_CACHE_DIR"),
    ],
    package_caches: &[
        "$BUN_INSTALL_CACHE_DIR|$BUN_INSTALL/install/cache|~/.bun/install/cache",
        "$XDG_CACHE_HOME/.bun/install/cache",
    ],
    prelude: "export BUN_CONFIG_HTTP_RETRY_COUNT=0",
    ask: "bun --version",
    hosts_from: HostsFrom::Settings,
    trial: "echo {} >package.json && BUN_INSTALL_CACHE_DIR=$PWD/cache bun add is-number --ignore-scripts",
    download_posts: npm::AUDIT,
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    Some(match setting.keys().as_slice() {
        ["install", "registry", "token" | "password"] => {
            let url = setting.sibling("url").or_else(|| main_registry(setting));
            Role::login(Audience::url_or_default(url))
        }
        ["install", "scopes", _, "token" | "password"] => {
            Role::login(Audience::url_or_unknown(setting.sibling("url")))
        }
        ["BUN_CONFIG_TOKEN"] => Role::login(Audience::url_or_default(main_registry(setting))),
        ["install", "scopes", _] | ["install", "scopes", _, "url"] => Role::Registry,
        ["install", "cafile"] => setting.as_roots(),
        ["install", "ca", ..] => Role::Roots(Roots::Inline(setting.value())),
        _ if is_main_registry(setting) => Role::Registry,
        _ if setting.format() == Format::Toml => return None,
        _ => return npm::role(setting),
    })
}

fn main_registry(setting: &Setting<'_>) -> Option<String> {
    let own = setting.find(is_main_registry);
    own.or_else(|| npm::main_registry(setting))
}

fn is_main_registry(setting: &Setting<'_>) -> bool {
    matches!(
        setting.keys().as_slice(),
        ["BUN_CONFIG_REGISTRY"] | ["install", "registry"] | ["install", "registry", "url"]
    )
}
