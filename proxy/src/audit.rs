//! One record for each tunnel, request or refusal.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hyper::Method;
use hyper::http::uri::PathAndQuery;
use outgate_matcher::{Host, Rule, Target};

use crate::Refusal;
use crate::gate::Gate;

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

/// The way in.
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
        self.request
            .as_ref()
            .map(|(method, path)| (method.as_str(), path.path()))
    }

    /// `HOST:PORT`, or the host alone for a DNS query.
    pub fn target(&self) -> Option<String> {
        let host = self.host.as_ref()?;
        Some(
            self.port
                .map_or_else(|| host.to_string(), |port| format!("{host}:{port}")),
        )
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

/// A record in the making. Dropping it writes exactly one record, even from a cancelled task.
pub(crate) struct Visit(Box<Draft>);

pub(crate) struct Draft {
    record: Record,
    audit: Option<Arc<dyn Audit>>,
    started: Instant,
    pub(crate) address: Option<IpAddr>,
    pub(crate) sent: u64,
    pub(crate) received: u64,
    /// Counts a request body, which another task sends.
    pub(crate) uploaded: Option<Arc<AtomicU64>>,
    /// How many outgates the request has passed.
    pub(crate) hops: u8,
}

impl Visit {
    pub(crate) fn new(gate: &Gate, client: Client, protocol: Protocol) -> Self {
        let record = Record {
            client,
            protocol,
            host: None,
            port: None,
            outcome: Err(crate::Fault::Abandoned.into()),
            rule: None,
            address: None,
            sent: 0,
            received: 0,
            duration: Duration::ZERO,
            request: None,
        };
        let (audit, started) = (Some(gate.audit.clone()), Instant::now());
        Self(Box::new(Draft {
            record,
            audit,
            started,
            address: None,
            sent: 0,
            received: 0,
            uploaded: None,
            hops: 0,
        }))
    }

    pub(crate) fn aim(&mut self, host: &Host, port: Option<u16>) {
        (self.record.host, self.record.port) = (Some(host.clone()), port);
    }

    pub(crate) fn aim_at(&mut self, target: &Target) {
        self.aim(&target.host, Some(target.port));
    }

    pub(crate) fn describe(&mut self, protocol: Protocol, method: Method, path: PathAndQuery) {
        (self.record.protocol, self.record.request) = (protocol, Some((method, path)));
    }

    pub(crate) fn grant(&mut self, grant: Grant, rule: Option<Arc<Rule>>) {
        (self.record.outcome, self.record.rule) = (Ok(grant), rule);
    }

    pub(crate) fn is_approved(&self) -> bool {
        matches!(self.record.outcome, Ok(Grant::Approved))
    }

    /// Notes the refusal, and gives the finished record for the reply to be made from.
    pub(crate) fn refuse(&mut self, refusal: Refusal) -> &Record {
        if let Refusal::Policy { rule, .. } = &refusal {
            self.record.rule.clone_from(rule);
        }
        self.record.outcome = Err(refusal);
        &self.record
    }

    pub(crate) fn record(&self) -> &Record {
        &self.record
    }

    /// Writes no record, because each request inside the connection gets its own.
    pub(crate) fn dissolve(mut self) {
        self.audit = None;
    }
}

impl Deref for Visit {
    type Target = Draft;

    fn deref(&self) -> &Draft {
        &self.0
    }
}

impl DerefMut for Visit {
    fn deref_mut(&mut self) -> &mut Draft {
        &mut self.0
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let Some(audit) = &self.audit else { return };
        let record = &mut self.record;
        record.sent = self.sent
            + self
                .uploaded
                .as_ref()
                .map_or(0, |count| count.load(Ordering::Relaxed));
        (record.received, record.address, record.duration) =
            (self.received, self.address, self.started.elapsed());
        audit.record(record);
    }
}
