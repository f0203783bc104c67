//! git is no package manager, and `--registry` does not list it. Its settings hold logins all the same.

use crate::registry::format::{Entry, Format};
use crate::registry::setting::Setting;
use crate::registry::{Manager, Role, mentions_a_secret};

pub(in crate::registry) const GIT: Manager = Manager {
    name: "git",
    settings: &[(
        "$GIT_CONFIG_GLOBAL|~/.gitconfig|$XDG_CONFIG_HOME/git/config\
         |$GIT_CONFIG_SYSTEM|/etc/gitconfig",
        Format::Git,
    )],
    role,
    is_include,
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    Some(match setting.keys().as_slice() {
        ["http" | "https" | "remote", .., "proxy"] => Role::PartOfProxy,
        // A helper may be a shell command that prints the password.
        ["credential", .., "helper"] if mentions_a_secret(&setting.entry.value) => Role::Secret,
        ["user", "signingkey"] | ["http", .., "sslkey" | "emptyauth" | "proactiveauth"] => {
            Role::Plain
        }
        _ => return None,
    })
}

fn is_include(entry: &Entry) -> bool {
    match entry.keys.as_slice() {
        [section, .., key] => (section == "include" || section == "includeif") && key == "path",
        _ => false,
    }
}
