//! The bodies of requests and responses, which are streamed through and counted.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::client_body::ClientBody;
use crate::Fault;
use crate::secrets::Secrets;
use crate::visit::Visit;

type NextFrame = Option<hyper::Result<Frame<Bytes>>>;

/// A request's body.
pub(super) enum Upload {
    Empty,
    FromClient {
        body: ClientBody,
        sent: Arc<AtomicU64>,
    },
}

/// A response's body.
pub(super) enum Download {
    /// The proxy's own text.
    Text(Bytes),
    /// The request's record is written when this is dropped.
    FromOrigin {
        body: Incoming,
        visit: Visit,
        secrets: Option<Secrets>,
        _in_flight: Option<TaskTrackerToken>,
    },
}

impl Upload {
    pub(super) fn counted(body: ClientBody, visit: &mut Visit) -> Self {
        let sent = visit.upload_counter();
        Self::FromClient { body, sent }
    }
}

impl Download {
    pub(super) fn empty() -> Self {
        Self::Text(Bytes::new())
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let Self::FromClient { body, sent } = &mut *self else {
            return Poll::Ready(None);
        };
        let next = ready!(Pin::new(body).poll_frame(cx));
        if let Some(Ok(frame)) = &next
            && let Some(data) = frame.data_ref()
        {
            sent.fetch_add(data.len() as u64, Ordering::Relaxed);
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::FromClient { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Empty => SizeHint::with_exact(0),
            Self::FromClient { body, .. } => body.size_hint(),
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        match &mut *self {
            Self::Text(text) if text.is_empty() => Poll::Ready(None),
            Self::Text(text) => {
                let frame = Frame::data(std::mem::take(text));
                Poll::Ready(Some(Ok(frame)))
            }
            Self::FromOrigin {
                body,
                visit,
                secrets,
                ..
            } => {
                let mut next = ready!(Pin::new(body).poll_frame(cx));
                match &mut next {
                    Some(Ok(frame)) => count_and_scrub(frame, visit, secrets.as_ref()),
                    Some(Err(error)) => visit.refuse(Fault::Origin.because(error)),
                    None => {}
                }
                Poll::Ready(next)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::FromOrigin { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Text(text) => SizeHint::with_exact(text.len() as u64),
            Self::FromOrigin { body, .. } => body.size_hint(),
        }
    }
}

fn count_and_scrub(frame: &mut Frame<Bytes>, visit: &mut Visit, secrets: Option<&Secrets>) {
    if let Some(data) = frame.data_ref() {
        visit.add_received(data.len() as u64);
    }
    if let Some(secrets) = secrets
        && let Some(trailers) = frame.trailers_mut()
    {
        secrets.scrub(trailers);
    }
}
