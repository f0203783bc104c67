//! The clients of a proxy, as its embedder describes them.

use std::sync::Arc;

use outgate_matcher::Policy;

use super::entries::Entries;
use super::login::Password;
use super::marks::Marks;
use crate::Credential;

/// A client that has a policy, a limit, approvals and credentials of its own.
#[derive(Debug)]
#[non_exhaustive]
pub struct NamedClient {
    /// What records call it. It is also the user of its login.
    pub name: Arc<str>,
    /// Its whole policy. Many policies can share rules through their
    /// [`base`](outgate_matcher::Options::base).
    pub policy: Arc<Policy>,
    /// What its connections must fit.
    pub marks: Marks,
    /// If it has one, it must also log in.
    pub password: Option<Password>,
    /// Past this many open connections, it gets a 503. Clients with no name leave that many free,
    /// up to half of the proxy's limit for all named clients together.
    pub max_connections: Option<usize>,
    /// What it has beside the credentials of the whole proxy. If a later entry of the same name
    /// does not hold these same `Arc`s, the client's connections are closed.
    pub credentials: Vec<Arc<Credential>>,
}

/// Everybody who may use a proxy.
///
/// A connection can fit entries of several ranks. A login then decides, or else a certificate, or
/// else the listener, or else the address.
pub struct Clients {
    pub(crate) unnamed: Arc<Policy>,
    pub(crate) for_other_certificates: Option<Arc<Policy>>,
    pub(crate) entries: Entries,
}

/// Why entries cannot tell clients apart.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ClientsError {
    #[error("a client's name cannot be empty")]
    EmptyName,
    #[error("two clients are named {0:?}")]
    SameName(Arc<str>),
    #[error("nothing identifies the client {0:?}")]
    NoMarks(Arc<str>),
    #[error("one connection could be both {0:?} and {1:?}")]
    Overlap(Arc<str>, Arc<str>),
}

impl NamedClient {
    /// A client that nothing identifies yet.
    pub fn new(name: &str, policy: Arc<Policy>) -> Self {
        Self {
            name: name.into(),
            policy,
            marks: Marks::default(),
            password: None,
            max_connections: None,
            credentials: Vec::new(),
        }
    }
}

impl Clients {
    /// `unnamed` is the policy for a connection that fits no entry.
    pub fn new(unnamed: Arc<Policy>, named: Vec<NamedClient>) -> Result<Self, ClientsError> {
        Ok(Self {
            unnamed,
            for_other_certificates: None,
            entries: Entries::new(named)?,
        })
    }

    /// Gives `policy` instead to a connection that fits no entry, but has shown a valid certificate.
    #[must_use]
    pub fn for_other_certificates(mut self, policy: Arc<Policy>) -> Self {
        self.for_other_certificates = Some(policy);
        self
    }
}
