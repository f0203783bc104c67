//! Tells a client that has finished sending from one that is gone.
//!
//! Both look like the end of input. hyper either drops the request at once, which fails the first,
//! or never looks, which leaks the second behind a silent origin. So the end is held back for as
//! long as the response makes progress.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use crate::stream::Stream;

/// How long the origin may be silent once the client has closed its sending half.
const PATIENCE: Duration = Duration::from_secs(5);

/// Counts a connection's unfinished requests.
#[derive(Default)]
pub(super) struct InFlight(Arc<()>);

/// One unfinished request.
pub(super) struct Busy(#[expect(dead_code, reason = "held for its count")] Arc<()>);

impl InFlight {
    pub(super) fn start(&self) -> Busy {
        Busy(self.0.clone())
    }

    pub(super) fn observer(&self) -> Weak<()> {
        Arc::downgrade(&self.0)
    }
}

pub(super) struct Patient {
    stream: Stream,
    in_flight: Weak<()>,
    write_blocked: bool,
    waiting: Option<Pin<Box<Sleep>>>,
}

impl Patient {
    pub(super) fn new(stream: Stream, in_flight: Weak<()>) -> Self {
        Self {
            stream,
            in_flight,
            write_blocked: false,
            waiting: None,
        }
    }

    pub(super) fn into_inner(self) -> Stream {
        self.stream
    }

    fn wrote(
        &mut self,
        cx: &Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        self.write_blocked = written.is_pending();
        if !self.write_blocked && self.waiting.take().is_some() {
            cx.waker().wake_by_ref();
        }
        written
    }
}

impl AsyncRead for Patient {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        if buffer.filled().len() == before
            && (self.in_flight.strong_count() > 1 || self.write_blocked)
        {
            ready!(
                self.waiting
                    .get_or_insert_with(|| Box::pin(sleep(PATIENCE)))
                    .as_mut()
                    .poll(cx)
            );
            if self.write_blocked {
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Patient {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.wrote(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.wrote(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
