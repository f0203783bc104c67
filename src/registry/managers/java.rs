//! The JVM's own properties, which Maven and Gradle both heed.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::registry::format::{Document, Edit, Format};
use crate::registry::role::Traffic;
use crate::registry::secret_names::is_secret_setting;
use crate::registry::setting::{Setting, is_switch};
use crate::registry::{Role, Roots, Source};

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

/// The edits that cut the secrets from a value which is a JVM's command line, as Gradle's
/// `org.gradle.jvmargs` is.
pub(crate) fn secret_options(value: &str, source: &Source) -> Vec<Edit> {
    let is_for_java = source.readers.iter().any(|manager| manager.runs_on_java);
    if !is_for_java || !value.contains("-D") {
        return Vec::new();
    }
    let Ok(options) = Document::parse(Format::JavaOptions, value.as_bytes()) else {
        return vec![Edit::cut(0..value.len())];
    };
    let mut edits = Vec::new();
    for option in &options.entries {
        if is_secret_setting(option) && !is_switch(option) && option.keys != [STORE_PASSWORD] {
            edits.push(options.remove(option));
        }
    }
    edits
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
