//! Maven.

use super::java::{self, ProxyParts};
use crate::registry::format::Format;
use crate::registry::role::Traffic;
use crate::registry::setting::Setting;
use crate::registry::{Audience, Encoding, HostsFrom, Manager, Role};

pub(super) const MAVEN: Manager = Manager {
    name: "maven",
    commands: &["mvn"],
    manifests: &["pom.xml"],
    settings: &[(
        "~/.m2/settings.xml|/etc/maven/settings.xml\
         |$MAVEN_HOME/conf/settings.xml|$M2_HOME/conf/settings.xml",
        Format::MavenXml,
    )],
    closed_logins: &["~/.m2/settings-security.xml"],
    variables: &[
        "MAVEN_",
        "JAVA_TOOL_OPTIONS",
        "JDK_JAVA_OPTIONS",
        "_JAVA_OPTIONS",
    ],
    role,
    runs_on_java: true,
    caches: &["~/.m2"],
    // A Maven that some wrapper installed outside any sandbox is the user's own too.
    prelude: r#"dists=${MAVEN_USER_HOME:-$HOME/.m2}/wrapper/dists
        for bin in "$dists"/*/*/bin "$dists"/*/*/*/bin; do PATH=$PATH:$bin; done"#,
    ask: "command -v mvn >/dev/null || exit 127",
    hosts_from: HostsFrom::Settings,
    if_missing: "./mvnw is the project's own, so it cannot be asked. ",
    // Resolving a parent needs no plugin.
    trial: r#"echo '<project><modelVersion>4.0.0</modelVersion><artifactId>trial</artifactId><packaging>pom</packaging>
        <parent><groupId>org.sonatype.oss</groupId><artifactId>oss-parent</artifactId><version>7</version></parent>
        </project>' >pom.xml && mvn --batch-mode -Dmaven.repo.local="$PWD/repository" validate"#,
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    Some(match setting.keys().as_slice() {
        ["servers", server, "password"] => {
            let value = &setting.entry.value;
            let is_encrypted =
                !value.starts_with('$') && value.contains('{') && value.ends_with('}');
            let encoding = if is_encrypted {
                Encoding::Encrypted
            } else {
                Encoding::Plain
            };
            Role::encoded_login(audience(setting, server), encoding)
        }
        ["servers", server, .., "httpHeaders", _, "value"] if is_secret_header(setting) => {
            Role::login(audience(setting, server))
        }
        ["servers", _, "passphrase"] | ["profiles", _, "properties", "gpg.passphrase"] => {
            Role::Secret
        }
        ["servers", _, "privateKey"] => Role::Plain,
        ["proxies", proxy] => proxy_role(setting, proxy),
        ["proxies", _, "nonProxyHosts"] => java::no_proxy(&setting.value()),
        ["proxies", _, _] => Role::PartOfProxy,
        _ if is_repositorys_url(setting) => Role::Registry,
        _ => return java::role(setting),
    })
}

/// A header that is not known to be harmless may be a login under any name.
fn is_secret_header(setting: &Setting<'_>) -> bool {
    let name = setting.sibling("name").unwrap_or_default().to_lowercase();
    name != "user-agent" && !name.starts_with("accept")
}

/// A server's login is for the mirror or the repository that has the same id.
fn audience(setting: &Setting<'_>, server: &str) -> Audience {
    let Some(id) = setting.in_same_source(|entry| entry.keys == ["servers", server, "id"]) else {
        return Audience::Unknown;
    };
    let url = setting
        .find(|other| is_repositorys_url(other) && other.sibling("id").as_ref() == Some(&id));
    Audience::url_or_unknown(url)
}

fn is_repositorys_url(setting: &Setting<'_>) -> bool {
    let is_url = matches!(
        setting.keys().as_slice(),
        ["mirrors", _, "url"]
            | [
                "profiles",
                _,
                "repositories" | "pluginRepositories",
                _,
                "url"
            ]
    );
    // The stock file refuses plain HTTP with a mirror that is blocked.
    is_url && setting.sibling("blocked").as_deref() != Some("true")
}

fn proxy_role(setting: &Setting<'_>, proxy: &str) -> Role {
    let part = |name| setting.in_same_source(|entry| entry.keys == ["proxies", proxy, name]);
    let Some(host) = part("host") else {
        return Role::PartOfProxy;
    };
    if part("active").is_some_and(|active| !active.eq_ignore_ascii_case("true")) {
        return Role::PartOfProxy;
    }
    // Maven falls back to the proxy for HTTP when it has none for HTTPS.
    let traffic = match part("protocol").as_deref() {
        Some("https") => Traffic::Https,
        _ => Traffic::Any,
    };
    let parts = ProxyParts {
        host,
        port: part("port").unwrap_or("8080".to_owned()),
        user: part("username"),
        password: part("password"),
    };
    Role::Proxy(traffic, parts.url())
}
