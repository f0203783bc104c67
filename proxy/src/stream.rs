//! One connection type for every side of the proxy, with room to put bytes back.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::coop;
use tokio_rustls::TlsStream;

use crate::unix_client::UnixClient;
use crate::{Client, socket};

/// Closing with unread input resets the connection, which can destroy the reply before it is read.
/// So after its last reply, the proxy reads on for up to this long.
const LINGER: Duration = Duration::from_secs(2);
/// The most that one call of [`Stream::fill`] reads.
const FILL_SIZE: usize = 4096;
/// How much is read at once from a socket under TLS. rustls itself asks for only 4 KiB at a time.
const READ_AHEAD: usize = 64 << 10;
/// tokio ends a task's turn after 128 operations, however large they are. So each piece of this size
/// counts as one. Otherwise an HTTP/2 origin's whole window would be read before any was passed on,
/// by which time it has left the processor's cache.
const BYTES_PER_OPERATION: usize = 2 << 10;

/// Whether a connection is encrypted. The proxy verifies every peer that it reaches with TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Cleartext,
    Tls,
}

pub(crate) struct Stream {
    /// Bytes that were read but not yet used. It holds no memory while empty.
    pub(crate) unread: BytesMut,
    io: Io,
    is_under_tls: bool,
    /// Its TLS only carries a client to the proxy, and says nothing about what the client wants.
    is_to_listener: bool,
}

enum Io {
    Tcp(TcpStream),
    Unix(UnixClient),
    Tls(Box<Secured>),
}

struct Secured {
    tls: TlsStream<Stream>,
    /// An error that the next read reports, because the last one had bytes to hand over first.
    failure: Option<io::Error>,
}

/// Makes the same call to write on any kind of [`Io`].
macro_rules! with_io {
    ($stream:expr, |$io:ident| $call:expr) => {
        match &mut $stream.io {
            Io::Tcp(socket) => {
                let $io = Pin::new(socket);
                $call
            }
            Io::Unix(client) => {
                let $io = Pin::new(client.socket_mut());
                $call
            }
            Io::Tls(secured) => {
                let $io = Pin::new(&mut secured.tls);
                $call
            }
        }
    };
}

impl Io {
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self {
            Self::Tcp(socket) => Pin::new(socket).poll_read(cx, buffer),
            Self::Unix(client) => client.poll_read(cx, buffer),
            Self::Tls(secured) => secured.poll_read(cx, buffer),
        }
    }
}

impl Secured {
    /// Reads all the records that have arrived and that fit. rustls hands over one at a time.
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(error) = self.failure.take() {
            return Poll::Ready(Err(error));
        }
        let mut filled = buffer.filled().len();
        ready!(Pin::new(&mut self.tls).poll_read(cx, buffer))?;
        while buffer.filled().len() > filled && buffer.remaining() > 0 {
            filled = buffer.filled().len();
            if let Poll::Ready(Err(error)) = Pin::new(&mut self.tls).poll_read(cx, buffer) {
                self.failure = Some(error);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Stream {
    pub(crate) fn new(socket: TcpStream) -> Self {
        Self::over(Io::Tcp(socket))
    }

    /// Takes a client's connected, non-blocking socket.
    pub(crate) fn adopt(socket: OwnedFd, client: Client) -> io::Result<Self> {
        let io = match client {
            Client::Unix => Io::Unix(UnixClient::adopt(socket)?),
            Client::Address(_) | Client::Bridge(_) => Io::Tcp(TcpStream::from_std(socket.into())?),
        };
        Ok(Self::over(io))
    }

    pub(crate) fn tls(tls: impl Into<TlsStream<Self>>) -> Self {
        let mut tls = tls.into();
        tls.get_mut().0.is_under_tls = true;
        Self::over(Io::Tls(Box::new(Secured { tls, failure: None })))
    }

    /// The stream of a client of a TLS listener. Its transport is that of any other client.
    pub(crate) fn tls_to_listener(tls: impl Into<TlsStream<Self>>) -> Self {
        Self {
            is_to_listener: true,
            ..Self::tls(tls)
        }
    }

    fn over(io: Io) -> Self {
        Self {
            unread: BytesMut::new(),
            io,
            is_under_tls: false,
            is_to_listener: false,
        }
    }

    /// The socket underneath any TLS.
    pub(crate) fn socket(&self) -> &TcpStream {
        match &self.io {
            Io::Tcp(socket) => socket,
            Io::Unix(client) => client.socket(),
            Io::Tls(secured) => secured.tls.get_ref().0.socket(),
        }
    }

    pub(crate) fn transport(&self) -> Transport {
        match self.io {
            Io::Tcp(_) | Io::Unix(_) => Transport::Cleartext,
            Io::Tls(_) if self.is_to_listener => Transport::Cleartext,
            Io::Tls(_) => Transport::Tls,
        }
    }

    /// Whether the kernel may move this stream's bytes by itself. It may not if they must be
    /// decrypted, or checked for attached descriptors.
    pub(crate) fn can_splice(&self) -> bool {
        matches!(self.io, Io::Tcp(_))
    }

    /// Whether TLS settled on HTTP/2.
    pub(crate) fn is_h2(&self) -> bool {
        let Io::Tls(secured) = &self.io else {
            return false;
        };
        secured.tls.get_ref().1.alpn_protocol() == Some(b"h2")
    }

    /// Appends more input to `unread`, and returns how much: 0 at the end.
    pub(crate) fn fill(&mut self) -> impl Future<Output = io::Result<usize>> {
        poll_fn(|cx| self.poll_fill(cx))
    }

    pub(crate) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut space = [MaybeUninit::uninit(); FILL_SIZE];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(self.io.poll_read(cx, &mut buffer))?;
        self.unread.extend_from_slice(buffer.filled());
        Poll::Ready(Ok(buffer.filled().len()))
    }

    /// Drops the first `count` bytes of `unread`, and frees its memory if none are left.
    pub(crate) fn consume(&mut self, count: usize) {
        self.unread.advance(count);
        if self.unread.is_empty() {
            self.unread = BytesMut::new();
        }
    }

    /// Puts back bytes that a reader took too many of.
    pub(crate) fn put_back(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            let joined = [bytes, &self.unread].concat();
            self.unread = BytesMut::from(joined.as_slice());
        }
    }

    /// Makes the close a reset, so that the peer cannot take it for a clean end.
    pub(crate) fn reset_on_close(&self) {
        socket::reset_on_close(self.socket());
    }

    /// Sends `last`, and closes once the peer has had time to read it.
    pub(crate) async fn finish(mut self, last: &[u8]) {
        let closing = async {
            self.write_all(last).await?;
            self.shutdown().await?;
            while self.fill().await? > 0 {
                self.unread.clear();
            }
            io::Result::Ok(())
        };
        let _ = tokio::time::timeout(LINGER, closing).await;
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let stream = &mut *self;
        if stream.unread.is_empty() {
            match &mut stream.io {
                Io::Tcp(socket) if stream.is_under_tls => {
                    stream.unread = ready!(poll_read_ahead(socket, cx))?;
                }
                io => return io.poll_read(cx, buffer),
            }
        }
        let count = stream.unread.len().min(buffer.remaining());
        buffer.put_slice(&stream.unread[..count]);
        stream.consume(count);
        Poll::Ready(Ok(()))
    }
}

/// Takes no memory while there is nothing to read. The result is empty at the end of input.
fn poll_read_ahead(socket: &mut TcpStream, cx: &mut Context<'_>) -> Poll<io::Result<BytesMut>> {
    ready!(socket.poll_read_ready(cx))?;
    let mut input = BytesMut::with_capacity(READ_AHEAD);
    ready!(pin!(socket.read_buf(&mut input)).poll(cx))?;
    for _ in 0..input.len() / BYTES_PER_OPERATION {
        let Poll::Ready(operation) = coop::poll_proceed(cx) else {
            break;
        };
        operation.made_progress();
    }
    Poll::Ready(Ok(input))
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        with_io!(self, |io| io.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        with_io!(self, |io| io.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        with_io!(self, |io| io.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        with_io!(self, |io| io.poll_shutdown(cx))
    }
}
