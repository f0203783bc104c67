//! RubyGems and Bundler.

use crate::registry::format::Format;
use crate::registry::role::Traffic;
use crate::registry::setting::Setting;
use crate::registry::{Audience, Encoding, Manager, Role};

/// Bundler's other settings with a dot in their names. Each starts like this.
const NOT_HOSTS: &[&str] = &["build.", "gem.", "local.", "mirror.", "cache.", "plugins."];

pub(super) const GEM: Manager = Manager {
    name: "gem",
    commands: &["gem", "bundle"],
    manifests: &["Gemfile"],
    lockfiles: &["Gemfile.lock"],
    settings: &[(
        "$GEMRC|~/.gemrc|$XDG_CONFIG_HOME/gem/gemrc|/etc/gemrc",
        Format::Yaml,
    )],
    logins: &[(
        "$BUNDLE_USER_CONFIG|$BUNDLE_USER_HOME/config|~/.bundle/config",
        Format::Yaml,
    )],
    variables: &["GEM_", "GEMRC", "BUNDLE_"],
    role,
    caches: &["~/.gem", "$XDG_DATA_HOME/gem"],
    programs: &["~/.gem/ruby/*/bin/*", "$XDG_DATA_HOME/gem/ruby/*/bin/*"],
    ask: "gem sources --list",
    trial: "GEM_SPEC_CACHE=$PWD/specs gem fetch ruby2_keywords && ls ./*.gem",
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    if let Some(audience) = bundlers_host(setting) {
        return Some(Role::encoded_login(audience, Encoding::AsInUrl));
    }
    // A key in `.gemrc` may be a Ruby symbol, which starts with a colon.
    Some(
        match setting.name_after("BUNDLE_").trim_start_matches(':') {
            "sources" => Role::Registry,
            "gemhostapikey" | "rubygemsapikey" => Role::Secret,
            "httpproxy" if setting.entry.value != ":no_proxy" => setting.as_proxy(Traffic::Any),
            "sslcacert" => setting.as_roots(),
            _ => return None,
        },
    )
}

/// Bundler names a login for its host or URL, with `__` for a dot and `___` for a hyphen.
fn bundlers_host(setting: &Setting<'_>) -> Option<Audience> {
    let name = setting.key().strip_prefix("BUNDLE_")?.to_lowercase();
    let name = name.replace("___", "-").replace("__", ".");
    if NOT_HOSTS.iter().any(|start| name.starts_with(start)) && name.matches('.').count() == 1 {
        return None;
    }
    // A host may be called `mirror.example.com` too. Then the value is its login.
    let describes_a_mirror = name.starts_with("mirror.")
        && (setting.value().contains("://") || name.ends_with("fallback_timeout"));
    if describes_a_mirror || !(name.contains('.') || name == "localhost") {
        return None;
    }
    if name.contains("://") {
        return Some(Audience::Url(name));
    }
    Some(Audience::Machine(name))
}
