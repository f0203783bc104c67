//! The JVM's own properties, which Maven and Gradle both heed.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::registry::role::Traffic;
use crate::registry::setting::Setting;
use crate::registry::{Role, Roots};

/// How `gradle.properties` marks a property as the JVM's.
const GRADLES_PREFIX: &str = "systemProp.";
const STORE_PASSWORD: &str = "javax.net.ssl.trustStorePassword";

/// A proxy as Java describes one.
pub(super) struct ProxyParts {
    pub(super) host: String,
    pub(super) port: String,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
}

pub(super) fn role(setting: &Setting<'_>) -> Option<Role> {
    let name = property_name(setting);
    if name == "javax.net.ssl.trustStore" {
        return Some(Role::Roots(Roots::JavaStore {
            path: setting.value(),
            password: property(setting, STORE_PASSWORD),
        }));
    }
    // It guards only public certificates, and Java cannot read them without it.
    if name == STORE_PASSWORD {
        return Some(Role::Plain);
    }
    let (scheme, field) = name.split_once('.')?;
    let (traffic, default_port) = match scheme {
        "http" => (Traffic::Http, "80"),
        "https" => (Traffic::Https, "443"),
        _ => return None,
    };
    let part = |field| property(setting, &format!("{scheme}.{field}"));
    Some(match field {
        "proxyHost" if !setting.is_switch() => {
            let parts = ProxyParts {
                host: setting.value(),
                port: part("proxyPort").unwrap_or(default_port.to_owned()),
                user: part("proxyUser"),
                password: part("proxyPassword"),
            };
            Role::Proxy(traffic, parts.url())
        }
        "proxyPort" | "proxyUser" | "proxyPassword" => Role::PartOfProxy,
        "nonProxyHosts" => no_proxy(&setting.value()),
        _ => return None,
    })
}

pub(super) fn no_proxy(hosts: &str) -> Role {
    Role::NoProxy(hosts.replace('|', ","))
}

fn property_name<'a>(setting: &Setting<'a>) -> &'a str {
    let key = setting.key();
    key.strip_prefix(GRADLES_PREFIX).unwrap_or(key)
}

fn property(setting: &Setting<'_>, name: &str) -> Option<String> {
    let value = setting.find(|other| property_name(other) == name)?;
    Some(value.trim().to_owned())
}

impl ProxyParts {
    pub(super) fn url(&self) -> String {
        let mut login = String::new();
        if let Some(user) = &self.user {
            let password = self.password.as_deref().unwrap_or_default();
            let user = utf8_percent_encode(user, NON_ALPHANUMERIC);
            let password = utf8_percent_encode(password, NON_ALPHANUMERIC);
            login = format!("{user}:{password}@");
        }
        format!("http://{login}{}:{}", self.host.trim(), self.port)
    }
}
