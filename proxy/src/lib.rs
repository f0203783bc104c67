//! Serves listeners under a policy: CONNECT, plain HTTP, SOCKS5, captured TCP and a DNS stub.
//!
//! Each protocol only works out which target a client wants. One path then judges, resolves,
//! screens, dials and records that target. The crate knows nothing of namespaces or files.
//! `examples/embed.rs` shows it inside another program, with its own [`Approver`] and [`Audit`].
#![forbid(unsafe_code)]

// The modules are grouped in layers. None imports from a group above its own.

// Accepting clients, and choosing the protocol that serves each.
mod dispatch;
mod entrance;
mod listen;
mod listener_tls;
mod proxy;

// The protocols.
pub mod bridge;
mod dns;
mod front;
mod http;
mod inspect;
mod reply;
mod socks;
mod tunnel;

// A client on its way in, and the path from its target to an open connection.
mod dialled;
mod gate;
mod lease;
mod newcomer;

// Which client a connection is.
mod identity;
mod tenants;

// What one client has: `tenant` and its parts.
mod approval;
mod credential;
mod seats;
mod secrets;
mod sessions;
mod tenant;

// What all clients share: `shared` and its parts.
mod authority;
mod capacity;
mod dial;
mod outbound;
mod parent;
mod resolve;
mod shared;
mod waiting_room;

// Building blocks.
mod audit;
mod balancer;
mod closer;
mod departure;
mod hello;
mod limits;
mod package;
mod refusal;
mod relay;
mod socket;
mod socks_codes;
mod stream;
mod tls;
mod unix_client;
mod visit;

pub use approval::{Answer, Approver};
pub use audit::{Audit, Client, Grant, Protocol, Record};
pub use authority::{Authority, AuthorityError};
pub use credential::{Credential, CredentialError};
pub use dns::{NAMESERVER, STAND_IN_RANGE};
pub use http::{Exchange, Hook, OriginReply};
pub use identity::{CertificateName, Clients, ClientsError, Marks, NamedClient, Password};
pub use listen::{Listener, Role};
pub use listener_tls::{ListenerTls, ListenerTlsError};
pub use outgate_matcher as matcher;
pub use package::{Cause, HeldBack, Package};
pub use parent::{Parent, ParentError, Parents};
pub use proxy::{Builder, DEFAULT_MAX_CONNECTIONS, Proxy, Stats};
pub use refusal::{Fault, Refusal};
pub use relay::relay;

/// The parsers of outside bytes, for the fuzz targets. Not a stable interface.
#[doc(hidden)]
pub mod parsers {
    pub use crate::balancer::{Header, parse_header};
    pub use crate::dns::answer as dns_answer;
    pub use crate::hello::{Sniff, Sniffer};
    pub use crate::identity::{CertificateNames, Login};
    pub use crate::socks::{Parsed, parse_greeting, parse_login, parse_request};
}
