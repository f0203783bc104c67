//! Tokens that the client never sees: it sends a placeholder, and the proxy swaps in the value.

use std::fmt;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use outgate_matcher::{Action, Hosts, Origin, Pattern, Permit, Policy, Request, Rule, Target};

use crate::secrets::Secrets;
use crate::stream::Transport;
use crate::{Refusal, tls};

const PLACEHOLDER_PREFIX: &str = "outgate_";

const FOREIGN: Refusal =
    Refusal::Credential("the request carries a credential other than the placeholder");
const NOT_OVER_TLS: Refusal = Refusal::Credential("a credential is sent only over verified TLS");

/// A secret, the placeholder that stands for it, and the hosts that may receive it.
pub struct Credential {
    /// A policy that serves only as a set of patterns: it has a deny rule for each host.
    hosts: Policy,
    placeholder: String,
    secret: String,
    downloads_only: bool,
}

/// Why a credential cannot be brokered. It never holds the value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum CredentialError {
    #[error("its value is empty or holds a control character")]
    Value,
    #[error("it must be tied to named hosts, not to `*`")]
    EveryHost,
    #[error("{0}")]
    Hosts(#[from] outgate_matcher::PolicyError),
    #[error("the system gave no random bytes")]
    Random,
}

impl Credential {
    /// Ties `secret` to `hosts`, behind a new random placeholder.
    pub fn new(secret: &str, hosts: Vec<Pattern>) -> Result<Self, CredentialError> {
        let secret = secret.trim();
        if secret.is_empty() || secret.contains(char::is_control) {
            return Err(CredentialError::Value);
        }
        if hosts.iter().any(|pattern| pattern.hosts == Hosts::Any) {
            return Err(CredentialError::EveryHost);
        }
        let rules = hosts
            .into_iter()
            .map(|host| Rule::new(Action::Deny, host, Origin::default()));
        let hosts = Policy::from_rules(rules)?;
        let random = tls::random_bytes().map_err(|_| CredentialError::Random)?;
        let placeholder = format!("{PLACEHOLDER_PREFIX}{:032x}", u128::from_ne_bytes(random));
        Ok(Self {
            hosts,
            placeholder,
            secret: secret.to_owned(),
            downloads_only: false,
        })
    }

    /// Uses a chosen placeholder, so that replicas can agree on one.
    #[must_use]
    pub fn with_placeholder(mut self, placeholder: String) -> Self {
        self.placeholder = placeholder;
        self
    }

    /// Sends the secret only with requests that read. Others go on without it.
    #[must_use]
    pub fn for_downloads_only(mut self) -> Self {
        self.downloads_only = true;
        self
    }

    /// What the client is given in place of the secret.
    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }

    /// Whether `text` starts as the placeholders that [`Credential::new`] generates do.
    pub fn is_placeholder(text: &str) -> bool {
        text.starts_with(PLACEHOLDER_PREFIX)
    }

    pub(crate) fn applies_to(&self, target: &Target) -> bool {
        self.hosts.check_denied(target).is_err()
    }

    /// Returns the real value of an `Authorization` field, if `offered` holds the placeholder.
    fn reveal(&self, offered: &str) -> Option<String> {
        // cargo sends its token with no scheme.
        let (scheme, token) = match offered.split_once(' ') {
            Some((scheme, token)) => (scheme, token.trim()),
            None => ("", offered),
        };
        let is_basic = scheme.eq_ignore_ascii_case("basic");
        if token == self.placeholder {
            if scheme.is_empty() {
                return Some(self.secret.clone());
            }
            // npm's `_auth` is an encoded Basic pair, so the placeholder may stand for all of one.
            if is_basic || scheme.eq_ignore_ascii_case("bearer") {
                return Some(format!("{scheme} {}", self.secret));
            }
        }
        if is_basic {
            return self.reveal_in_basic_pair(token);
        }
        None
    }

    /// The placeholder may be the user, the password, or both.
    fn reveal_in_basic_pair(&self, encoded: &str) -> Option<String> {
        let decoded = BASE64_STANDARD.decode(encoded).ok()?;
        let pair = String::from_utf8(decoded).ok()?;
        let (user, password) = pair.split_once(':').unwrap_or((&pair, ""));
        let secret = &self.secret;
        let real_pair = if user == self.placeholder {
            let password = password.replace(&self.placeholder, secret);
            format!("{secret}:{password}")
        } else if password == self.placeholder {
            format!("{user}:{secret}")
        } else {
            return None;
        };
        Some(format!("Basic {}", BASE64_STANDARD.encode(real_pair)))
    }
}

/// Swaps the placeholder in a request's `headers` for its secret, and refuses any other credential.
/// `transport` is how the request will reach the origin.
///
/// Returns the secrets to keep out of the response, or `None` if the target has no credential.
pub(crate) fn swap(
    credentials: &[Credential],
    permit: &Permit<'_>,
    request: &Request<'_>,
    transport: Transport,
    headers: &mut HeaderMap,
) -> Result<Option<Secrets>, Refusal> {
    let target = permit.target();
    let mut applying = credentials
        .iter()
        .filter(|credential| credential.applies_to(target));
    // An origin may repeat a secret from an earlier request, so all of its responses are checked.
    let mut secrets = Secrets::default();
    for credential in applying.clone() {
        secrets.add(credential.secret.clone());
    }
    if secrets.is_empty() {
        return Ok(None);
    }
    let Some(offered) = offered_authorization(headers) else {
        return Ok(Some(secrets));
    };
    let revealed = applying.find_map(|credential| Some((credential, credential.reveal(offered)?)));
    let Some((credential, real)) = revealed else {
        return Err(FOREIGN);
    };
    if transport != Transport::Tls {
        return Err(NOT_OVER_TLS);
    }
    if credential.downloads_only && !permit.is_download(request) {
        tracing::warn!(
            "the token in your settings for {target} is for downloads only; use --credential to publish"
        );
        headers.remove(AUTHORIZATION);
        return Ok(Some(secrets));
    }

    // The origin could also repeat the secret in base64, with or without the padding.
    if let Some(pair) = real.strip_prefix("Basic ") {
        secrets.add(pair.trim_end_matches('=').to_owned());
    }
    secrets.add(BASE64_STANDARD_NO_PAD.encode(&credential.secret));

    let mut real = HeaderValue::try_from(real).map_err(|_| FOREIGN)?;
    real.set_sensitive(true);
    headers.insert(AUTHORIZATION, real);
    Ok(Some(secrets))
}

/// The request's `Authorization` field. One that is repeated or is not text reads as empty, so it
/// matches no generated placeholder.
fn offered_authorization(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let first = values.next()?;
    if values.next().is_some() {
        return Some("");
    }
    Some(first.to_str().unwrap_or_default())
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential")
            .field("placeholder", &self.placeholder)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_placeholder_is_told_from_its_secret() {
        let credential = Credential::new("secret", vec!["example.com".parse().unwrap()]).unwrap();
        assert!(Credential::is_placeholder(credential.placeholder()));
        assert!(!Credential::is_placeholder("secret"));
    }
}
