//! A response's body on its way to the client. It is streamed through and counted.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::backlog::Backlog;
use super::link::Link;
use crate::secrets::Secrets;
use crate::visit::Visit;

/// The request counts as in flight until this is dropped.
pub(super) struct Download {
    content: Content,
    /// HTTP/2 has its windows instead.
    backlog: Option<Backlog>,
    _in_flight: TaskTrackerToken,
}

pub(super) enum Content {
    /// Bytes that the proxy has in hand.
    Text(Bytes),
    /// The request's record is written when this is dropped.
    FromOrigin {
        body: Incoming,
        link: Link,
        visit: Visit,
        secrets: Option<Secrets>,
    },
}

impl Download {
    pub(super) fn new(
        content: Content,
        backlog: Option<Backlog>,
        in_flight: TaskTrackerToken,
    ) -> Self {
        Self {
            content,
            backlog,
            _in_flight: in_flight,
        }
    }
}

impl Content {
    pub(super) fn empty() -> Self {
        Self::Text(Bytes::new())
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if self.backlog.as_ref().is_some_and(Backlog::exists) {
            return Poll::Pending;
        }
        match &mut self.content {
            Content::Text(text) if text.is_empty() => Poll::Ready(None),
            Content::Text(text) => {
                let frame = Frame::data(std::mem::take(text));
                Poll::Ready(Some(Ok(frame)))
            }
            Content::FromOrigin {
                body,
                link,
                visit,
                secrets,
            } => {
                let mut next = ready!(Pin::new(body).poll_frame(cx));
                match &mut next {
                    Some(Ok(frame)) => count_and_scrub(frame, visit, secrets.as_ref()),
                    Some(Err(error)) => visit.refuse(link.explain(error)),
                    None => {}
                }
                Poll::Ready(next)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Text(text) => text.is_empty(),
            Content::FromOrigin { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Text(text) => SizeHint::with_exact(text.len() as u64),
            Content::FromOrigin { body, .. } => body.size_hint(),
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
