//! Tells from its name whether a variable or a setting holds a secret.

use super::format::Entry;
use super::setting::{key_of, plain_name, strip_prefix};

/// A name holds a secret if one of these stands anywhere in it.
const PARTS: &[&str] = &["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL"];
/// The same if one of these is a whole word of the name.
const WORDS: &[&str] = &["AUTH", "AUTHORIZATION", "PAT", "PWD", "JWT", "COOKIE"];
/// The same if a word of the name ends with one of these.
const ENDINGS: &[&str] = &["KEY", "KEYS", "TOKEN", "TOKENS", "PASS"];
const HARMLESS_NAMES: &[&str] = &["PWD", "COREPACK_INTEGRITY_KEYS", "NPM_CONFIG_ALWAYS_AUTH"];

/// Settings that hold a secret although their names do not say so, in their plain form.
const SECRET_SETTINGS: &[&str] = &["authident", "extraheader", "httpheaders"];
/// The same for a name in camel case that ends with one of these, as `nexusPwd` does.
const CAMEL_CASE_ENDINGS: &[&str] = &["Pwd", "Pat", "Jwt"];
/// A setting whose plain name ends like this says where a secret is or how it is used.
const HARMLESS_ENDINGS: &[&str] = &[
    "file",
    "path",
    "dir",
    "helper",
    "provider",
    "providers",
    "command",
    "type",
    "url",
    "username",
    "user",
    "keyid",
    "keyname",
    "cachekeys",
    "alwaysauth",
    "bypass",
];
/// The keys in these tables are the names of packages or commands.
const TABLES_OF_NAMES: &[&str] = &[
    "alias",
    "credentialalias",
    "packageextensions",
    "overrides",
    "allowbuilds",
    "catalog",
    "extrabuilddependencies",
    "customchannels",
    "custommultichannels",
];
/// How the values of `Authorization` fields start.
const SCHEMES: &[&str] = &["bearer ", "authorization:", "private-token:"];
/// The samples in the comments of Maven's stock file. Covering that file would slow every start.
const SAMPLES: &[&str] = &[
    "proxypass",
    "repopwd",
    "/path/to/private/key",
    "optional; leave empty if not used.",
];

/// Whether a variable is named like a key, secret, token or password.
pub(crate) fn looks_secret(variable: &str) -> bool {
    let name = variable.to_ascii_uppercase();
    if is_harmless(&name) {
        return false;
    }
    if PARTS.iter().any(|part| name.contains(part)) {
        return true;
    }
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    words.any(|word| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

fn is_harmless(name: &str) -> bool {
    // git refuses to start if one of its numbered settings is missing.
    HARMLESS_NAMES.contains(&name)
        || name.starts_with("GIT_CONFIG_KEY_")
        || name.contains("CREDENTIAL_PROVIDER")
}

/// Whether an entry holds a secret, as far as that shows without knowing its manager.
pub(super) fn is_secret_setting(entry: &Entry) -> bool {
    let name = match entry.keys.as_slice() {
        [.., table, last] if last == "value" => table,
        _ => key_of(entry),
    };
    // In npm's `@scope:registry`, only the last part is the setting's name.
    let name = name.rsplit(':').next().unwrap_or(name);
    names_a_secret(name) || has_a_scheme(entry.value.trim_start())
}

/// Whether an entry's key is not the name of a setting, whatever it looks like.
pub(super) fn is_in_table_of_names(entry: &Entry) -> bool {
    // Deeper down, such a word is a name of the user's choice, as in `[registries.catalog]`.
    let table = match entry.keys.as_slice() {
        [first, table, _, ..] if first == "pip" => table,
        [table, _, ..] => table,
        _ => return false,
    };
    TABLES_OF_NAMES.contains(&plain_name(table).as_str())
}

/// Whether free text, such as a comment, gives a value to something that is named like a secret.
pub(crate) fn mentions_a_secret(text: &str) -> bool {
    let is_in_a_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
    let mut rest = text;
    while let Some(start) = rest.find(is_in_a_name) {
        let is_end_tag = rest[..start].ends_with("</");
        let from_name = &rest[start..];
        let length = from_name.find(|c| !is_in_a_name(c));
        let (name, after) = from_name.split_at(length.unwrap_or(from_name.len()));
        if !is_end_tag && is_given_a_value(name, after) && names_a_secret(name) {
            return true;
        }
        rest = after;
    }
    false
}

/// `after` is the text that follows `name`.
fn is_given_a_value(name: &str, after: &str) -> bool {
    let after = after.strip_prefix(['"', '\'']).unwrap_or(after);
    let after = after.trim_start_matches([' ', '\t']);
    let value = match after.strip_prefix(['=', ':', '>', '(']) {
        Some(value) => value.trim_start(),
        // Yarn 1 and Groovy need no sign between the two.
        None if name.starts_with('_') || after.starts_with(['"', '\'']) => after,
        None => return false,
    };
    let is_a_sample = SAMPLES.iter().any(|sample| {
        let rest = value.strip_prefix(sample);
        rest.is_some_and(|rest| rest.starts_with('<'))
    });
    !value.is_empty() && !is_a_sample
}

fn names_a_secret(setting: &str) -> bool {
    let plain = plain_name(setting);
    if HARMLESS_ENDINGS.iter().any(|end| plain.ends_with(end)) {
        return false;
    }
    looks_secret(setting)
        || CAMEL_CASE_ENDINGS.iter().any(|end| setting.ends_with(end))
        || SECRET_SETTINGS.iter().any(|name| plain.ends_with(name))
}

fn has_a_scheme(value: &str) -> bool {
    SCHEMES
        .iter()
        .any(|scheme| strip_prefix(value, scheme).is_some())
}

#[cfg(test)]
mod tests {
    use super::{looks_secret, mentions_a_secret};

    #[test]
    fn a_setting_that_is_commented_out_is_recognised() {
        for comment in [
            "; //example.com/:_authToken=x",
            "# \"//example.com/:_authToken\" \"x\"",
            "# npmAuthIdent: >-\n#   x",
            "<!-- <password>\nx</password> -->",
            "// password 'x'",
        ] {
            assert!(mentions_a_secret(comment), "{comment}");
        }
    }

    #[test]
    fn prose_about_secrets_is_not_taken_for_one() {
        for comment in [
            "# The token is set in CI.",
            "# Put your password:",
            "# keyfile = /etc/key.pem",
            "<!-- <password>repopwd</password> -->",
        ] {
            assert!(!mentions_a_secret(comment), "{comment}");
        }
    }

    #[test]
    fn names_of_secrets_are_recognised() {
        let names =
            "DEPLOY_TOKEN AWS_ACCESS_KEY_ID apikey PGPASSWORD MYSQL_PWD SSH_AUTH_SOCK GH_PAT KEY2";
        for name in names.split(' ') {
            assert!(looks_secret(name), "{name}");
        }
    }

    #[test]
    fn similar_names_are_not_taken_for_secrets() {
        let names =
            "PATH PWD OLDPWD GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM KEYBOARD GIT_CONFIG_KEY_0";
        for name in names.split(' ') {
            assert!(!looks_secret(name), "{name}");
        }
    }
}
