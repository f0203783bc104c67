//! Which header fields carry keys, and how a placeholder is found in their values.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// A field is named like a key if its name ends in one of these.
const KEY_ENDINGS: &[&str] = &[
    "key",
    "token",
    "secret",
    "password",
    "auth",
    "authorization",
];
/// Such a name still holds no credential if one of these is a word of it. An origin may store these
/// fields or show them to others, and clients need to send their own values in them.
const OTHER_PURPOSES: &[&str] = &[
    "cache",
    "consistency",
    "continuation",
    "csrf",
    "csrftoken",
    "encryption",
    "idempotency",
    "info",
    "lock",
    "next",
    "page",
    "partition",
    "partitionkey",
    "public",
    "routing",
    "surrogate",
    "sync",
    "websocket",
    "xsrf",
];
/// A word that starts like this is one of those too.
const METADATA: &str = "meta";
/// These are known to log a client in, so a value of its own in one is refused. In any other field
/// that is named like a key, such as `X-Object-Key`, it may mean something else.
const KNOWN_KEYS: &[&str] = &[
    "api-key",
    "api-token",
    "apikey",
    "deploy-token",
    "job-token",
    "ocp-apim-subscription-key",
    "private-token",
    "x-access-token",
    "x-api-key",
    "x-api-token",
    "x-auth-key",
    "x-auth-token",
    "x-authorization",
    "x-goog-api-key",
    "x-nuget-apikey",
    "x-vault-token",
];
/// Outside `Authorization`, any other word before the placeholder could be the client's own key.
const COMMON_SCHEMES: &[&str] = &["basic", "bearer", "token"];
/// No scheme and no parameter has a name as long as this, and many tokens are longer.
const MAX_LABEL: usize = 24;

/// Why a field may be given a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carrier {
    Authorization,
    /// The credential lists it.
    Listed,
    NamedLikeKey,
}

/// `name` is in lower case.
pub(super) fn is_named_like_key(name: &str) -> bool {
    if !KEY_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        return false;
    }
    // CGI reads an underscore as a hyphen.
    let mut words = name.split(['-', '_']);
    !words.any(|word| word.starts_with(METADATA) || OTHER_PURPOSES.contains(&word))
}

/// `name` is in lower case.
pub(super) fn is_known_key(name: &str) -> bool {
    KNOWN_KEYS.contains(&name.replace('_', "-").as_str())
}

/// Returns the field's real value, if the `offered` one is the placeholder in a known wrapping.
/// Those wrappings leave no room for a token of the client's own.
pub(super) fn reveal(
    offered: &str,
    carrier: Carrier,
    placeholder: &str,
    secret: &str,
) -> Option<String> {
    // cargo sends its token with no scheme.
    let Some((scheme, token)) = offered.split_once(' ') else {
        return reveal_token(offered, carrier, placeholder, secret);
    };
    let is_common = |common: &&str| common.eq_ignore_ascii_case(scheme);
    let is_scheme = match carrier {
        Carrier::Authorization => is_label(scheme),
        Carrier::Listed | Carrier::NamedLikeKey => COMMON_SCHEMES.iter().any(is_common),
    };
    if !is_scheme {
        return None;
    }
    // npm's `_auth` is an encoded Basic pair, so the placeholder may stand for all of one.
    if let Some(real) = reveal_token(token.trim(), carrier, placeholder, secret) {
        return Some(format!("{scheme} {real}"));
    }
    reveal_in_basic_pair(&basic_pair(offered)?, placeholder, secret)
}

/// The placeholder may stand alone, or as the value of one parameter, as in `token="..."`.
fn reveal_token(token: &str, carrier: Carrier, placeholder: &str, secret: &str) -> Option<String> {
    if token == placeholder {
        return Some(secret.to_owned());
    }
    let (name, value) = token.split_once('=')?;
    if carrier == Carrier::NamedLikeKey || !is_label(name) {
        return None;
    }
    if value == placeholder {
        return Some(format!("{name}={secret}"));
    }
    if value == format!("\"{placeholder}\"") {
        return Some(format!("{name}=\"{secret}\""));
    }
    None
}

/// The placeholder may be the user, the password, or both.
fn reveal_in_basic_pair(pair: &str, placeholder: &str, secret: &str) -> Option<String> {
    let (user, password) = pair.split_once(':').unwrap_or((pair, ""));
    let real_pair = if user == placeholder {
        let password = password.replace(placeholder, secret);
        format!("{secret}:{password}")
    } else if password == placeholder {
        format!("{user}:{secret}")
    } else {
        return None;
    };
    Some(format!("Basic {}", BASE64_STANDARD.encode(real_pair)))
}

/// The decoded user and password, if `value` is in the Basic scheme.
pub(super) fn basic_pair(value: &str) -> Option<String> {
    let (scheme, encoded) = value.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    String::from_utf8(decoded).ok()
}

fn is_label(word: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    (1..=MAX_LABEL).contains(&word.len()) && word.bytes().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_names_for_keys_are_known() {
        for name in [
            "x-api-key",
            "x_api_key",
            "api-key",
            "apikey",
            "private-token",
            "x-auth-token",
            "x-goog-api-key",
            "x-nuget-apikey",
            "ocp-apim-subscription-key",
        ] {
            assert!(is_named_like_key(name), "{name}");
        }
    }

    #[test]
    fn fields_with_other_purposes_are_not_taken_for_keys() {
        for name in [
            "user-agent",
            "cookie",
            "npm-auth-type",
            "idempotency-key",
            "sec-websocket-key",
            "x-csrf-token",
            "x-amz-meta-api-key",
            "x-archive-meta01-key",
            "x-bz-info-key",
        ] {
            assert!(!is_named_like_key(name), "{name}");
        }
    }

    #[test]
    fn a_placeholder_is_found_in_each_wrapping() {
        for (carrier, offered) in [
            (Carrier::Authorization, "PH"),
            (Carrier::Authorization, "token PH"),
            (Carrier::Authorization, "DeepL-Auth-Key PH"),
            (Carrier::Authorization, "key=PH"),
            (Carrier::Authorization, "Token token=\"PH\""),
            (Carrier::NamedLikeKey, "PH"),
            (Carrier::NamedLikeKey, "Bearer PH"),
            (Carrier::Listed, "session=PH"),
        ] {
            let real = reveal(offered, carrier, "PH", "real");
            assert_eq!(real, Some(offered.replace("PH", "real")));
        }
    }

    #[test]
    fn nothing_of_the_clients_own_may_stand_beside_a_placeholder() {
        for (carrier, offered) in [
            (Carrier::Authorization, "Bearer mine"),
            (Carrier::Authorization, "Bearer mine PH"),
            (Carrier::Authorization, "Bearer PH, Bearer mine"),
            (Carrier::Authorization, "Token token=mine,other=PH"),
            (Carrier::Authorization, "mine, PH"),
            (Carrier::NamedLikeKey, "mine PH"),
            (Carrier::NamedLikeKey, "mine=PH"),
            (Carrier::NamedLikeKey, "PH,mine"),
            (Carrier::Listed, "session=mine; other=PH"),
        ] {
            assert_eq!(reveal(offered, carrier, "PH", "real"), None, "{offered}");
        }
    }
}
