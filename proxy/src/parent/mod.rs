//! Parent proxies, which carry what the rules have allowed.

mod hops;
mod http;
mod no_proxy;
mod routes;
mod socks;
mod speak;
mod url;
mod wire;

pub(crate) use hops::Hops;
pub(crate) use http::refusal_for;
pub use routes::Parents;
pub(crate) use routes::{Payload, is_loopback};
pub(crate) use url::Dialect;
pub use url::{Parent, ParentError};
pub(crate) use wire::TunnelFailure;
