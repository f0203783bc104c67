//! One parent proxy, as its URL describes it.

use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::HeaderValue;
use outgate_matcher::{HostError, Target};
use percent_encoding::percent_decode_str;

use crate::stream::Transport;

/// One parent proxy, parsed from `http[s]://[USER:PASSWORD@]HOST[:PORT]`.
#[derive(Clone, Debug)]
pub struct Parent {
    target: Target,
    transport: Transport,
    authorization: Option<HeaderValue>,
}

/// Why text is not a parent proxy. It never repeats the text, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ParentError {
    #[error("a parent proxy's URL starts with http:// or https://")]
    Scheme,
    #[error("the parent proxy's host is not valid: {0}")]
    Host(#[from] HostError),
}

impl Parent {
    /// Where the parent listens.
    pub fn target(&self) -> &Target {
        &self.target
    }

    pub(crate) fn transport(&self) -> Transport {
        self.transport
    }

    pub(crate) fn has_credentials(&self) -> bool {
        self.authorization.is_some()
    }

    /// The value of `Proxy-Authorization`.
    pub(super) fn authorization(&self) -> Option<&HeaderValue> {
        self.authorization.as_ref()
    }
}

/// `http::Uri` is too strict for this. People write passwords into proxy variables without
/// percent-encoding them, and it rejects those or takes a part of one for the host.
impl FromStr for Parent {
    type Err = ParentError;

    fn from_str(url: &str) -> Result<Self, ParentError> {
        let url = url.trim();
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (transport, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Transport::Cleartext, 80),
            "https" => (Transport::Tls, 443),
            _ => return Err(ParentError::Scheme),
        };
        let (authorization, host) = match rest.rsplit_once('@') {
            Some((login, host)) => (basic_authorization(login), host),
            None => (None, rest),
        };
        Ok(Self {
            target: Target::parse(host.trim_end_matches('/'), Some(default_port))?,
            transport,
            authorization,
        })
    }
}

/// `login` is `USER` or `USER:PASSWORD`, and may be percent-encoded.
fn basic_authorization(login: &str) -> Option<HeaderValue> {
    let mut pair: Vec<u8> = percent_decode_str(login).collect();
    if !login.contains(':') {
        pair.push(b':');
    }
    let text = format!("Basic {}", BASE64_STANDARD.encode(pair));
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Parent {
        url.parse().unwrap()
    }

    fn basic(pair: &str) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(pair))
    }

    #[test]
    fn the_scheme_sets_the_transport_and_the_default_port() {
        let parent = parse("HTTPS://proxy.example/");
        assert_eq!(parent.transport, Transport::Tls);
        assert_eq!(parent.target.to_string(), "proxy.example:443");
    }

    #[test]
    fn a_password_is_percent_decoded() {
        let parent = parse("http://me:p%40ss@proxy.example");
        assert_eq!(parent.authorization.unwrap(), basic("me:p@ss"));
    }

    #[test]
    fn a_password_need_not_be_percent_encoded() {
        for password in ["p/ss", "p#ss", "p?ss", "p ss", "p@ss", "p\u{e4}ss"] {
            let parent = parse(&format!("http://me:{password}@proxy.example"));
            assert_eq!(parent.target.to_string(), "proxy.example:80");
            assert_eq!(
                parent.authorization.unwrap(),
                basic(&format!("me:{password}"))
            );
        }
    }

    #[test]
    fn debug_output_hides_the_password() {
        let shown = format!("{:?}", parse("http://me:hunter2@proxy.example"));
        assert!(!shown.contains("hunter2"));
        assert!(!shown.contains(&basic("me:hunter2")));
    }
}
