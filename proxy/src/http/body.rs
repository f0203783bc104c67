//! Bodies, streamed through and counted.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::patient::Busy;
use crate::Fault;
use crate::audit::Visit;
use crate::credential::Swapped;

type Polled = Poll<Option<Result<Frame<Bytes>, hyper::Error>>>;

/// A request's body.
pub(super) struct Upload(Option<(Incoming, Arc<AtomicU64>)>);

/// A response's body. The request's record is written when it is dropped.
pub(super) enum Download {
    Text(Bytes),
    Origin {
        body: Incoming,
        visit: Visit,
        swapped: Option<Swapped>,
        _busy: Busy,
    },
}

impl Upload {
    pub(super) fn none() -> Self {
        Self(None)
    }

    pub(super) fn counted(body: Incoming, visit: &mut Visit) -> Self {
        Self(Some((body, visit.uploaded.insert(Arc::default()).clone())))
    }

    pub(super) fn is_none(&self) -> bool {
        self.0.is_none()
    }
}

impl Download {
    pub(super) fn text(text: String) -> Self {
        Self::Text(text.into())
    }

    pub(super) fn origin(
        body: Incoming,
        visit: Visit,
        swapped: Option<Swapped>,
        busy: Busy,
    ) -> Self {
        Self::Origin {
            body,
            visit,
            swapped,
            _busy: busy,
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Some((body, count)) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        if let Some(data) = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref())
        {
            count.fetch_add(data.len() as u64, Ordering::Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0
            .as_ref()
            .map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let (body, visit, swapped) = match &mut *self {
            Self::Text(text) => {
                return Poll::Ready(
                    (!text.is_empty()).then(|| Ok(Frame::data(std::mem::take(text)))),
                );
            }
            Self::Origin {
                body,
                visit,
                swapped,
                ..
            } => (body, visit, swapped),
        };
        let mut frame = ready!(Pin::new(body).poll_frame(cx));
        match &mut frame {
            Some(Ok(frame)) => {
                visit.received += frame.data_ref().map_or(0, |data| data.len() as u64);
                if let Some((swapped, trailers)) = swapped.as_ref().zip(frame.trailers_mut()) {
                    swapped.scrub(trailers);
                }
            }
            Some(Err(error)) => drop(visit.refuse(Fault::Origin.because(error))),
            None => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::Origin { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Text(text) => SizeHint::with_exact(text.len() as u64),
            Self::Origin { body, .. } => body.size_hint(),
        }
    }
}
