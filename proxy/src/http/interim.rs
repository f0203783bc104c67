//! Decides what an HTTP/1 client hears between final responses.
//!
//! hyper cannot send an origin's interim responses, such as `103 Early Hints`. It does speak for
//! itself: it tells every upload to continue, and answers a malformed head with a bare 400. So
//! between final responses hyper is muted, and the heads that are queued here are sent instead.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use hyper::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::{HeaderMap, Request, StatusCode};
use parking_lot::Mutex;
use tokio::io::AsyncWrite;

use super::fields::{self, Upgrade};
use crate::limits::MAX_HEAD;
use crate::secrets::Secrets;

/// An interim response is dropped if more than this would be waiting for the client to read.
const MAX_QUEUED: usize = MAX_HEAD;

/// A handle to the state of one client connection.
#[derive(Clone, Default)]
pub(super) struct Interim(Arc<Mutex<State>>);

/// What the connection is sending.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    BetweenResponses,
    FinalResponse,
}

#[derive(Default)]
struct State {
    phase: Phase,
    queued: BytesMut,
    /// Whether the current request has been told to send its body.
    has_continued: bool,
    /// Wakes the task that writes to the client.
    writer: Option<Waker>,
}

impl Interim {
    /// Has the origin's interim responses to `request` passed on, without the `secrets`.
    pub(super) fn pass_on_for<B>(&self, request: &mut Request<B>, secrets: Option<Secrets>) {
        let interim = self.clone();
        hyper::ext::on_informational(request, move |response| {
            let mut headers = response.headers().clone();
            fields::strip_response(&mut headers, Upgrade::Dropped);
            // An interim response has no body, and no client may be led to wait for one.
            headers.remove(CONTENT_LENGTH);
            headers.remove(TRANSFER_ENCODING);
            if let Some(secrets) = &secrets {
                secrets.scrub(&mut headers);
            }
            interim.queue(response.status(), &headers);
        });
    }

    pub(super) fn queue(&self, status: StatusCode, headers: &HeaderMap) {
        let head = encode(status, headers);
        let mut state = self.0.lock();
        if state.phase == Phase::FinalResponse || state.queued.len() + head.len() > MAX_QUEUED {
            return;
        }
        state.queued.extend_from_slice(&head);
        state.has_continued |= status == StatusCode::CONTINUE;
        if let Some(writer) = &state.writer {
            writer.wake_by_ref();
        }
    }

    pub(super) fn has_continued(&self) -> bool {
        self.0.lock().has_continued
    }

    pub(super) fn enter(&self, phase: Phase) {
        let mut state = self.0.lock();
        if state.phase != phase {
            state.phase = phase;
            state.has_continued = false;
        }
    }

    /// Writes all that is queued, and returns the phase.
    pub(super) fn poll_send(
        &self,
        cx: &mut Context<'_>,
        client: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<Phase>> {
        let mut state = self.0.lock();
        match &mut state.writer {
            Some(writer) => writer.clone_from(cx.waker()),
            None => state.writer = Some(cx.waker().clone()),
        }
        while !state.queued.is_empty() {
            let count = ready!(Pin::new(&mut *client).poll_write(cx, &state.queued))?;
            if count == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
            state.queued.advance(count);
        }
        Poll::Ready(Ok(state.phase))
    }
}

fn encode(status: StatusCode, headers: &HeaderMap) -> Vec<u8> {
    let reason = status.canonical_reason().unwrap_or_default();
    let mut head = format!("HTTP/1.1 {} {reason}\r\n", status.as_str()).into_bytes();
    for (name, value) in headers {
        head.extend_from_slice(name.as_ref());
        head.extend_from_slice(b": ");
        head.extend_from_slice(value.as_bytes());
        head.extend_from_slice(b"\r\n");
    }
    head.extend_from_slice(b"\r\n");
    head
}
