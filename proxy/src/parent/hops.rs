//! Counts the outgates that a request has passed, to end a loop that runs through a load balancer.

use hyper::HeaderMap;

use crate::{Fault, Refusal};

/// A request that has passed this many outgates is taken to be in a loop.
const MAX_HOPS: u8 = 8;
/// SOCKS has no fields, so the count is added to this number and offered as an authentication
/// method. RFC 1928 sets the range aside for private use, and other servers pass over it.
const SOCKS_METHOD_BASE: u8 = 0xd0;

#[derive(Clone, Copy)]
pub(crate) struct Hops(u8);

impl Hops {
    /// The header field that carries the count.
    pub(crate) const FIELD: &str = "outgate-hops";
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn from_headers(headers: &HeaderMap) -> Self {
        match headers.get(Self::FIELD) {
            Some(value) => Self::parse(value.as_bytes()),
            None => Self::NONE,
        }
    }

    /// A count that cannot be read is taken for a loop.
    pub(crate) fn parse(value: &[u8]) -> Self {
        let Ok(text) = str::from_utf8(value) else {
            return Self(MAX_HOPS);
        };
        Self(text.parse().unwrap_or(MAX_HOPS))
    }

    /// A SOCKS client with no count may be an outgate that sent none, so it counts as one hop.
    pub(crate) fn from_socks_methods(methods: &[u8]) -> Self {
        let counting = SOCKS_METHOD_BASE + 1..=SOCKS_METHOD_BASE + MAX_HOPS;
        match methods.iter().find(|method| counting.contains(method)) {
            Some(method) => Self(method - SOCKS_METHOD_BASE),
            None => Self(1),
        }
    }

    pub(crate) fn reject_loop(self) -> Result<(), Refusal> {
        if self.0 >= MAX_HOPS {
            return Err(Fault::Loop.into());
        }
        Ok(())
    }

    /// The count to send to a parent, which includes this outgate.
    pub(super) fn onward(self) -> u16 {
        u16::from(self.0) + 1
    }

    /// The same for a SOCKS parent. A count of one goes without saying, so the greeting for an
    /// ordinary client is an ordinary one.
    pub(super) fn onward_socks_method(self) -> Option<u8> {
        match self.0 {
            0 => None,
            passed => Some(SOCKS_METHOD_BASE + passed.saturating_add(1).min(MAX_HOPS)),
        }
    }
}
