//! Tells a client that has only finished sending from one that is gone.
//!
//! Both look like the end of input. hyper can drop the request at once, which fails the first kind
//! of client. Or it can ignore the end, and then the second kind holds a connection for as long as
//! its origin is silent. So the end is hidden from hyper while the response makes progress.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tokio_util::task::TaskTracker;

use crate::stream::Stream;

/// How long the origin may be silent once the client has closed its sending half.
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// A client's stream, which reports the end of input late while a response is under way.
pub(super) struct HalfCloseStream<'a> {
    stream: Stream,
    /// The requests whose responses are not finished.
    in_flight: &'a TaskTracker,
    /// Whether the last write had to wait for the client to read.
    write_blocked: bool,
    /// Starts at the end of input, and again after each write.
    silence: Option<Pin<Box<Sleep>>>,
}

impl<'a> HalfCloseStream<'a> {
    pub(super) fn new(stream: Stream, in_flight: &'a TaskTracker) -> Self {
        Self {
            stream,
            in_flight,
            write_blocked: false,
            silence: None,
        }
    }

    pub(super) fn into_inner(self) -> Stream {
        self.stream
    }

    pub(super) fn put_back(&mut self, bytes: &[u8]) {
        self.stream.put_back(bytes);
    }

    fn note_write(&mut self, cx: &Context<'_>, written: &Poll<io::Result<usize>>) {
        self.write_blocked = written.is_pending();
        if !self.write_blocked && self.silence.is_some() {
            // The response made progress. Wake the reader, which starts a new timer.
            self.silence = None;
            cx.waker().wake_by_ref();
        }
    }
}

impl AsyncRead for HalfCloseStream<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled_before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let input_ended = buffer.filled().len() == filled_before;
        let is_responding = !self.in_flight.is_empty() || self.write_blocked;
        if input_ended && is_responding {
            let silence = self
                .silence
                .get_or_insert_with(|| Box::pin(sleep(MAX_SILENCE)));
            ready!(silence.as_mut().poll(cx));
            // A client that reads slowly is still there. If it leaves, the write will fail.
            if self.write_blocked {
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for HalfCloseStream<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.note_write(cx, &written);
        written
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.note_write(cx, &written);
        written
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
