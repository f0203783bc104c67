//! One spelling for each host.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

/// The limits of DNS, in bytes, for a whole name and for one label.
pub(crate) const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;
/// Longer text cannot be a name in any script, so IDNA never sees it.
pub(crate) const MAX_TEXT: usize = 1024;

/// Lower-case ASCII with no final dot. The last label is never a number.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Domain(Box<str>);

/// A name or an address. Mapped IPv4 is held as IPv4.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    /// A DNS name.
    Name(Domain),
    /// An address literal.
    Address(IpAddr),
}

/// Where a client wants to go.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Target {
    /// The host.
    pub host: Host,
    /// The TCP port.
    pub port: u16,
}

/// Why text is not a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum HostError {
    #[error("the host is empty")]
    Empty,
    #[error("a name has at most 253 characters, and 63 between dots")]
    TooLong,
    #[error("a name cannot start with a dot or a hyphen, or have two dots in a row")]
    Label,
    #[error("a name cannot contain {0:?}")]
    Character(char),
    #[error("this is not a valid international name")]
    Idna,
    #[error("write an IPv4 address as four decimal numbers, like 192.0.2.7")]
    Ipv4,
    #[error("write an IPv6 address like [2001:db8::1], with no zone")]
    Ipv6,
    #[error("a port is a number from 1 to 65535")]
    Port,
}

impl Domain {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is `localhost` or a name under it, which always mean loopback (RFC 6761).
    pub fn is_localhost(&self) -> bool {
        match self.0.strip_suffix("localhost") {
            Some(before) => before.is_empty() || before.ends_with('.'),
            None => false,
        }
    }

    /// The name that this one is a subdomain of, as text, then that name's parent, and so on.
    pub(crate) fn parents(&self) -> impl Iterator<Item = &str> {
        let dots = self.0.match_indices('.');
        dots.map(|(position, _)| &self.0[position + 1..])
    }

    /// How many labels the name has.
    pub fn depth(&self) -> usize {
        self.0.split('.').count()
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        if text.len() > MAX_TEXT {
            return Err(HostError::TooLong);
        }
        if text.starts_with('[') || text.contains(':') {
            return parse_ipv6(text);
        }
        let mut name = to_ascii(text)?;
        if name.ends_with('.') {
            name.pop();
        }
        check_labels(&name, b"")?;
        if ends_in_number(&name) {
            // Resolvers disagree about `127.1` and `0x7f000001`, so only the plain form passes.
            let address = Ipv4Addr::from_str(&name).map_err(|_| HostError::Ipv4)?;
            return Ok(Self::Address(address.into()));
        }
        Ok(Self::Name(Domain(name.into())))
    }
}

/// Takes the address with both brackets or with none.
fn parse_ipv6(text: &str) -> Result<Host, HostError> {
    let bare = match text.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']').ok_or(HostError::Ipv6)?,
        None => text,
    };
    let address = Ipv6Addr::from_str(bare).map_err(|_| HostError::Ipv6)?;
    Ok(Host::from(IpAddr::V6(address)))
}

/// Lowers the case, and turns an international name into Punycode.
pub(crate) fn to_ascii(text: &str) -> Result<String, HostError> {
    if text.is_ascii() {
        return Ok(text.to_ascii_lowercase());
    }
    idna::domain_to_ascii(text).map_err(|_| HostError::Idna)
}

/// Checks a lower-case ASCII name, which may also hold the `extra` characters.
pub(crate) fn check_labels(name: &str, extra: &[u8]) -> Result<(), HostError> {
    let fits = |byte: &u8| {
        matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.') || extra.contains(byte)
    };
    if let Some(byte) = name.bytes().find(|byte| !fits(byte)) {
        return Err(HostError::Character(byte.into()));
    }
    if name.is_empty() {
        return Err(HostError::Empty);
    }
    // A leading hyphen would turn a suggested flag's value into an option.
    if name.starts_with('-') {
        return Err(HostError::Label);
    }
    for label in name.as_bytes().split(|&byte| byte == b'.') {
        if label.is_empty() {
            return Err(HostError::Label);
        }
        if label.len() > MAX_LABEL || name.len() > MAX_NAME {
            return Err(HostError::TooLong);
        }
    }
    Ok(())
}

/// Whether the last label is a decimal or hexadecimal number, which makes the text an IPv4 address.
pub(crate) fn ends_in_number(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name);
    match last.strip_prefix("0x") {
        Some(hex) => hex.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => last.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

/// Splits `HOST[:PORT]`. An IPv6 address without brackets has no port.
pub(crate) fn split_port(text: &str) -> (&str, Option<&str>) {
    let Some((host, port)) = text.rsplit_once(':') else {
        return (text, None);
    };
    // A bracket or a range's prefix length shows where an IPv6 address ends.
    let splits_an_ipv6_address = host.contains(':') && !host.ends_with(']') && !host.contains('/');
    if splits_an_ipv6_address {
        return (text, None);
    }
    (host, Some(port))
}

pub(crate) fn parse_port(text: &str) -> Result<u16, HostError> {
    // Rust's parser would take `+80`.
    if text.starts_with('+') {
        return Err(HostError::Port);
    }
    match text.parse() {
        Ok(0) | Err(_) => Err(HostError::Port),
        Ok(port) => Ok(port),
    }
}

/// Gives `user@host:port` from the part of a URL that follows `://`.
pub(crate) fn authority(after_scheme: &str) -> &str {
    match after_scheme.split_once(['/', '?', '#']) {
        Some((authority, _)) => authority,
        None => after_scheme,
    }
}

/// Gives `host:port` from `user@host:port`.
pub(crate) fn without_user(authority: &str) -> &str {
    match authority.rsplit_once('@') {
        Some((_, host_and_port)) => host_and_port,
        None => authority,
    }
}

impl Target {
    /// Parses `HOST[:PORT]`, using `default_port` when none is written.
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, HostError> {
        let (host, port) = split_port(text);
        let host = host.parse()?;
        let port = match port {
            Some(port) => parse_port(port)?,
            None => default_port.ok_or(HostError::Port)?,
        };
        Ok(Self { host, port })
    }

    /// Parses the target of an `http`, `https`, `ws` or `wss` URL, or of any URL with a port.
    pub fn from_url(url: &str) -> Result<Self, HostError> {
        let (scheme, rest) = url.split_once("://").ok_or(HostError::Empty)?;
        let authority = authority(rest);
        // Browsers end the authority at a backslash and other clients do not.
        if authority.contains('\\') {
            return Err(HostError::Character('\\'));
        }
        Self::parse(without_user(authority), port_of_scheme(scheme))
    }
}

/// In a scheme such as `git+ssh`, the last part names the transport.
fn port_of_scheme(scheme: &str) -> Option<u16> {
    match scheme.to_ascii_lowercase().rsplit('+').next() {
        Some("http" | "ws") => Some(80),
        Some("https" | "wss") => Some(443),
        Some("ssh") => Some(22),
        _ => None,
    }
}

impl FromStr for Target {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        Self::parse(text, None)
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: address.ip().into(),
            port: address.port(),
        }
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(IpAddr::V4(ip)) => write!(f, "{ip}"),
            Self::Address(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_has_one_spelling() {
        for (text, spelling) in [
            ("EXAMPLE.Com.", "example.com"),
            ("a_b.example.com", "a_b.example.com"),
            ("BÜCHER.example", "xn--bcher-kva.example"),
            ("ｅｘａｍｐｌｅ。com", "example.com"),
            ("192.0.2.7.", "192.0.2.7"),
            ("１９２.0.2.7", "192.0.2.7"),
            ("[::FFFF:192.0.2.7]", "192.0.2.7"),
            ("2001:DB8:0::1", "[2001:db8::1]"),
            ("1e100.example", "1e100.example"),
        ] {
            assert_eq!(text.parse::<Host>().unwrap().to_string(), spelling);
        }
    }

    #[test]
    fn doubtful_hosts_are_refused() {
        let long = ["a"; 128].join(".");
        for text in [
            "",
            ".",
            "a..b",
            "a.com..",
            "-a.com",
            "a\0.com",
            "a b",
            "a/b",
            "a%2eb",
            "127.1",
            "0x7f000001",
            "2130706433",
            "0177.0.0.1",
            "a.1",
            "[example.com]",
            "[192.0.2.7]",
            "[fe80::1%eth0]",
            "[::1",
            "a\u{202e}.com",
            &long,
        ] {
            assert!(text.parse::<Host>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_url_gives_the_host_that_a_client_would_dial() {
        for (url, target) in [
            ("HTTPS://example.com@example.org/a@b", "example.org:443"),
            ("http://example.com#@example.org", "example.com:80"),
            ("sparse+https://[::1]:8443/", "[::1]:8443"),
        ] {
            assert_eq!(Target::from_url(url).unwrap().to_string(), target);
        }
    }

    #[test]
    fn a_url_with_a_backslash_in_its_authority_is_refused() {
        let parsed = Target::from_url(r"https://example.com\@example.org/");
        assert_eq!(parsed, Err(HostError::Character('\\')));
    }

    #[test]
    fn a_url_with_an_unknown_scheme_needs_a_port() {
        let parsed = Target::from_url("gopher://example.com");
        assert_eq!(parsed, Err(HostError::Port));
    }
}
