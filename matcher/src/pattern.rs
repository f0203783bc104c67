//! The text of a rule: which hosts, on which ports.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};

use crate::host::{self, Domain, Host, HostError, Target};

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
        Ok(Self {
            hosts: parse_hosts(hosts)?,
            ports: ports.map_or(Ok(Ports::ALL), parse_ports)?,
        })
    }
}

fn url_error(rest: &str) -> PatternError {
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    PatternError::Url(
        authority
            .rsplit('@')
            .next()
            .unwrap_or(authority)
            .escape_debug()
            .to_string(),
    )
}

fn parse_ports(text: &str) -> Result<Ports, PatternError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let ports = Ports {
        first: host::parse_port(first)?,
        last: host::parse_port(last)?,
    };
    if ports.first <= ports.last {
        Ok(ports)
    } else {
        Err(PatternError::PortOrder)
    }
}

fn parse_hosts(text: &str) -> Result<Hosts, PatternError> {
    if text == "*" {
        return Ok(Hosts::Any);
    }
    if text.contains('/') {
        return parse_range(text);
    }
    if let Some(name) = text
        .strip_prefix('.')
        .and_then(|rest| rest.parse::<Host>().ok())
    {
        return Err(PatternError::LeadingDot(name.to_string()));
    }
    if !text.contains(['*', '?']) {
        return Ok(text.parse::<Host>()?.into());
    }
    let text = text.strip_suffix('.').unwrap_or(text);
    let (tree, text) = text
        .strip_prefix("**.")
        .map_or((false, text), |rest| (true, rest));
    let glob = spell_glob(text)?;
    let below = glob.strip_prefix("*.");
    let name = below.unwrap_or(&glob);
    if name.contains(['*', '?']) {
        return Ok(Hosts::Glob {
            text: glob.into(),
            tree,
        });
    }
    match name.parse()? {
        Host::Name(name) if below.is_some() => Ok(Hosts::Below(name)),
        Host::Name(name) => Ok(Hosts::Tree(name)),
        Host::Address(_) => Err(PatternError::AddressGlob),
    }
}

fn spell_glob(text: &str) -> Result<String, PatternError> {
    let spell = |label: &str| match label.is_ascii() || !label.contains(['*', '?']) {
        true => host::to_ascii(label),
        // Punycode scatters a label's letters, so a wildcard inside one has no meaning.
        false => Err(HostError::Idna),
    };
    let mut glob = text
        .split('.')
        .map(spell)
        .collect::<Result<Vec<_>, _>>()?
        .join(".");
    while glob.contains("**") {
        glob = glob.replace("**", "*");
    }
    if glob == "*" {
        return Err(PatternError::BareWildcard);
    }
    host::check_labels(&glob, b"*?")?;
    let numeric = glob.bytes().all(|byte| b"0123456789.*?".contains(&byte));
    if host::ends_in_number(&glob) || (numeric && glob.bytes().any(|byte| byte.is_ascii_digit())) {
        return Err(PatternError::AddressGlob);
    }
    Ok(glob)
}

fn parse_range(text: &str) -> Result<Hosts, PatternError> {
    let bare = text.replace(['[', ']'], "");
    let (address, prefix) = bare.split_once('/').ok_or(PatternError::Range)?;
    let Ok(address) = IpAddr::from_str(address) else {
        return Err(if matches!(address.parse(), Ok(Host::Name(_))) {
            url_error(text)
        } else {
            PatternError::Range
        });
    };
    let range = prefix
        .parse()
        .ok()
        .and_then(|prefix| IpNet::new(address, prefix).ok())
        .ok_or(PatternError::Range)?;
    if range != range.trunc() {
        return Err(PatternError::HostBits(range.trunc()));
    }
    Ok(Hosts::Range(
        match (address.to_canonical(), range.prefix_len().checked_sub(96)) {
            (IpAddr::V4(mapped), Some(prefix)) => Ipv4Net::new_assert(mapped, prefix).into(),
            _ => range,
        },
    ))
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
        match (&self.hosts, self.hosts.single()) {
            (Hosts::Any, _) => f.write_str("*"),
            (Hosts::Exact(name), _) => name.fmt(f),
            (Hosts::Below(name), _) => write!(f, "*.{name}"),
            (Hosts::Tree(name), _) => write!(f, "**.{name}"),
            (Hosts::Glob { text, tree }, _) => {
                write!(f, "{}{text}", if *tree { "**." } else { "" })
            }
            (Hosts::Range(_), Some(address)) => address.fmt(f),
            (Hosts::Range(range), None) => range.fmt(f),
        }?;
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
