//! Corepack, which downloads the pnpm or Yarn that a project pins.

use super::npm;
use crate::registry::setting::Setting;
use crate::registry::{Audience, HostsFrom, Manager, Role};

const REGISTRY: &str = "COREPACK_NPM_REGISTRY";

pub(super) const COREPACK: Manager = Manager {
    name: "corepack",
    variables: &["COREPACK_"],
    role,
    root_variables: npm::NODE_ROOTS,
    caches: &["$COREPACK_HOME"],
    prelude: npm::PRELUDE,
    ask: "corepack --version",
    hosts_from: HostsFrom::Settings,
    // By default pnpm, Yarn 1 and the later Yarn each come from another host.
    trial: "export COREPACK_HOME=$PWD/corepack; failed=0
        for release in pnpm@9.15.9 yarn@1.22.22 yarn@4.5.0; do corepack pack $release || failed=1; done
        exit $failed",
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    match setting.key() {
        REGISTRY => Some(Role::Registry),
        "COREPACK_NPM_TOKEN" | "COREPACK_NPM_PASSWORD" => {
            let url = setting.find(|other| other.key() == REGISTRY);
            Some(Role::login(Audience::url_or_unknown(url)))
        }
        _ => None,
    }
}
