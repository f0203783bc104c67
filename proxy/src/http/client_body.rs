//! A request's body, as the client sends it.
//!
//! A response can be ready before the body has arrived: a refusal, or an origin's early answer.
//! If hyper saw the body dropped then, it would reset the stream or close the connection, and many
//! clients would report that in place of the response. So the rest is read and thrown away.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::runtime::Handle;
use tokio::time::timeout;

/// The most that is thrown away of one body.
const MAX_DISCARDED_BYTES: usize = 256 << 20;
/// How long that may take in all.
const DISCARD_DEADLINE: Duration = Duration::from_secs(10);
/// A client that pauses for this long has had time to read the response.
const MAX_DISCARD_PAUSE: Duration = Duration::from_secs(2);

/// Dropping this discards whatever the client has yet to send.
pub(super) struct ClientBody {
    /// `None` once there is nothing more to read.
    unfinished: Option<Incoming>,
}

impl ClientBody {
    pub(super) fn new(body: Incoming) -> Self {
        if body.is_end_stream() {
            return Self { unfinished: None };
        }
        Self {
            unfinished: Some(body),
        }
    }

    /// Whether any bytes may follow the head.
    pub(super) fn has_content(&self) -> bool {
        self.size_hint().exact() != Some(0)
    }
}

impl Body for ClientBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.unfinished else {
            return Poll::Ready(None);
        };
        let next = ready!(Pin::new(&mut *body).poll_frame(cx));
        if next.is_none() || body.is_end_stream() {
            self.unfinished = None;
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.unfinished.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match &self.unfinished {
            Some(body) => body.size_hint(),
            None => SizeHint::with_exact(0),
        }
    }
}

impl Drop for ClientBody {
    fn drop(&mut self) {
        // Without a runtime, the connection is gone too.
        if let Some(body) = self.unfinished.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(async { timeout(DISCARD_DEADLINE, discard(body)).await });
        }
    }
}

async fn discard(mut body: Incoming) {
    let mut discarded = 0;
    while discarded < MAX_DISCARDED_BYTES {
        let next = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx));
        let Ok(Some(Ok(frame))) = timeout(MAX_DISCARD_PAUSE, next).await else {
            return;
        };
        if let Some(data) = frame.data_ref() {
            discarded += data.len();
        }
    }
}
