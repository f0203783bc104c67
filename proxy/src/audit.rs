//! One record for each tunnel, request or refusal.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hyper::Method;
use hyper::http::uri::PathAndQuery;
use outgate_matcher::{Host, Rule};

use crate::{Package, Refusal};

/// Receives each record once it is complete. It runs on the proxy's threads, so it must not block.
pub trait Audit: Send + Sync + 'static {
    /// Takes one record.
    fn record(&self, record: &Record);
}

impl<F: Fn(&Record) + Send + Sync + 'static> Audit for F {
    fn record(&self, record: &Record) {
        self(record);
    }
}

/// What happened to one tunnel, request or DNS query.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    /// Who asked.
    pub client: Client,
    /// The name of the [`NamedClient`](crate::NamedClient) that they are, if any.
    pub identity: Option<Arc<str>>,
    /// If they are no named client, but showed a valid certificate: the first 256 bytes of its names.
    pub unknown_certificate: Option<Arc<str>>,
    /// How they asked.
    pub protocol: Protocol,
    /// The host asked for, if the client got as far as naming a valid one.
    pub host: Option<Host>,
    /// The port asked for. A DNS query has none.
    pub port: Option<u16>,
    /// Why it was let through, or why not.
    pub outcome: Result<Grant, Refusal>,
    /// The deciding rule.
    pub rule: Option<Arc<Rule>>,
    /// The address that was reached.
    pub address: Option<IpAddr>,
    /// Bytes from the client: a tunnel's payload, or a request's body.
    pub sent: u64,
    /// Bytes to the client, counted the same way.
    pub received: u64,
    /// How long it lasted.
    pub duration: Duration,
    /// The package that a request was for, if a hook could tell.
    pub package: Option<Box<Package>>,
    pub(crate) request: Option<(Method, PathAndQuery)>,
}

/// Why a target was let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grant {
    /// An allow rule matches.
    Rule,
    /// No rule matches, and the policy only reports.
    Unlisted,
    /// No rule matches, and the approver said yes.
    Approved,
}

/// How a client asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Protocol {
    /// An HTTP CONNECT tunnel.
    Connect,
    /// A plain HTTP request.
    Http,
    /// An inspected HTTPS request.
    Https,
    /// A SOCKS5 tunnel.
    Socks5,
    /// A captured or forwarded TCP connection.
    Tcp,
    /// A query to the DNS stub.
    Dns,
}

/// Who connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Client {
    /// A network peer.
    Address(SocketAddr),
    /// A peer of a Unix socket.
    Unix,
    /// A peer of the listener that the Nth bridge handed over.
    Bridge(usize),
}

impl Record {
    /// `allow`, `deny` or `error`.
    pub fn decision(&self) -> &'static str {
        match &self.outcome {
            Ok(_) => "allow",
            Err(refusal) if refusal.is_denial() => "deny",
            Err(_) => "error",
        }
    }

    /// A stable word for the cause of the decision.
    pub fn reason(&self) -> &'static str {
        match &self.outcome {
            Ok(Grant::Rule) => "allowlist",
            Ok(Grant::Unlisted) => "unlisted",
            Ok(Grant::Approved) => "approved",
            Err(refusal) => refusal.code(),
        }
    }

    /// The method and the path of an HTTP request, without its query.
    pub fn request(&self) -> Option<(&str, &str)> {
        let (method, path) = self.request.as_ref()?;
        Some((method.as_str(), path.path()))
    }

    /// `HOST:PORT`, or the host alone for a DNS query.
    pub fn target(&self) -> Option<String> {
        let host = self.host.as_ref()?;
        match self.port {
            Some(port) => Some(format!("{host}:{port}")),
            None => Some(host.to_string()),
        }
    }
}

impl Protocol {
    /// The word used in logs and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connect => "connect",
            Self::Http => "http",
            Self::Https => "https",
            Self::Socks5 => "socks5",
            Self::Tcp => "tcp",
            Self::Dns => "dns",
        }
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Unix => f.write_str("unix"),
            Self::Bridge(number) => write!(f, "bridge-{number}"),
        }
    }
}
