//! Gradle.
//!
//! Its settings are programs, which tie a login to a repository in any way they like. So a login's
//! host is known only where one URL, and no other, stands close to it.

use super::java;
use crate::registry::format::Format;
use crate::registry::setting::{Setting, plain_name};
use crate::registry::{Audience, Manager, Role, urls};

const VARIABLE_PREFIX: &str = "ORG_GRADLE_PROJECT_";
/// How the name of a repository's secret ends, after the name of the repository.
const SECRET_ENDINGS: &[&str] = &["password", "pass", "token", "apikey", "key"];

pub(super) const GRADLE: Manager = Manager {
    name: "gradle",
    manifests: &["build.gradle", "build.gradle.kts"],
    lockfiles: &["settings.gradle", "settings.gradle.kts"],
    settings: &[
        (
            "$GRADLE_USER_HOME/gradle.properties|~/.gradle/gradle.properties",
            Format::JavaProperties,
        ),
        (
            "$GRADLE_USER_HOME/init.gradle|~/.gradle/init.gradle\
             |$GRADLE_USER_HOME/init.d|~/.gradle/init.d\
             |$GRADLE_USER_HOME/init.gradle.kts|~/.gradle/init.gradle.kts",
            Format::Script,
        ),
    ],
    variables: &[
        "GRADLE_",
        VARIABLE_PREFIX,
        "JAVA_OPTS",
        "JAVA_TOOL_OPTIONS",
        "JDK_JAVA_OPTIONS",
        "_JAVA_OPTIONS",
    ],
    role,
    runs_on_java: true,
    caches: &["$GRADLE_USER_HOME|~/.gradle"],
    cold: &["$GRADLE_USER_HOME/caches|~/.gradle/caches"],
    // A Gradle that some wrapper installed outside any sandbox is the user's own too.
    prelude: r#"for bin in "${GRADLE_USER_HOME:-$HOME/.gradle}"/wrapper/dists/*/*/*/bin; do PATH=$PATH:$bin; done"#,
    ask: "command -v gradle >/dev/null || exit 127",
    if_missing: "./gradlew is the project's own, so it cannot be asked. ",
    trial: r#"echo 'repositories { mavenCentral() }; configurations { trial }
        dependencies { trial "org.sonatype.oss:oss-parent:7@pom" }
        task fetch { doLast { configurations.trial.resolve() } }' >build.gradle && : >settings.gradle &&
        gradle --no-daemon fetch"#,
    ..Manager::DEFAULT
};

fn role(setting: &Setting<'_>) -> Option<Role> {
    if let Some(role) = java::role(setting) {
        return Some(role);
    }
    let value = &setting.entry.value;
    let is_script = setting.format() == Format::Script;
    // This is code that fetches a value from somewhere else.
    if is_script && (value.starts_with('$') || value.starts_with("Bearer $")) {
        return Some(Role::Plain);
    }
    if !setting.is_named_like_a_secret() {
        let names_a_host = !urls::targets(value).is_empty();
        return names_a_host.then_some(Role::Registry);
    }
    if setting.name_after(VARIABLE_PREFIX).starts_with("signing") {
        return Some(Role::Secret);
    }
    let url = if is_script {
        url_in_closest_block(setting)
    } else {
        url_of_property(setting)
    };
    Some(Role::login(Audience::url_or_unknown(url)))
}

fn url_in_closest_block(setting: &Setting<'_>) -> Option<String> {
    let (_, mut blocks) = setting.entry.keys.split_last()?;
    loop {
        let entries = setting.source.document.entries.iter();
        let in_block = entries.filter(|entry| entry.keys.starts_with(blocks));
        let found = origins(in_block.map(|entry| entry.value.as_str()));
        if !found.is_empty() {
            return the_only(found);
        }
        blocks = blocks.split_last()?.1;
    }
}

/// `ownPassword` is for `ownUrl`, or else for the one host of the init scripts that mention it.
fn url_of_property(setting: &Setting<'_>) -> Option<String> {
    let key = setting.key();
    let property = key.strip_prefix(VARIABLE_PREFIX).unwrap_or(key);
    let name = plain_name(property);
    let repository = SECRET_ENDINGS.iter().find_map(|end| name.strip_suffix(end));
    let mut namesakes = Vec::new();
    let mut in_scripts = Vec::new();
    for other in setting.all() {
        let value = other.entry.value.as_str();
        if !value.contains("://") {
            continue;
        }
        if other.format() == Format::Script {
            if other.source.document.text().contains(property) {
                in_scripts.push(value);
            }
        } else if let Some(repository) = repository
            && !repository.is_empty()
            && is_named_for(other.key(), repository)
        {
            namesakes.push(value);
        }
    }
    the_only(origins(namesakes)).or_else(|| the_only(origins(in_scripts)))
}

/// Whether `key` starts with the plain name `repository`, as whole words. So `gitToken` is not
/// taken for the login of `githubUrl`.
fn is_named_for(key: &str, repository: &str) -> bool {
    let key = key.strip_prefix(VARIABLE_PREFIX).unwrap_or(key);
    if !plain_name(key).starts_with(repository) {
        return false;
    }
    let mut plain_characters = key.char_indices().filter(|(_, c)| !"-_".contains(*c));
    let Some((end, next)) = plain_characters.nth(repository.chars().count()) else {
        return true;
    };
    let (start, rest) = key.split_at(end);
    let is_at_a_sign = !start.ends_with(char::is_alphanumeric) || !next.is_alphanumeric();
    let is_at_a_capital = !start.ends_with(char::is_uppercase) && next.is_uppercase();
    is_at_a_sign || is_at_a_capital || rest.eq_ignore_ascii_case("url")
}

fn origins<'a>(values: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let found = values.into_iter().flat_map(urls::find);
    found.map(|url| url.origin()).collect()
}

fn the_only(mut origins: Vec<String>) -> Option<String> {
    origins.dedup();
    let [only] = origins.try_into().ok()?;
    Some(only)
}
