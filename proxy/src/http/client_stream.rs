//! The stream that hyper serves an HTTP/1 client on.
//!
//! It applies [`raw_url`](super::raw_url) to what is read, and [`interim`](super::interim) to what
//! is written.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::task::TaskTracker;

use super::backlog::Backlog;
use super::half_close::HalfCloseStream;
use super::interim::{Interim, Phase};
use super::raw_url::Position;
use crate::stream::Stream;

pub(super) struct ClientStream<'a> {
    stream: HalfCloseStream<'a>,
    /// The requests whose responses are not finished.
    in_flight: &'a TaskTracker,
    position: &'a Mutex<Position>,
    interim: &'a Interim,
    backlog: &'a Backlog,
}

impl<'a> ClientStream<'a> {
    pub(super) fn new(
        stream: Stream,
        in_flight: &'a TaskTracker,
        position: &'a Mutex<Position>,
        interim: &'a Interim,
        backlog: &'a Backlog,
    ) -> Self {
        Self {
            stream: HalfCloseStream::new(stream, in_flight),
            in_flight,
            position,
            interim,
            backlog,
        }
    }

    pub(super) fn into_inner(self) -> Stream {
        self.stream.into_inner()
    }
}

impl AsyncRead for ClientStream<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        loop {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
            let input = &buffer.filled()[start..];
            let mut position = self.position.lock();
            let passed = position.pass(input);
            if passed == input.len() {
                return Poll::Ready(Ok(()));
            }
            self.stream.put_back(&position.encode(&input[passed..]));
            buffer.set_filled(start + passed);
            // hyper would take an empty read for the end of input.
            if passed > 0 {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl AsyncWrite for ClientStream<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match ready!(self.interim.poll_send(cx, &mut self.stream))? {
            Phase::FinalResponse => {
                let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
                self.backlog.note_write(cx, &written);
                written
            }
            Phase::BetweenResponses => {
                let muted = slices.iter().map(|slice| slice.len()).sum();
                Poll::Ready(Ok(muted))
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this whenever it is polled with nothing left in its buffer.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let phase = ready!(self.interim.poll_send(cx, &mut self.stream))?;
        if phase == Phase::FinalResponse && self.in_flight.is_empty() {
            self.interim.enter(Phase::BetweenResponses);
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// The stream stays open, because the proxy may have the last word once hyper has finished.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
