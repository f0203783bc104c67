//! Tokens that the client never sees: it sends a placeholder, and the proxy swaps in the value.

use std::fmt;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use outgate_matcher::{Action, Origin, Pattern, Policy, Rule, Target};

use crate::Refusal;

const PLACEHOLDER_PREFIX: &str = "outgate_";

/// A secret, the placeholder that stands for it, and the hosts that may receive it.
pub struct Credential {
    /// Its deny rules are the hosts.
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

/// What a swap put on the wire, which must not come back in the response's fields.
#[derive(Clone, Default)]
pub(crate) struct Swapped(Vec<String>);

impl Credential {
    /// Ties `secret` to `hosts`, behind a new random placeholder.
    pub fn new(secret: &str, hosts: Vec<Pattern>) -> Result<Self, CredentialError> {
        let secret = secret.trim();
        if secret.is_empty() || secret.contains(char::is_control) {
            return Err(CredentialError::Value);
        }
        if hosts
            .iter()
            .any(|pattern| pattern.hosts == outgate_matcher::Hosts::Any)
        {
            return Err(CredentialError::EveryHost);
        }
        let hosts = Policy::from_rules(
            hosts
                .into_iter()
                .map(|host| Rule::new(Action::Deny, host, Origin::default())),
        )?;
        let mut random = [0; 16];
        crate::tls::provider()
            .secure_random
            .fill(&mut random)
            .map_err(|_| CredentialError::Random)?;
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
    pub fn with_placeholder(self, placeholder: String) -> Self {
        Self {
            placeholder,
            ..self
        }
    }

    /// Sends the secret only with requests that read. Others go on without it.
    #[must_use]
    pub fn for_downloads_only(self) -> Self {
        Self {
            downloads_only: true,
            ..self
        }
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

    /// The field's real value, if `offered` is the placeholder as Bearer, as Basic, or bare as cargo
    /// sends it. npm's `_auth` is a whole Basic pair, so the placeholder may stand for that too.
    fn reveal(&self, offered: &str) -> Option<String> {
        let (scheme, token) = offered
            .split_once(' ')
            .map_or(("", offered), |(scheme, token)| (scheme, token.trim()));
        let basic = scheme.eq_ignore_ascii_case("basic");
        if token == self.placeholder
            && (basic || scheme.is_empty() || scheme.eq_ignore_ascii_case("bearer"))
        {
            return Some(format!("{scheme} {}", self.secret).trim_start().to_owned());
        }
        let pair = String::from_utf8(BASE64_STANDARD.decode(token).ok().filter(|_| basic)?).ok()?;
        let (user, password) = pair.split_once(':').unwrap_or((&pair, ""));
        let pair = match (user == self.placeholder, password == self.placeholder) {
            (_, true) if user != self.placeholder => format!("{user}:{}", self.secret),
            (true, _) => format!(
                "{}:{}",
                self.secret,
                password.replace(&self.placeholder, &self.secret)
            ),
            _ => return None,
        };
        Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
    }
}

/// Swaps the placeholder in a request to `target`, and refuses any other credential.
pub(crate) fn swap(
    credentials: &[Credential],
    target: &Target,
    headers: &mut HeaderMap,
    verified_tls: bool,
    is_download: impl FnOnce() -> bool,
) -> Result<Option<Swapped>, Refusal> {
    let mut applying = credentials
        .iter()
        .filter(|credential| credential.applies_to(target))
        .peekable();
    if applying.peek().is_none() {
        return Ok(None);
    }
    // An origin may repeat a secret later, so all of its responses are checked.
    let mut swapped = Swapped(
        applying
            .clone()
            .map(|credential| credential.secret.clone())
            .collect(),
    );
    let mut offers = headers.get_all(AUTHORIZATION).iter();
    let Some(offered) = offers.next() else {
        return Ok(Some(swapped));
    };
    let foreign =
        Refusal::Credential("the request carries a credential other than the placeholder");
    let offered = offered
        .to_str()
        .ok()
        .filter(|_| offers.next().is_none())
        .unwrap_or_default();
    let (credential, real) = applying
        .find_map(|it| Some((it, it.reveal(offered)?)))
        .ok_or(foreign.clone())?;
    if !verified_tls {
        return Err(Refusal::Credential(
            "a credential is sent only over verified TLS",
        ));
    }
    if credential.downloads_only && !is_download() {
        tracing::warn!(
            "the token in your settings for {target} is for downloads only; use --credential to publish"
        );
        headers.remove(AUTHORIZATION);
        return Ok(Some(swapped));
    }
    swapped.0.extend(
        real.strip_prefix("Basic ")
            .map(|pair| pair.trim_end_matches('=').to_owned()),
    );
    swapped
        .0
        .push(BASE64_STANDARD_NO_PAD.encode(&credential.secret));
    let mut real = HeaderValue::try_from(real).map_err(|_| foreign)?;
    real.set_sensitive(true);
    headers.insert(AUTHORIZATION, real);
    Ok(Some(swapped))
}

impl Swapped {
    /// Removes every field that holds the secret, plain or percent-encoded.
    pub(crate) fn scrub(&self, headers: &mut HeaderMap) {
        let holds = |text: &[u8]| {
            let texts = [
                text.to_vec(),
                percent_encoding::percent_decode(text).collect(),
            ];
            let found = |secret: &[u8]| {
                texts.iter().any(|t| {
                    t.windows(secret.len())
                        .any(|w| w.eq_ignore_ascii_case(secret))
                })
            };
            self.0
                .iter()
                .any(|secret| !secret.is_empty() && found(secret.as_bytes()))
        };
        let tainted = headers
            .iter()
            .filter(|(name, value)| holds(name.as_ref()) || holds(value.as_bytes()));
        for name in tainted.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            headers.remove(name);
        }
    }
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
