//! Tokens that the client never sees: it sends a placeholder, and the proxy swaps in the value.

mod broker;
mod field;

use std::fmt;

use hyper::header::{AUTHORIZATION, HeaderName};
use outgate_matcher::{Action, Hosts, Origin, Pattern, Policy, Rule, Target};

pub(crate) use self::broker::Broker;
use self::field::Carrier;
use crate::parent::is_loopback;
use crate::stream::Transport;
use crate::tls;

const PLACEHOLDER_PREFIX: &str = "outgate_";
/// The proxy removes or rewrites these fields, so a secret in one would not arrive.
const PROXYS_FIELDS: &[&str] = &[
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// A secret, the placeholder that stands for it, and the hosts that may receive it.
pub struct Credential {
    /// A policy that serves only as a set of patterns: it has a deny rule for each host.
    hosts: Policy,
    placeholder: String,
    secret: String,
    downloads_only: bool,
    cleartext_on_loopback: bool,
    /// Further fields that may carry the secret, in lower case.
    headers: Vec<String>,
    /// What warnings call it.
    name: Option<String>,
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
    #[error("this is not the name of a header that can carry a credential")]
    Header,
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
            cleartext_on_loopback: false,
            headers: Vec::new(),
            name: None,
        })
    }

    /// Uses a chosen placeholder, so that replicas can agree on one.
    #[must_use]
    pub fn with_placeholder(mut self, placeholder: String) -> Self {
        self.placeholder = placeholder;
        self
    }

    /// Gives the credential a name for warnings, such as that of the variable which holds it.
    #[must_use]
    pub fn with_name(mut self, name: &str) -> Self {
        self.name = Some(name.to_owned());
        self
    }

    /// Swaps the placeholder in this header too. It is always swapped in `Authorization`, and in
    /// headers that are named like a key or a token.
    pub fn with_header(mut self, name: &str) -> Result<Self, CredentialError> {
        self.headers.push(Self::header_name(name)?);
        Ok(self)
    }

    /// Returns `name` in lower case, if [`Credential::with_header`] would accept it.
    pub fn header_name(name: &str) -> Result<String, CredentialError> {
        let name = HeaderName::try_from(name.trim()).map_err(|_| CredentialError::Header)?;
        let name = name.as_str();
        if PROXYS_FIELDS.contains(&name) || name.starts_with("proxy-") {
            return Err(CredentialError::Header);
        }
        Ok(name.to_owned())
    }

    /// Sends the secret only with requests that read. Others go on without it.
    #[must_use]
    pub fn for_downloads_only(mut self) -> Self {
        self.downloads_only = true;
        self
    }

    /// Also sends the secret without TLS to those of its hosts that are this machine's loopback.
    #[must_use]
    pub fn with_cleartext_on_loopback(mut self) -> Self {
        self.cleartext_on_loopback = true;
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

    fn applies_to(&self, target: &Target) -> bool {
        self.hosts.check_denied(target).is_err()
    }

    /// A connection to loopback never goes through a parent, so nobody on a network can read it.
    fn may_travel(&self, target: &Target, transport: Transport) -> bool {
        transport == Transport::Tls || (self.cleartext_on_loopback && is_loopback(&target.host))
    }

    /// Returns `None` for a field that must not get the secret. An origin may show such a field to
    /// strangers, as it may a user agent in a public log.
    fn carrier(&self, name: &HeaderName) -> Option<Carrier> {
        if name == AUTHORIZATION {
            Some(Carrier::Authorization)
        } else if self.headers.iter().any(|listed| listed == name.as_str()) {
            Some(Carrier::Listed)
        } else if field::is_named_like_key(name.as_str()) {
            Some(Carrier::NamedLikeKey)
        } else {
            None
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
