//! apt.

use crate::registry::format::Format;
use crate::registry::role::Traffic;
use crate::registry::setting::Setting;
use crate::registry::{Manager, Role};

pub(super) const APT: Manager = Manager {
    name: "apt",
    commands: &["apt", "apt-get"],
    settings: &[(
        "/etc/apt/sources.list|/etc/apt/sources.list.d",
        Format::UrlList,
    )],
    options: &[(
        "$APT_CONFIG|/etc/apt/apt.conf|/etc/apt/apt.conf.d",
        Format::Script,
    )],
    logins: &[("/etc/apt/auth.conf|/etc/apt/auth.conf.d", Format::Netrc)],
    variables: &["APT_CONFIG"],
    role,
    caches_when_named: &["/var/cache/apt", "/var/lib/apt/lists"],
    ask: "apt-get --print-uris update",
    // Each source's release file shows where it redirects to.
    trial: r#"fetch() { /usr/lib/apt/apt-helper -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=0 \
            download-file "$1" "$(mktemp -u)"; }
        for url in $(apt-get --print-uris update | sed -n "s/^'\(http.*\)InRelease'.*/\1/p"); do
        fetch "${url}InRelease" || fetch "${url}Release" || exit; done"#,
    ..Manager::DEFAULT
};

/// A name is written `Acquire::https::Proxy`, or with its first parts as blocks around it.
fn role(setting: &Setting<'_>) -> Option<Role> {
    let name = setting.key().to_lowercase();
    let parts: Vec<_> = name.split("::").collect();
    Some(match parts.as_slice() {
        [.., "https", "proxy"] => setting.as_proxy(Traffic::Https),
        [.., "proxy", host] if setting.is_switch() => Role::NoProxy((*host).to_owned()),
        [.., "ftp", "proxy"] => Role::PartOfProxy,
        [.., "proxy"] | [.., "proxy", _] => setting.as_proxy(Traffic::Any),
        [.., "cainfo"] => setting.as_roots(),
        // Its logins are in `auth.conf` and in URLs, and never under a name.
        _ => Role::Plain,
    })
}
