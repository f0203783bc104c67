//! Yarn 1, and the later Yarn with its own YAML settings.

use outgate_matcher::Ecosystem;

use super::npm;
use crate::registry::format::Format;
use crate::registry::role::Traffic;
use crate::registry::setting::Setting;
use crate::registry::{Audience, Encoding, Manager, Role};

pub(super) const YARN: Manager = Manager {
    name: "yarn",
    ecosystem: Some(Ecosystem::Npm),
    manifests: &["package.json"],
    lockfiles: &["yarn.lock"],
    settings: &[
        npm::NPMRC,
        ("~/.yarnrc", Format::Yarnrc),
        ("~/.yarnrc.yml", Format::Yaml),
        // Yarn 1 takes /usr/local/share for root's home.
        ("/usr/local/share/.yarnrc", Format::Yarnrc),
        ("/usr/local/share/.npmrc", Format::Npmrc),
    ],
    variables: &["npm_config_", "YARN_"],
    role,
    root_variables: npm::NODE_ROOTS,
    caches: &[
        "$YARN_CACHE_FOLDER",
        "$YARN_GLOBAL_FOLDER",
        "~/.yarn",
        "$XDG_DATA_HOME/yarn",
    ],
    caches_when_named: &["/usr/local/share/.cache/yarn"],
    programs: &["~/.yarn/bin/*"],
    cache_settings: &[
        ("cache-folder", "YARN_CACHE_FOLDER"),
        ("global-folder", "YARN_GLOBAL_FOLDER"),
    ],
    package_caches: &[
        "$YARN_CACHE_FOLDER|$XDG_CACHE_HOME/yarn|/usr/local/share/.cache/yarn",
        "$YARN_GLOBAL_FOLDER|$XDG_DATA_HOME/yarn/berry|~/.yarn/berry",
    ],
    varying_program: Some("yarn"),
    prelude: npm::PRELUDE,
    ask: r#"version=$(yarn --version) && case $version in
        1.*) yarn config list | sed -n "s/^ *'@[^ ]*:registry'//p" ;;
        *) yarn config get npmRegistryServer &&
            { yarn config get npmScopes --json | grep -o '"npmRegistryServer":"[^"]*"'; true; } ;;
        esac"#,
    trial: r#"echo {} >package.json && case $(yarn --version) in
        1.*) yarn add is-number --ignore-scripts --non-interactive --cache-folder cache ;;
        *) YARN_ENABLE_TELEMETRY=0 YARN_HTTP_RETRY=0 YARN_GLOBAL_FOLDER=$PWD/global \
            YARN_CACHE_FOLDER=$PWD/cache yarn add is-number --mode=skip-build ;;
        esac"#,
    download_posts: npm::AUDIT,
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    Some(match setting.name_after("YARN_").as_str() {
        "npmauthtoken" => Role::login(audience(setting)),
        "npmauthident" => Role::encoded_login(audience(setting), Encoding::Pair),
        "npmregistryserver" | "registry" => Role::Registry,
        "proxy" => setting.as_proxy(Traffic::Any),
        "httpproxy" => setting.as_proxy(Traffic::Http),
        "httpsproxy" => setting.as_proxy(Traffic::Https),
        "cafile" | "cafilepath" | "httpscafilepath" => setting.as_roots(),
        _ => return npm::role(setting),
    })
}

fn audience(setting: &Setting<'_>) -> Audience {
    let main_registry = || {
        setting.find(|other| {
            other.entry.keys.len() == 1 && other.name_after("YARN_") == "npmregistryserver"
        })
    };
    match setting.keys().as_slice() {
        ["npmRegistries", location, _] if location.starts_with("//") => {
            Audience::Url(npm::url_of(setting, location))
        }
        ["npmRegistries", url, _] => Audience::Url((*url).to_owned()),
        // A scope with no server of its own may have one in the project's settings.
        ["npmScopes", _, _] => Audience::url_or_unknown(setting.sibling("npmRegistryServer")),
        _ => Audience::url_or_default(main_registry()),
    }
}
