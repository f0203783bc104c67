//! A request's body on its way to the origin. It is counted, and a short one can be sent again.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use super::client_body::ClientBody;
use super::route::Route;
use crate::visit::Visit;

/// How much of a body is kept, so that a request which an HTTP/2 origin refused can be sent again.
const MAX_REWIND: usize = 64 << 10;

type NextFrame = Option<Result<Frame<Bytes>, Box<dyn Error + Send + Sync>>>;

/// The default is an empty body.
#[derive(Default)]
pub(super) struct Upload {
    /// Bytes that have been read from the client already. They are sent first.
    start: Bytes,
    rest: Option<Reader>,
    sent: Option<Arc<AtomicU64>>,
}

/// What it takes to send an [`Upload`] again, after hyper has consumed it.
pub(super) struct Rewind(Upload);

/// One attempt's access to the part of the body that is still with the client.
#[derive(Clone)]
struct Reader {
    source: Arc<Mutex<Source>>,
    attempt: u32,
}

struct Source {
    body: ClientBody,
    /// All that has been read of the body, for as long as that is being kept.
    copy: Option<Vec<u8>>,
    /// Only the reader of this attempt may read. hyper may still hold an earlier one.
    attempt: u32,
}

impl Upload {
    /// `start` is what has been read of `body` already.
    pub(super) fn new(
        start: Bytes,
        body: ClientBody,
        route: &Route<'_>,
        visit: &mut Visit,
    ) -> Self {
        if !route.has_body {
            return Self::default();
        }
        let mut rest = None;
        if !body.is_end_stream() {
            // Only the request of an HTTP/2 client can go to an HTTP/2 origin.
            let is_kept = route.is_from_http2() && start.len() <= MAX_REWIND;
            let source = Source {
                body,
                copy: is_kept.then(|| start.to_vec()),
                attempt: 0,
            };
            rest = Some(Reader {
                source: Arc::new(Mutex::new(source)),
                attempt: 0,
            });
        }
        Self {
            start,
            rest,
            sent: Some(visit.upload_counter()),
        }
    }

    /// Call this before any of the body is sent.
    pub(super) fn prepare_rewind(&self) -> Rewind {
        Rewind(Self {
            start: self.start.clone(),
            rest: self.rest.clone(),
            sent: self.sent.clone(),
        })
    }
}

impl Rewind {
    /// Returns `None` if a part of the body has been sent and not kept.
    pub(super) fn into_upload(self) -> Option<Upload> {
        let mut upload = self.0;
        if let Some(reader) = &mut upload.rest {
            let mut source = reader.source.lock();
            upload.start = Bytes::from(source.copy.clone()?);
            source.attempt += 1;
            reader.attempt = source.attempt;
        }
        if let Some(sent) = &upload.sent {
            sent.store(0, Ordering::Relaxed);
        }
        Some(upload)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let next = if !self.start.is_empty() {
            Some(Ok(Frame::data(std::mem::take(&mut self.start))))
        } else if let Some(reader) = &self.rest {
            ready!(reader.poll_frame(cx))
        } else {
            None
        };
        if let Some(Ok(frame)) = &next
            && let Some(data) = frame.data_ref()
            && let Some(sent) = &self.sent
        {
            sent.fetch_add(data.len() as u64, Ordering::Relaxed);
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.rest.as_ref().is_none_or(Reader::is_at_end)
    }

    fn size_hint(&self) -> SizeHint {
        let rest_length = match &self.rest {
            Some(reader) => reader.source.lock().body.size_hint().exact(),
            None => Some(0),
        };
        match rest_length {
            Some(length) => SizeHint::with_exact(self.start.len() as u64 + length),
            None => SizeHint::default(),
        }
    }
}

impl Reader {
    fn poll_frame(&self, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let mut source = self.source.lock();
        if source.attempt != self.attempt {
            return Poll::Ready(Some(Err("the request is being sent again".into())));
        }
        let Some(next) = ready!(Pin::new(&mut source.body).poll_frame(cx)) else {
            return Poll::Ready(None);
        };
        let data = match &next {
            Ok(frame) => frame.data_ref(),
            Err(_) => None,
        };
        if let Some(data) = data
            && let Some(copy) = &mut source.copy
            && copy.len() + data.len() <= MAX_REWIND
        {
            copy.extend_from_slice(data);
        } else {
            source.copy = None;
        }
        Poll::Ready(Some(next.map_err(Into::into)))
    }

    fn is_at_end(&self) -> bool {
        let source = self.source.lock();
        source.attempt == self.attempt && source.body.is_end_stream()
    }
}
