//! The text of a rule: which hosts, on which ports.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};

use crate::host::{self, Domain, Host, HostError, Target};

const WILDCARDS: [char; 2] = ['*', '?'];
/// The bits that come before the IPv4 address in `::ffff:192.0.2.7`.
const MAPPED_PREFIX_BITS: u8 = 96;

/// A set of hosts and ports, such as `**.example.com:443`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    /// The hosts.
    pub hosts: Hosts,
    /// The ports.
    pub ports: Ports,
}

/// The host part of a [`Pattern`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hosts {
    /// `*`: every name and address.
    Any,
    /// `example.com`
    Exact(Domain),
    /// `*.example.com`: subdomains at any depth, not the apex.
    Below(Domain),
    /// `**.example.com`: the apex and its subdomains.
    Tree(Domain),
    /// `api-*.example.com`
    #[non_exhaustive]
    Glob {
        /// The glob, in the spelling of a [`Domain`].
        text: Box<str>,
        /// Whether `**.` came before it.
        tree: bool,
    },
    /// An address or a range.
    Range(IpNet),
}

/// An inclusive range of ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ports {
    /// The lowest port.
    pub first: u16,
    /// The highest port.
    pub last: u16,
}

/// Why text is not a [`Pattern`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum PatternError {
    #[error(transparent)]
    Host(#[from] HostError),
    #[error("a rule names a host, with no scheme or path: write `{0}`")]
    Url(String),
    #[error("write `**.{0}` for the name and its subdomains, or `*.{0}` for the subdomains alone")]
    LeadingDot(String),
    #[error("a wildcard needs a name after it, like `*.example.com`; `*` alone is every host")]
    BareWildcard,
    #[error("wildcards match names only: write addresses as a range, like `10.20.0.0/16`")]
    AddressGlob,
    #[error("write a range like `10.20.0.0/16` or `2001:db8::/32`")]
    Range,
    #[error(
        "the address has bits set past the prefix: write `{0}`, or drop the prefix for one address"
    )]
    HostBits(IpNet),
    #[error("write the lower port first, like `8000-8999`")]
    PortOrder,
    #[error("a rule names one host: write a rule for each")]
    Several,
}

impl Ports {
    /// What a rule without ports covers.
    pub const ALL: Self = Self {
        first: 1,
        last: u16::MAX,
    };

    /// Whether `port` is in the range.
    pub fn contains(self, port: u16) -> bool {
        self.first <= port && port <= self.last
    }

    pub(crate) fn covers(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }
}

impl Hosts {
    /// The one host that this names, if it names only one.
    pub fn single(&self) -> Option<Host> {
        match self {
            Self::Exact(name) => Some(Host::Name(name.clone())),
            Self::Range(range) if range.prefix_len() == range.max_prefix_len() => {
                Some(range.addr().into())
            }
            _ => None,
        }
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let text = text.trim();
        if text.len() > host::MAX_TEXT {
            return Err(HostError::TooLong.into());
        }
        if let Some((_, rest)) = text.split_once("://") {
            return Err(url_error(rest));
        }
        if text.contains([',', ' ']) {
            return Err(PatternError::Several);
        }
        let (hosts, ports) = host::split_port(text);
        let hosts = parse_hosts(hosts)?;
        let ports = match ports {
            Some(ports) => parse_ports(ports)?,
            None => Ports::ALL,
        };
        Ok(Self { hosts, ports })
    }
}

/// The error for a URL in place of a rule. It suggests the host, and leaves out any password.
fn url_error(after_scheme: &str) -> PatternError {
    let host_and_port = host::without_user(host::authority(after_scheme));
    PatternError::Url(host_and_port.escape_debug().to_string())
}

fn parse_ports(text: &str) -> Result<Ports, PatternError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first = host::parse_port(first)?;
    let last = host::parse_port(last)?;
    if first > last {
        return Err(PatternError::PortOrder);
    }
    Ok(Ports { first, last })
}

fn parse_hosts(text: &str) -> Result<Hosts, PatternError> {
    if text == "*" {
        return Ok(Hosts::Any);
    }
    if text.contains('/') {
        return parse_range(text);
    }
    if let Some(rest) = text.strip_prefix('.')
        && let Ok(name) = rest.parse::<Host>()
    {
        return Err(PatternError::LeadingDot(name.to_string()));
    }
    if text.contains(WILDCARDS) {
        return parse_wildcards(text);
    }
    let host: Host = text.parse()?;
    Ok(host.into())
}

/// A lone `*.` or `**.` before a name has a form of its own. Anything else is a glob.
fn parse_wildcards(text: &str) -> Result<Hosts, PatternError> {
    let text = text.strip_suffix('.').unwrap_or(text);
    // Lists hold millions of these, so they skip the spelling of a glob.
    if let Some(rest) = text.strip_prefix("*.")
        && rest.is_ascii()
        && text.len() <= host::MAX_NAME
        && !rest.ends_with('.')
        && let Ok(Host::Name(name)) = rest.parse()
    {
        return Ok(Hosts::Below(name));
    }
    let tree = text.starts_with("**.");
    let glob = spell_glob(text.strip_prefix("**.").unwrap_or(text))?;
    let is_below = glob.starts_with("*.");
    let name = glob.strip_prefix("*.").unwrap_or(&glob);
    if name.contains(WILDCARDS) {
        return Ok(Hosts::Glob {
            text: glob.into(),
            tree,
        });
    }
    match name.parse()? {
        Host::Name(name) if is_below => Ok(Hosts::Below(name)),
        Host::Name(name) => Ok(Hosts::Tree(name)),
        Host::Address(_) => Err(PatternError::AddressGlob),
    }
}

/// Gives a glob the one spelling that a [`Domain`] has, and refuses one that could match no name.
fn spell_glob(text: &str) -> Result<String, PatternError> {
    let mut labels = Vec::new();
    for label in text.split('.') {
        // Punycode scatters a label's letters, so a wildcard inside one has no meaning.
        if !label.is_ascii() && label.contains(WILDCARDS) {
            return Err(HostError::Idna.into());
        }
        labels.push(host::to_ascii(label)?);
    }
    let mut glob = labels.join(".");
    while glob.contains("**") {
        glob = glob.replace("**", "*");
    }
    if glob == "*" {
        return Err(PatternError::BareWildcard);
    }
    host::check_labels(&glob, b"*?")?;
    if looks_like_addresses(&glob) {
        return Err(PatternError::AddressGlob);
    }
    Ok(glob)
}

/// Whether a glob is like `*.0.2.7` or `192.168.*`.
fn looks_like_addresses(glob: &str) -> bool {
    let has_a_digit = glob.bytes().any(|byte| byte.is_ascii_digit());
    let is_numeric = glob.bytes().all(|byte| b"0123456789.*?".contains(&byte));
    host::ends_in_number(glob) || (has_a_digit && is_numeric)
}

fn parse_range(text: &str) -> Result<Hosts, PatternError> {
    let bare = text.replace(['[', ']'], "");
    let (address, prefix) = bare.split_once('/').ok_or(PatternError::Range)?;
    let Ok(address) = IpAddr::from_str(address) else {
        // After a name, the slash starts a path and not a prefix length.
        return match address.parse() {
            Ok(Host::Name(_)) => Err(url_error(text)),
            _ => Err(PatternError::Range),
        };
    };
    let prefix = prefix.parse().map_err(|_| PatternError::Range)?;
    let range = IpNet::new(address, prefix).map_err(|_| PatternError::Range)?;
    if range != range.trunc() {
        return Err(PatternError::HostBits(range.trunc()));
    }
    // A host holds a mapped IPv4 address as IPv4, so a range must do the same to match it.
    if let IpAddr::V4(mapped) = address.to_canonical()
        && let Some(prefix) = prefix.checked_sub(MAPPED_PREFIX_BITS)
    {
        return Ok(Hosts::Range(Ipv4Net::new_assert(mapped, prefix).into()));
    }
    Ok(Hosts::Range(range))
}

impl From<Host> for Hosts {
    fn from(host: Host) -> Self {
        match host {
            Host::Name(name) => Self::Exact(name),
            Host::Address(address) => Self::Range(address.into()),
        }
    }
}

impl From<Target> for Pattern {
    fn from(target: Target) -> Self {
        Self {
            hosts: target.host.into(),
            ports: Ports {
                first: target.port,
                last: target.port,
            },
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Any => f.write_str("*")?,
            Hosts::Exact(name) => name.fmt(f)?,
            Hosts::Below(name) => write!(f, "*.{name}")?,
            Hosts::Tree(name) => write!(f, "**.{name}")?,
            Hosts::Glob { text, tree: true } => write!(f, "**.{text}")?,
            Hosts::Glob { text, tree: false } => f.write_str(text)?,
            Hosts::Range(range) => match self.hosts.single() {
                Some(address) => address.fmt(f)?,
                None => range.fmt(f)?,
            },
        }
        match self.ports {
            Ports::ALL => Ok(()),
            Ports { first, last } if first == last => write!(f, ":{first}"),
            Ports { first, last } => write!(f, ":{first}-{last}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_print_in_one_spelling_that_parses_back() {
        for (text, spelling) in [
            (" Example.COM. ", "example.com"),
            ("*.Bücher.example:443", "*.xn--bcher-kva.example:443"),
            ("**.example.com.:8000-8999", "**.example.com:8000-8999"),
            ("**.EU?.example.com", "**.eu?.example.com"),
            ("api-**.bücher.example", "api-*.xn--bcher-kva.example"),
            ("*:22", "*:22"),
            ("192.0.2.7/32", "192.0.2.7"),
            ("10.20.0.0/16:443", "10.20.0.0/16:443"),
            ("2001:db8::1", "[2001:db8::1]"),
            ("[2001:db8::]/32:443", "2001:db8::/32:443"),
            ("[2001:db8::/32]:443", "2001:db8::/32:443"),
            ("::ffff:10.0.0.0/104", "10.0.0.0/8"),
        ] {
            let pattern: Pattern = text.parse().unwrap();
            assert_eq!(pattern.to_string(), spelling);
            assert_eq!(spelling.parse(), Ok(pattern));
        }
    }

    #[test]
    fn a_bad_pattern_says_how_to_write_it() {
        for (text, advice) in [
            ("https://user:pw@example.com/path", "write `example.com`"),
            ("example.com/path", "write `example.com`"),
            (".example.com", "`**.example.com`"),
            ("*.", "needs a name"),
            ("**", "needs a name"),
            ("192.168.*", "as a range"),
            ("*.0.2.7", "as a range"),
            ("10.0.0.0/33", "write a range"),
            ("10.1.2.3/8", "`10.0.0.0/8`"),
            ("example.com:0", "1 to 65535"),
            ("example.com:", "1 to 65535"),
            ("example.com:9-1", "lower port first"),
            ("a.example.com,b.example.com", "a rule for each"),
            ("{a}*.example.com", "cannot contain '{'"),
        ] {
            let message = text.parse::<Pattern>().unwrap_err().to_string();
            assert!(message.contains(advice), "{text}: {message}");
        }
    }
}
