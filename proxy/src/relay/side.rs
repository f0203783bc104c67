//! One peer of a relay, and the bytes that flow from it. It holds no buffer or pipe while idle.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::pipe::{self, Pipe};
use crate::stream::Stream;

/// The size of the stack buffer. A read that fills it marks a bulk transfer, which is spliced.
const COPY_SIZE: usize = 32 * 1024;
/// So few bytes fit any peer's receive window, so the kernel has sent them when the write returns.
const SENT_AT_ONCE: u64 = 4096;

/// How a relay moves the bytes of a bulk transfer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transfer {
    /// Through a pipe inside the kernel, where the system can do that.
    Splice,
    /// Through a buffer.
    Copy,
}

pub(super) struct Side {
    pub(super) stream: Stream,
    pipe: Option<Pipe>,
    /// How many of this peer's bytes the other peer has been given.
    carried: u64,
    flow: Flow,
    failure: Option<PeerFailure>,
    transfer: Transfer,
    /// Whether the next read tries `splice` first.
    is_splicing: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    /// Waiting for this peer to send.
    Listening,
    /// Waiting for the other peer to take what this one sent.
    Blocked,
    /// This peer has sent all it will, and some of it is still on its way.
    Ending,
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PeerFailure {
    /// The peer closed cleanly, and then refused more input. What it sent is whole.
    Closed,
    Reset,
}

enum TransferError {
    /// Reading from this peer failed.
    Read(io::Error),
    /// Writing to the other peer failed.
    Write(io::Error),
}

impl Side {
    pub(super) fn new(stream: Stream, transfer: Transfer) -> Self {
        Self {
            stream,
            pipe: None,
            carried: 0,
            flow: Flow::Listening,
            failure: None,
            transfer,
            is_splicing: false,
        }
    }

    /// Moves what it can to `to`. What a failed peer sent before it failed is still delivered.
    pub(super) fn pump(&mut self, cx: &mut Context<'_>, to: &mut Self) {
        if self.is_over(to) {
            return;
        }
        if self.flow != Flow::Ending {
            match self.poll_transfer(cx, &mut to.stream) {
                Poll::Pending => return,
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(TransferError::Read(error))) => self.fail(&error),
                Poll::Ready(Err(TransferError::Write(error))) => return to.fail(&error),
            }
            self.flow = Flow::Ending;
        }
        match self.poll_end(cx, &mut to.stream) {
            Poll::Pending => {}
            Poll::Ready(Ok(())) => self.flow = Flow::Ended,
            Poll::Ready(Err(error)) => to.fail(&error),
        }
    }

    /// Ready at the end of this peer's input.
    fn poll_transfer(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut Stream,
    ) -> Poll<Result<(), TransferError>> {
        loop {
            self.flow = Flow::Blocked;
            ready!(self.poll_flush(cx, to)).map_err(TransferError::Write)?;
            self.flow = Flow::Listening;
            if self.is_splicing {
                let pipe_has_input = ready!(self.poll_splice(cx)).map_err(TransferError::Read)?;
                if pipe_has_input {
                    continue;
                }
            }
            // `splice` moves nothing at the end of input, when there is no input yet, and when it
            // meets urgent data. Only a read can tell these apart.
            let had_input = ready!(self.poll_copy(cx, to))?;
            if !had_input {
                return Poll::Ready(Ok(()));
            }
        }
    }

    /// Ready once `to` has taken everything that was read from this peer.
    fn poll_flush(&mut self, cx: &mut Context<'_>, to: &mut Stream) -> Poll<io::Result<()>> {
        while !self.stream.unread.is_empty() {
            let count = ready!(Pin::new(&mut *to).poll_write(cx, &self.stream.unread))?;
            self.stream.consume(count);
            self.carried += count as u64;
        }
        if let Some(pipe) = &mut self.pipe {
            while !pipe.is_empty() {
                let count = ready!(pipe.poll_drain(cx, to.socket()))?;
                self.carried += count as u64;
            }
        }
        self.pipe = None;
        Pin::new(to).poll_flush(cx)
    }

    /// Returns whether a pipe now holds input.
    fn poll_splice(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        ready!(self.stream.socket().poll_read_ready(cx))?;
        let Some(mut pipe) = Pipe::take() else {
            self.is_splicing = false;
            return Poll::Ready(Ok(false));
        };
        if pipe.fill(self.stream.socket())? == 0 {
            return Poll::Ready(Ok(false));
        }
        self.pipe = Some(pipe);
        Poll::Ready(Ok(true))
    }

    /// Returns whether there was input.
    fn poll_copy(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut Stream,
    ) -> Poll<Result<bool, TransferError>> {
        let mut space = [MaybeUninit::uninit(); COPY_SIZE];
        let mut buffer = ReadBuf::uninit(&mut space);
        let read = ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer));
        // Many TLS peers close without announcing it, so that counts as a normal end. If data was
        // cut off, the protocol inside the tunnel notices.
        if let Err(error) = read
            && error.kind() != ErrorKind::UnexpectedEof
        {
            return Poll::Ready(Err(TransferError::Read(error)));
        }
        let input = buffer.filled();
        if input.is_empty() {
            return Poll::Ready(Ok(false));
        }
        self.is_splicing = self.transfer == Transfer::Splice && input.len() == COPY_SIZE;
        let written = match Pin::new(to).poll_write(cx, input) {
            Poll::Ready(written) => written.map_err(TransferError::Write)?,
            Poll::Pending => 0,
        };
        self.stream.unread.extend_from_slice(&input[written..]);
        self.carried += written as u64;
        Poll::Ready(Ok(true))
    }

    /// Passes the end of input on. A reset would drop whatever the kernel has not sent yet, so this
    /// first waits for a slow reader.
    fn poll_end(&mut self, cx: &mut Context<'_>, to: &mut Stream) -> Poll<io::Result<()>> {
        if self.carried > SENT_AT_ONCE {
            ready!(pipe::poll_all_sent(cx, to.socket()))?;
        }
        if self.failure == Some(PeerFailure::Reset) {
            Poll::Ready(Ok(()))
        } else {
            Pin::new(to).poll_shutdown(cx)
        }
    }

    pub(super) fn fail(&mut self, error: &io::Error) {
        let failure = match error.kind() {
            ErrorKind::BrokenPipe => PeerFailure::Closed,
            _ => PeerFailure::Reset,
        };
        // Later errors only follow from the first.
        self.failure.get_or_insert(failure);
    }

    pub(super) fn check_for_error(&mut self) {
        if let Ok(Some(error)) = self.stream.socket().take_error() {
            self.fail(&error);
        }
    }

    /// Whether nothing more can flow from this peer to `to`.
    pub(super) fn is_over(&self, to: &Self) -> bool {
        self.flow == Flow::Ended || to.has_failed()
    }

    pub(super) fn is_listening(&self) -> bool {
        self.flow == Flow::Listening && !self.has_failed()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn ended_cleanly(&self) -> bool {
        self.flow == Flow::Ended && !self.has_failed()
    }

    pub(super) fn carried(&self) -> u64 {
        self.carried
    }
}
