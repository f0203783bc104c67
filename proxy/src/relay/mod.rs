//! Carries bytes both ways until both directions have ended, passing on half-closes and resets.

#[cfg(target_os = "linux")]
mod pipe;
#[cfg(not(target_os = "linux"))]
#[path = "no_pipe.rs"]
mod pipe;
mod side;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

pub(crate) use pipe::spliced;
use side::Side;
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
    check: Option<Pin<Box<Sleep>>>,
    checks_since_failure: u8,
}

/// Joins two connections as the proxy joins a tunnel's, with no policy and no record.
pub async fn relay(one: TcpStream, other: TcpStream) {
    let _ = (one.set_nodelay(true), other.set_nodelay(true));
    let mut relay = Relay::new(Stream::new(one), Stream::new(other), true);
    std::future::poll_fn(|cx| relay.poll_run(cx)).await;
}

impl Relay {
    pub(crate) fn new(client: Stream, origin: Stream, splice: bool) -> Self {
        let splice = splice && !client.is_tls() && !origin.is_tls();
        let (client, origin) = (Side::new(client, splice), Side::new(origin, splice));
        Self {
            client,
            origin,
            check: None,
            checks_since_failure: 0,
        }
    }

    /// How many bytes went to the origin, and how many to the client.
    pub(crate) fn carried(&self) -> (u64, u64) {
        (self.client.carried(), self.origin.carried())
    }

    /// What the client has sent and the origin has not been given.
    pub(crate) fn held(&self) -> &[u8] {
        &self.client.stream.unread
    }

    /// Reads more from the client without passing it on, while the origin is free to speak. Returns
    /// false once nothing more from the client will be passed on.
    pub(crate) fn poll_hold(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.origin.pump(cx, &mut self.client);
        if self.origin.has_failed() {
            return Poll::Ready(false);
        }
        let read: io::Result<usize> = ready!(self.client.stream.poll_fill(cx));
        Poll::Ready(
            read.inspect_err(|error| self.client.fail(error))
                .is_ok_and(|count| count > 0),
        )
    }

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
            self.client.check();
            self.origin.check();
            self.checks_since_failure +=
                u8::from(self.client.has_failed() || self.origin.has_failed());
            if self.checks_since_failure > GRACE_CHECKS {
                return Poll::Ready(());
            }
        }
    }
}

/// Anything but two clean ends, cancellation included, is passed on as a reset.
impl Drop for Relay {
    fn drop(&mut self) {
        if !(self.client.ended_cleanly() && self.origin.ended_cleanly()) {
            self.client.stream.reset_on_close();
            self.origin.stream.reset_on_close();
        }
    }
}
