//! Parent proxies, which carry what the rules have allowed.

mod hops;
mod routes;
mod speak;
mod url;

pub(crate) use hops::Hops;
pub use routes::Parents;
pub(crate) use routes::Payload;
pub(crate) use speak::refusal_for;
pub use url::{Parent, ParentError};
