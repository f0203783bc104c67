//! Carries bytes both ways until both directions have ended, passing on half-closes and resets.

#[cfg(target_os = "linux")]
mod pipe;
#[cfg(not(target_os = "linux"))]
#[path = "no_pipe.rs"]
mod pipe;
mod side;

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

pub(crate) use pipe::spliced;
use side::Side;
pub(crate) use side::Transfer;
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use crate::stream::Stream;

/// A socket that is not being read reports nothing, so it is checked for errors this often.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// Once one peer is gone, the other has this many checks to take what was sent to it.
const GRACE_CHECKS: u8 = 30;

pub(crate) struct Relay {
    client: Side,
    origin: Side,
    /// The timer for [`CHECK_EVERY`]. There is none while both peers are being read.
    check: Option<Pin<Box<Sleep>>>,
    checks_since_failure: u8,
}

/// Joins two connections as the proxy joins a tunnel's, with no policy and no record.
pub async fn relay(one: TcpStream, other: TcpStream) {
    let _ = one.set_nodelay(true);
    let _ = other.set_nodelay(true);
    let mut relay = Relay::new(Stream::new(one), Stream::new(other), Transfer::Splice);
    poll_fn(|cx| relay.poll_run(cx)).await;
}

impl Relay {
    pub(crate) fn new(client: Stream, origin: Stream, mut transfer: Transfer) -> Self {
        if !client.can_splice() || !origin.can_splice() {
            transfer = Transfer::Copy;
        }
        Self {
            client: Side::new(client, transfer),
            origin: Side::new(origin, transfer),
            check: None,
            checks_since_failure: 0,
        }
    }

    /// How many bytes went from the client to the origin.
    pub(crate) fn sent(&self) -> u64 {
        self.client.carried()
    }

    /// How many bytes went from the origin to the client.
    pub(crate) fn received(&self) -> u64 {
        self.origin.carried()
    }

    /// What the client has sent and the origin has not been given.
    pub(crate) fn held(&self) -> &[u8] {
        &self.client.stream.unread
    }

    /// Ready once some of the client's bytes are held, or none will come.
    pub(crate) fn poll_first_bytes(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.held().is_empty() {
            ready!(self.poll_hold(cx));
        }
        Poll::Ready(())
    }

    /// Reads more from the client without passing it on, while the origin is free to speak. Returns
    /// false once nothing more from the client will be passed on.
    pub(crate) fn poll_hold(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.origin.pump(cx, &mut self.client);
        if self.origin.has_failed() {
            return Poll::Ready(false);
        }
        match ready!(self.client.stream.poll_fill(cx)) {
            Ok(count) => Poll::Ready(count > 0),
            Err(error) => {
                self.client.fail(&error);
                Poll::Ready(false)
            }
        }
    }

    /// Ready once both directions have ended.
    pub(crate) fn poll_run(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            self.client.pump(cx, &mut self.origin);
            self.origin.pump(cx, &mut self.client);
            if self.client.is_over(&self.origin) && self.origin.is_over(&self.client) {
                return Poll::Ready(());
            }
            if self.client.is_listening() && self.origin.is_listening() {
                self.check = None;
                return Poll::Pending;
            }
            let check = self
                .check
                .get_or_insert_with(|| Box::pin(sleep(CHECK_EVERY)));
            ready!(check.as_mut().poll(cx));
            check.as_mut().reset(Instant::now() + CHECK_EVERY);
            self.client.check_for_error();
            self.origin.check_for_error();
            if self.client.has_failed() || self.origin.has_failed() {
                self.checks_since_failure += 1;
            }
            if self.checks_since_failure > GRACE_CHECKS {
                return Poll::Ready(());
            }
        }
    }
}

/// Unless both directions ended cleanly, both peers get a reset. That includes a cancelled relay.
impl Drop for Relay {
    fn drop(&mut self) {
        if !(self.client.ended_cleanly() && self.origin.ended_cleanly()) {
            self.client.stream.reset_on_close();
            self.origin.stream.reset_on_close();
        }
    }
}
