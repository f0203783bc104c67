//! npm and pnpm, and the `.npmrc` that Yarn and bun read too.

use outgate_matcher::Ecosystem;

use crate::registry::format::Format;
use crate::registry::role::Traffic;
use crate::registry::setting::{Setting, expand, plain_name, strip_prefix};
use crate::registry::{Audience, Encoding, Manager, Role, Roots, urls};

pub(super) const NPMRC: (&str, Format) = (
    "$NPM_CONFIG_USERCONFIG|$npm_config_userconfig|~/.npmrc\
     |/etc/npmrc|/usr/etc/npmrc|/usr/local/etc/npmrc\
     |$NPM_CONFIG_GLOBALCONFIG|$npm_config_globalconfig\
     |$NPM_CONFIG_PREFIX/etc/npmrc|$npm_config_prefix/etc/npmrc|$NVM_BIN/../etc/npmrc",
    Format::Npmrc,
);
pub(super) const AUDIT: &[&str] = &[
    "/**/-/npm/v1/security/advisories/bulk",
    "/**/-/npm/v1/security/audits/quick",
    "/**/-/npm/v1/security/audits",
];
pub(super) const NODE_ROOTS: &[&str] = &["NODE_EXTRA_CA_CERTS"];
/// Any of these programs may be Corepack's stand-in, which downloads the real one when it first runs.
pub(super) const PRELUDE: &str = "export npm_config_fetch_retries=0 pnpm_config_fetch_retries=0 \
    COREPACK_ENABLE_DOWNLOAD_PROMPT=0 COREPACK_ENABLE_AUTO_PIN=0";

pub(super) const NPM: Manager = Manager {
    name: "npm",
    ecosystem: Some(Ecosystem::Npm),
    commands: &["npm", "npx"],
    manifests: &["package.json"],
    lockfiles: &["package-lock.json", "npm-shrinkwrap.json"],
    settings: &[NPMRC],
    variables: &["npm_config_"],
    role,
    root_variables: NODE_ROOTS,
    caches: &["$NPM_CONFIG_CACHE|$npm_config_cache|~/.npm"],
    programs: &[
        "$NPM_CONFIG_PREFIX/bin/*|$npm_config_prefix/bin/*",
        "~/.npm/bin/*",
        "~/.npm/*/bin/*",
    ],
    cache_settings: &[("cache", "npm_config_cache")],
    package_caches: &[
        "$NPM_CONFIG_CACHE/_cacache|$npm_config_cache/_cacache|~/.npm/_cacache",
        "$NPM_CONFIG_CACHE/_npx|$npm_config_cache/_npx|~/.npm/_npx",
    ],
    no_extras: &[
        ("npm_config_audit", "false"),
        ("npm_config_fund", "false"),
        ("npm_config_update_notifier", "false"),
    ],
    prelude: PRELUDE,
    ask: "npm config get registry && { npm config list | grep -E '^@[^ ]+:registry = '; true; }",
    trial: r#"npm pack is-number --ignore-scripts --cache "$PWD/cache""#,
    download_posts: AUDIT,
    ..Manager::DEFAULT
};

/// The place of pnpm's store, if no setting names one.
pub(crate) const USUAL_PNPM_STORE: &str = "$PNPM_HOME/store|$XDG_DATA_HOME/pnpm/store";

pub(super) const PNPM: Manager = Manager {
    name: "pnpm",
    ecosystem: Some(Ecosystem::Npm),
    commands: &["pnpm", "pnpx"],
    manifests: &["package.json"],
    lockfiles: &["pnpm-lock.yaml", "pnpm-workspace.yaml"],
    settings: &[
        NPMRC,
        (
            "$XDG_CONFIG_HOME/pnpm/rc|$XDG_CONFIG_HOME/pnpm/auth.ini",
            Format::Npmrc,
        ),
        ("$XDG_CONFIG_HOME/pnpm/config.yaml", Format::Yaml),
    ],
    variables: &["npm_config_", "pnpm_config_", "PNPM_"],
    role,
    root_variables: NODE_ROOTS,
    caches: &[
        "$PNPM_HOME|$XDG_DATA_HOME/pnpm",
        "$npm_config_store_dir",
        "$pnpm_config_store_dir",
        "$npm_config_cache_dir",
        "$pnpm_config_cache_dir",
    ],
    programs: &[
        "$PNPM_HOME/*|$XDG_DATA_HOME/pnpm/*",
        "$PNPM_HOME/bin/*|$XDG_DATA_HOME/pnpm/bin/*",
    ],
    // pnpm 10 reads the first variable of each pair, and later releases read the second.
    cache_settings: &[
        ("store-dir", "npm_config_store_dir"),
        ("store-dir", "pnpm_config_store_dir"),
        ("cache-dir", "npm_config_cache_dir"),
        ("cache-dir", "pnpm_config_cache_dir"),
    ],
    package_caches: &[
        "$npm_config_store_dir|$pnpm_config_store_dir",
        USUAL_PNPM_STORE,
        "$npm_config_cache_dir|$pnpm_config_cache_dir|$XDG_CACHE_HOME/pnpm",
    ],
    no_extras: &[("pnpm_config_update_notifier", "false")],
    prelude: PRELUDE,
    ask: r#"pnpm config get registry && { pnpm config list | grep -E '^ *"?@[^ ]+:registry'; true; }"#,
    trial: "echo {} >package.json && pnpm add is-number --ignore-scripts --store-dir store --config.cache-dir=cache",
    download_posts: AUDIT,
    ..Manager::DEFAULT
};

pub(super) fn role(setting: &Setting<'_>) -> Option<Role> {
    let key = without_prefix(setting.key());
    // A setting for one registry is written `//HOST/PATH/:NAME`, and one for a scope `@SCOPE:NAME`.
    let (subject, name) = key.rsplit_once(':').unwrap_or(("", key));
    let login = |encoding| Role::encoded_login(audience(setting, subject), encoding);
    Some(match plain_name(name).as_str() {
        "authtoken" | "auth" | "token" => login(Encoding::Plain),
        "password" => login(Encoding::Base64),
        "registry" => Role::Registry,
        "proxy" => setting.as_proxy(Traffic::Any),
        "httpproxy" => setting.as_proxy(Traffic::Http),
        "httpsproxy" => setting.as_proxy(Traffic::Https),
        "noproxy" => Role::NoProxy(setting.value()),
        "cafile" => setting.as_roots(),
        "ca" => Role::Roots(Roots::Inline(setting.value().replace(r"\n", "\n"))),
        _ if setting.keys().first() == Some(&"registries") && !setting.is_named_like_a_secret() => {
            Role::Registry
        }
        _ => return None,
    })
}

/// The registry that the settings name for packages with no scope.
pub(super) fn main_registry(setting: &Setting<'_>) -> Option<String> {
    registry_at(setting, "registry")
}

fn registry_at(setting: &Setting<'_>, key: &str) -> Option<String> {
    setting.find(|other| without_prefix(other.key()).eq_ignore_ascii_case(key))
}

fn audience(setting: &Setting<'_>, subject: &str) -> Audience {
    if subject.starts_with("//") {
        return Audience::Url(url_of(setting, subject));
    }
    if subject.starts_with('@') {
        return Audience::url_or_unknown(registry_at(setting, &format!("{subject}:registry")));
    }
    // pnpm's YAML puts a login in a table that is named for its registry.
    let mut tables = setting.entry.keys.iter();
    if let Some(url) = tables.find(|key| !urls::targets(key).is_empty()) {
        return Audience::Url(url.clone());
    }
    Audience::url_or_default(main_registry(setting))
}

/// `location` has no scheme. It is taken for HTTPS, unless a registry in the settings says otherwise.
pub(super) fn url_of(setting: &Setting<'_>, location: &str) -> String {
    let mut location = location.to_owned();
    if setting.source.is_trusted {
        location = expand(&location, setting.context);
    }
    let in_the_clear = format!("http:{}", location.trim_end_matches('/'));
    let mut settings = setting.all();
    if settings.any(|other| other.entry.value.trim_end_matches('/') == in_the_clear) {
        return in_the_clear;
    }
    format!("https:{location}")
}

fn without_prefix(key: &str) -> &str {
    let prefixes = ["npm_config_", "pnpm_config_"];
    let rest = prefixes.iter().find_map(|prefix| strip_prefix(key, prefix));
    rest.unwrap_or(key)
}
