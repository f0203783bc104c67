//! The connection that was dialled for an inspected tunnel, until its first request.
//!
//! Its TLS starts as soon as the client's does, so that the two handshakes overlap.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use crate::gate::{Gate, Upstream};
use crate::lease::Lease;
use crate::stream::Stream;
use crate::tls::Offer;
use crate::{Fault, Parent, Refusal};

/// An HTTP/2 origin greets with a few short frames. One that sends more than this is not used.
const MAX_GREETING: usize = 16 * 1024;

pub(crate) struct Dialled {
    pub(crate) lease: Lease,
    parent: Option<Arc<Parent>>,
    state: State,
}

enum State {
    /// The client speaks no TLS, so nothing has been sent.
    Bare(Stream),
    /// The handshake is under way, or is over.
    Securing(Offer, AbortOnDropHandle<Result<Stream, Refusal>>),
    /// It could not carry the client's TLS, and has been closed.
    Closed,
}

impl Dialled {
    /// For a client that speaks HTTP with no TLS.
    pub(crate) fn bare(upstream: Upstream) -> Self {
        Self {
            lease: upstream.lease,
            parent: upstream.parent,
            state: State::Bare(upstream.stream),
        }
    }

    /// Starts the handshake on a task of its own. Nothing in it comes from the client.
    pub(crate) fn securing(gate: &Arc<Gate>, upstream: Upstream, offer: Offer) -> Self {
        let mut stream = upstream.stream;
        let mut state = State::Closed;
        // A stream that ends at a parent proxy cannot carry TLS to the origin.
        if upstream.parent.is_none() && awaits_request(&mut stream) {
            let gate = gate.clone();
            let host = upstream.lease.target().host.clone();
            let task = tokio::spawn(async move { gate.secure(stream, &host, offer).await });
            state = State::Securing(offer, AbortOnDropHandle::new(task));
        }
        Self {
            lease: upstream.lease,
            parent: upstream.parent,
            state,
        }
    }

    /// Returns the connection if it can carry a request that needs TLS with this offer, or no TLS.
    pub(crate) async fn ready_for(self, tls: Option<Offer>) -> Result<Option<Upstream>, Refusal> {
        let mut stream = match self.state {
            State::Bare(stream) if tls.is_none() => stream,
            State::Securing(offer, task) if tls == Some(offer) => {
                let handshake = task.await.map_err(|error| Fault::Tls.because(error))?;
                handshake?
            }
            State::Bare(_) | State::Securing(..) | State::Closed => return Ok(None),
        };
        if !awaits_request(&mut stream) {
            return Ok(None);
        }
        Ok(Some(Upstream {
            stream,
            lease: self.lease,
            parent: self.parent,
        }))
    }
}

/// An origin that has closed before the request has grown tired of waiting for it. So has one that
/// has spoken, except in HTTP/2. What is read stays in the stream.
fn awaits_request(stream: &mut Stream) -> bool {
    let may_say = if stream.is_h2() { MAX_GREETING } else { 0 };
    while stream.unread.len() <= may_say {
        match stream.fill().now_or_never() {
            None => return true,
            Some(Ok(0) | Err(_)) => return false,
            Some(Ok(_)) => {}
        }
    }
    false
}
