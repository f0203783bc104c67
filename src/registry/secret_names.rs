//! Tells from its name whether a variable or a setting holds a secret.

/// A name holds a secret if one of these stands anywhere in it.
const PARTS: &[&str] = &["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL"];
/// The same if one of these is a whole word of the name.
const WORDS: &[&str] = &["AUTH", "AUTHORIZATION", "PAT", "PWD", "JWT", "COOKIE"];
/// The same if a word of the name ends with one of these.
const ENDINGS: &[&str] = &["KEY", "KEYS", "TOKEN", "TOKENS", "PASS"];
const HARMLESS_NAMES: &[&str] = &["PWD", "COREPACK_INTEGRITY_KEYS", "NPM_CONFIG_ALWAYS_AUTH"];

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

#[cfg(test)]
mod tests {
    use super::looks_secret;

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
