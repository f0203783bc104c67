//! Gathers the frames that an HTTP/2 connection writes in one turn, and sends them together.
//!
//! h2 flushes after each frame of a body. That costs a system call and a wake-up of the client for
//! each small response, and a second TLS record for the last nine bytes of each full frame.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::sizes::WRITE_BATCH;

/// A stream, and what waits to be written to it. A reference to this is what hyper reads and writes.
pub(super) struct Batch<S>(Mutex<Gathered<S>>);

struct Gathered<S> {
    stream: S,
    /// It holds no memory while empty.
    unsent: BytesMut,
}

impl<S: AsyncWrite + Unpin> Batch<S> {
    pub(super) fn new(stream: S) -> Self {
        Self(Mutex::new(Gathered {
            stream,
            unsent: BytesMut::new(),
        }))
    }

    /// Runs `connection` until it ends or the stream fails. Whenever it has to wait, what it has
    /// written is sent, so no byte waits for a later one.
    pub(super) async fn drive(&self, mut connection: impl Future + Unpin) {
        std::future::poll_fn(|cx| {
            let has_ended = Pin::new(&mut connection).poll(cx).is_ready();
            let sent = self.0.lock().poll_send(cx);
            if has_ended || matches!(sent, Poll::Ready(Err(_))) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }
}

impl<S: AsyncWrite + Unpin> Gathered<S> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let count = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))?;
            if count == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
            self.unsent.advance(count);
        }
        self.unsent = BytesMut::new();
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn room(&self) -> usize {
        self.unsent.capacity() - self.unsent.len()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for &Batch<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for &Batch<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut gathered = self.0.lock();
        if gathered.room() == 0 {
            ready!(gathered.poll_send(cx))?;
            gathered.unsent = BytesMut::with_capacity(WRITE_BATCH);
        }
        let mut taken = 0;
        for slice in slices {
            let count = slice.len().min(gathered.room());
            gathered.unsent.extend_from_slice(&slice[..count]);
            taken += count;
        }
        Poll::Ready(Ok(taken))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// [`Batch::drive`] does the flushing.
    fn poll_flush(self: Pin<&mut Self>, _cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut gathered = self.0.lock();
        ready!(gathered.poll_send(cx))?;
        Pin::new(&mut gathered.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn flushed_frames_leave_together_once_the_connection_waits() {
        let (near, mut far) = duplex(WRITE_BATCH);
        let batch = Batch::new(near);
        let mut arrived = [0; 16];
        for frame in ["one ", "two"] {
            (&batch).write_all(frame.as_bytes()).await.unwrap();
            (&batch).flush().await.unwrap();
        }
        assert!(far.read(&mut arrived).now_or_never().is_none());

        let waiting = std::future::pending::<()>();
        assert!(batch.drive(waiting).now_or_never().is_none());
        let count = far.read(&mut arrived).await.unwrap();
        assert_eq!(&arrived[..count], b"one two");
    }

    #[tokio::test]
    async fn a_peer_that_does_not_read_stops_the_writer_after_one_batch() {
        let (near, _far) = duplex(1);
        let batch = Batch::new(near);
        let mut taken = 0;
        while let Some(count) = (&batch).write(&[0; 1000]).now_or_never() {
            taken += count.unwrap();
            assert!(taken <= WRITE_BATCH);
        }
        assert_eq!(taken, WRITE_BATCH);
    }

    #[tokio::test]
    async fn a_slow_peer_gets_every_byte_before_the_close() {
        let bytes: Vec<u8> = (0..=250).cycle().take(3 * WRITE_BATCH + 7).collect();
        let (near, mut far) = duplex(1000);
        let batch = Batch::new(near);
        let connection = pin!(async {
            (&batch).write_all(&bytes).await.unwrap();
            (&batch).shutdown().await.unwrap();
        });
        let mut arrived = Vec::new();
        let ((), read) = tokio::join!(batch.drive(connection), far.read_to_end(&mut arrived));
        read.unwrap();
        assert!(arrived == bytes);
    }

    #[tokio::test]
    async fn a_failed_write_ends_a_connection_that_is_waiting() {
        let (near, far) = duplex(1);
        drop(far);
        let batch = Batch::new(near);
        (&batch).write_all(b"lost").await.unwrap();
        let waiting = std::future::pending::<()>();
        assert!(batch.drive(waiting).now_or_never().is_some());
    }
}
