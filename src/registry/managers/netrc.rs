//! `.netrc`, which several managers take their logins from.

use crate::registry::format::Format;
use crate::registry::setting::Setting;
use crate::registry::{Audience, Role, urls};

pub(super) const NETRC: (&str, Format) = ("$NETRC|~/.netrc", Format::Netrc);

pub(in crate::registry) fn role(setting: &Setting<'_>) -> Role {
    let [_, machine, field] = setting.keys()[..] else {
        return Role::Secret;
    };
    // Without a password, the user's name is a token.
    let password = setting.sibling("password").unwrap_or_default();
    let secret_field = if urls::is_no_password(&password) {
        "login"
    } else {
        "password"
    };
    if field != secret_field {
        return Role::Plain;
    }
    // apt allows a scheme, a port and a path in a machine's name.
    Role::login(if machine.is_empty() {
        Audience::Unknown
    } else if machine.contains("://") {
        Audience::Url(machine.to_owned())
    } else if machine.contains([':', '/']) {
        Audience::Url(format!("https://{machine}"))
    } else {
        Audience::Machine(machine.to_owned())
    })
}
