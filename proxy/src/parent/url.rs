//! One parent proxy, as its URL describes it.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::HeaderValue;
use outgate_matcher::{HostError, Target};
use percent_encoding::percent_decode_str;

use crate::stream::Transport;

/// SOCKS gives the length of a user or a password in one byte.
const MAX_SOCKS_LOGIN_PART: usize = 255;

/// One parent proxy, parsed from `SCHEME://[USER:PASSWORD@]HOST[:PORT]`.
///
/// The scheme is `http`, `https`, `socks5` or `socks5h`. A `socks5` parent is given addresses, and
/// the others are given names.
#[derive(Clone, Debug)]
pub struct Parent {
    target: Target,
    transport: Transport,
    dialect: Dialect,
    login: Option<ParentLogin>,
}

/// How a parent is told where to connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Http,
    SocksByAddress,
    SocksByName,
}

#[derive(Clone)]
pub(super) struct ParentLogin {
    pub(super) user: Vec<u8>,
    pub(super) password: Vec<u8>,
}

/// Why text is not a parent proxy. It never repeats the text, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ParentError {
    #[error("a parent proxy's URL starts with http://, https://, socks5:// or socks5h://")]
    Scheme,
    #[error("the parent proxy's host is not valid: {0}")]
    Host(#[from] HostError),
    #[error("a SOCKS proxy's user and password have at most 255 bytes each")]
    LongLogin,
}

impl Parent {
    /// Where the parent listens.
    pub fn target(&self) -> &Target {
        &self.target
    }

    pub(crate) fn transport(&self) -> Transport {
        self.transport
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Whether plain HTTP requests to this parent carry its password.
    pub(crate) fn has_credentials(&self) -> bool {
        self.dialect == Dialect::Http && self.login.is_some()
    }

    pub(super) fn login(&self) -> Option<&ParentLogin> {
        self.login.as_ref()
    }

    /// The value of `Proxy-Authorization`.
    pub(super) fn authorization(&self) -> Option<HeaderValue> {
        let login = self.login.as_ref()?;
        let pair = [login.user.as_slice(), &login.password].join(&b':');
        let text = format!("Basic {}", BASE64_STANDARD.encode(pair));
        let mut value = HeaderValue::try_from(text).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

/// `http::Uri` is too strict for this. People write passwords into proxy variables without
/// percent-encoding them, and it rejects those or takes a part of one for the host.
impl FromStr for Parent {
    type Err = ParentError;

    fn from_str(url: &str) -> Result<Self, ParentError> {
        let url = url.trim();
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (dialect, transport, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Dialect::Http, Transport::Cleartext, 80),
            "https" => (Dialect::Http, Transport::Tls, 443),
            "socks5" => (Dialect::SocksByAddress, Transport::Cleartext, 1080),
            "socks5h" => (Dialect::SocksByName, Transport::Cleartext, 1080),
            _ => return Err(ParentError::Scheme),
        };
        let (login, host) = match rest.rsplit_once('@') {
            Some((login, host)) => (Some(ParentLogin::parse(login)), host),
            None => (None, rest),
        };
        if dialect != Dialect::Http
            && login
                .as_ref()
                .is_some_and(ParentLogin::is_too_long_for_socks)
        {
            return Err(ParentError::LongLogin);
        }
        Ok(Self {
            target: Target::parse(host.trim_end_matches('/'), Some(default_port))?,
            transport,
            dialect,
            login,
        })
    }
}

impl ParentLogin {
    /// `text` is `USER` or `USER:PASSWORD`, and may be percent-encoded.
    fn parse(text: &str) -> Self {
        let (user, password) = text.split_once(':').unwrap_or((text, ""));
        Self {
            user: percent_decode_str(user).collect(),
            password: percent_decode_str(password).collect(),
        }
    }

    fn is_too_long_for_socks(&self) -> bool {
        self.user.len().max(self.password.len()) > MAX_SOCKS_LOGIN_PART
    }
}

impl fmt::Debug for ParentLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ParentLogin").finish_non_exhaustive()
    }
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
    fn a_socks_scheme_says_who_resolves_names() {
        assert_eq!(
            parse("socks5://proxy.example").dialect,
            Dialect::SocksByAddress
        );
        assert_eq!(
            parse("SOCKS5H://proxy.example").dialect,
            Dialect::SocksByName
        );
        assert_eq!(parse("socks5://proxy.example").target.port, 1080);
    }

    #[test]
    fn a_password_that_socks_cannot_carry_is_refused() {
        let url = |length| format!("socks5://me:{}@proxy.example", "x".repeat(length));
        assert!(url(255).parse::<Parent>().is_ok());
        assert!(matches!(
            url(256).parse::<Parent>(),
            Err(ParentError::LongLogin)
        ));
    }

    #[test]
    fn a_password_is_percent_decoded() {
        let parent = parse("http://me:p%40ss@proxy.example");
        assert_eq!(parent.authorization().unwrap(), basic("me:p@ss"));
    }

    #[test]
    fn a_password_need_not_be_percent_encoded() {
        for password in ["p/ss", "p#ss", "p?ss", "p ss", "p@ss", "p\u{e4}ss"] {
            let parent = parse(&format!("http://me:{password}@proxy.example"));
            assert_eq!(parent.target.to_string(), "proxy.example:80");
            assert_eq!(
                parent.authorization().unwrap(),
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
