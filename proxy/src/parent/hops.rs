//! Counts the outgates that a request has passed, to end a loop that runs through a load balancer.

use hyper::HeaderMap;

use crate::{Fault, Refusal};

/// A request that has passed this many outgates is taken to be in a loop.
const MAX_HOPS: u8 = 8;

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
}
