//! Serves listeners under a policy: CONNECT, plain HTTP, SOCKS5, captured TCP and a DNS stub.
//!
//! Every way in only produces a target. One path then judges, resolves, screens, dials and records
//! it. The crate knows nothing of namespaces or files; `examples/embed.rs` shows it inside another
//! program, with its own [`Approver`] and [`Audit`].
#![forbid(unsafe_code)]

mod ask;
mod audit;
mod authority;
pub mod bridge;
mod credential;
mod dial;
mod dns;
mod front;
mod gate;
mod hello;
mod http;
mod inspect;
mod listen;
mod parent;
mod proxy;
mod refusal;
mod relay;
mod resolve;
mod socks;
mod stream;
mod tls;
mod tunnel;

pub use ask::{Answer, Approver};
pub use audit::{Audit, Client, Grant, Protocol, Record};
pub use authority::{Authority, AuthorityError};
pub use credential::{Credential, CredentialError};
pub use dns::{NAMESERVER, STAND_IN_RANGE};
pub use listen::Listener;
pub use outgate_matcher as matcher;
pub use parent::{Parent, ParentError, Parents};
pub use proxy::{Builder, DEFAULT_MAX_CONNECTIONS, Proxy, Stats};
pub use refusal::{Fault, Refusal};
pub use relay::relay;

/// The parsers of outside bytes, for the fuzz targets. Not a stable interface.
#[doc(hidden)]
pub mod parsers {
    pub use crate::dns::answer as dns_answer;
    pub use crate::hello::{Sniff, Sniffer};
    pub use crate::socks::{Parsed, parse_greeting, parse_request};
}
