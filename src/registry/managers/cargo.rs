//! cargo, and rustup, which installs the toolchain that a project pins.

use outgate_matcher::Ecosystem;

use crate::registry::format::{Entry, Format};
use crate::registry::role::Traffic;
use crate::registry::setting::{Setting, plain_name};
use crate::registry::{Audience, HostsFrom, Manager, Role};

/// What cargo's settings call the registry that the trial fetches from.
const DEFAULT_SOURCE: &str = "crates-io";
const REGISTRY_CACHE: &str = "$CARGO_HOME/registry|~/.cargo/registry";
const RUSTUP_HOME: &str = "$RUSTUP_HOME|~/.rustup";

pub(super) const CARGO: Manager = Manager {
    name: "cargo",
    ecosystem: Some(Ecosystem::Cargo),
    manifests: &["Cargo.toml"],
    lockfiles: &["Cargo.lock"],
    settings: &[(
        "$CARGO_HOME/config.toml|~/.cargo/config.toml|$CARGO_HOME/config|~/.cargo/config\
         |$CARGO_HOME/credentials.toml|~/.cargo/credentials.toml\
         |$CARGO_HOME/credentials|~/.cargo/credentials",
        Format::Toml,
    )],
    variables: &[
        "CARGO_REGISTR",
        "CARGO_HOME",
        "CARGO_HTTP_",
        "CARGO_NET_",
        "RUSTUP_",
    ],
    role,
    is_include,
    caches: &["$CARGO_HOME|~/.cargo"],
    programs: &["$CARGO_INSTALL_ROOT/bin/*|$CARGO_HOME/bin/*|~/.cargo/bin/*"],
    // With this, a toolchain that is missing fails at its host, which the summary then names.
    installations: &[RUSTUP_HOME],
    package_caches: &[REGISTRY_CACHE],
    cold: &[REGISTRY_CACHE],
    prelude: "export CARGO_NET_RETRY=0",
    ask: "cargo --version",
    hosts_from: HostsFrom::Settings,
    trial: r#"mkdir src && : >src/lib.rs &&
        printf '[package]\nname="trial"\nversion="0.0.0"\n[dependencies]\nitoa="1"\n' >Cargo.toml &&
        cargo fetch"#,
    ..Manager::DEFAULT
};

pub(super) const RUSTUP: Manager = Manager {
    name: "rustup",
    variables: &["RUSTUP_"],
    role: |setting| (setting.key() == "RUSTUP_DIST_SERVER").then_some(Role::Registry),
    installations: &[RUSTUP_HOME],
    prelude: "export RUSTUP_MAX_RETRIES=0",
    ask: "command -v rustup >/dev/null || exit 127",
    hosts_from: HostsFrom::Settings,
    // No toolchain is tiny, so this asks for one that does not exist. That answer is a success.
    trial: r#"RUSTUP_HOME=$PWD/rustup rustup toolchain install --no-self-update 1.50.99 >answer 2>&1
        cat answer; grep -qiE 'nonexistent|no release found|404' answer"#,
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    if let Some(registry) = registry_with(setting, "token") {
        return Some(Role::login(audience(setting, &registry)));
    }
    if registry_with(setting, "index").is_some() {
        return Some(Role::Registry);
    }
    Some(match setting.keys().as_slice() {
        // The default registry's token is only ever used to publish.
        ["registry", "token"] | ["CARGO_REGISTRY_TOKEN"] => Role::Secret,
        ["source", _, "registry"] => Role::Registry,
        ["http", "proxy"] | ["CARGO_HTTP_PROXY"] => setting.as_proxy(Traffic::Any),
        ["http", "cainfo"] | ["CARGO_HTTP_CAINFO"] => setting.as_roots(),
        _ => return None,
    })
}

fn is_include(entry: &Entry) -> bool {
    entry.keys.first().is_some_and(|key| key == "include")
}

/// The registry's plain name, if the setting is `registries.NAME.FIELD` or the variable for that.
fn registry_with(setting: &Setting<'_>, field: &str) -> Option<String> {
    match setting.keys().as_slice() {
        ["registries", name, key] if *key == field => Some(plain_name(name)),
        [variable] => {
            let rest = plain_name(variable.strip_prefix("CARGO_REGISTRIES_")?);
            rest.strip_suffix(field).map(str::to_owned)
        }
        _ => None,
    }
}

/// cargo sends a token to its registry's index, and to the host of that registry's files.
fn audience(setting: &Setting<'_>, registry: &str) -> Audience {
    let index = setting.find(|other| registry_with(other, "index").as_deref() == Some(registry));
    let Some(index) = index else {
        return Audience::Unknown;
    };
    // Discovery fetches from the registry that replaces the default one, so its hosts are known.
    let replacement =
        setting.find(|other| other.keys() == ["source", DEFAULT_SOURCE, "replace-with"]);
    if replacement.is_some_and(|name| plain_name(&name) == registry) {
        return Audience::UrlAndItsFiles(index);
    }
    Audience::Url(index)
}
