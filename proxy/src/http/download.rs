//! A response's body on its way to the client. It is streamed through and counted.

use std::error::Error;
use std::io::{self, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::backlog::Backlog;
use super::link::Link;
use crate::secrets::Secrets;
use crate::visit::Visit;

/// How much of a replaced body is read at a time.
const REPLACEMENT_CHUNK: u64 = 32 << 10;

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
    /// The same for a body that a hook has made.
    Replaced { body: Replacement, visit: Visit },
}

/// A body of known length that takes the place of the origin's.
pub(super) struct Replacement {
    source: Box<dyn Read + Send + Sync>,
    remaining: u64,
}

impl Replacement {
    pub(super) fn new(source: Box<dyn Read + Send + Sync>, length: u64) -> Self {
        Self {
            source,
            remaining: length,
        }
    }

    fn read_chunk(&mut self) -> io::Result<Bytes> {
        let length = self.remaining.min(REPLACEMENT_CHUNK);
        let mut chunk = vec![0; length as usize];
        self.source.read_exact(&mut chunk)?;
        self.remaining -= length;
        Ok(chunk.into())
    }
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
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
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
                Poll::Ready(next.map(|frame| frame.map_err(Into::into)))
            }
            Content::Replaced { body, .. } if body.remaining == 0 => Poll::Ready(None),
            Content::Replaced { body, visit } => {
                let chunk = body.read_chunk()?;
                visit.add_received(chunk.len() as u64);
                Poll::Ready(Some(Ok(Frame::data(chunk))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Text(text) => text.is_empty(),
            Content::FromOrigin { body, .. } => body.is_end_stream(),
            Content::Replaced { body, .. } => body.remaining == 0,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Text(text) => SizeHint::with_exact(text.len() as u64),
            Content::FromOrigin { body, .. } => body.size_hint(),
            Content::Replaced { body, .. } => SizeHint::with_exact(body.remaining),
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
