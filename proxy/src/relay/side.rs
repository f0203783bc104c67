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
/// This little fits any peer's window, so it has left by the time the write returns.
const SENT_AT_ONCE: u64 = 4096;

pub(super) struct Side {
    pub(super) stream: Stream,
    pipe: Option<Pipe>,
    carried: u64,
    state: State,
    failure: Option<Failure>,
    may_splice: bool,
    bulk: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Waiting for this peer to send.
    Listening,
    /// Waiting for the other peer to take what this one sent.
    Blocked,
    /// This peer has sent all it will, and some of it is still on its way.
    Ending,
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Failure {
    /// The peer closed cleanly, and then refused more input. What it sent is whole.
    Closed,
    Reset,
}

enum Broken {
    Source(io::Error),
    Sink(io::Error),
}

impl Side {
    pub(super) fn new(stream: Stream, may_splice: bool) -> Self {
        Self {
            stream,
            pipe: None,
            carried: 0,
            state: State::Listening,
            failure: None,
            may_splice,
            bulk: false,
        }
    }

    /// Moves what it can to `to`. What a failed peer sent before it failed is still delivered.
    pub(super) fn pump(&mut self, cx: &mut Context<'_>, to: &mut Self) {
        if self.is_over(to) {
            return;
        }
        if self.state != State::Ending {
            match self.poll_transfer(cx, &mut to.stream) {
                Poll::Pending => return,
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(Broken::Source(error))) => self.fail(&error),
                Poll::Ready(Err(Broken::Sink(error))) => return to.fail(&error),
            }
            self.state = State::Ending;
        }
        match self.poll_end(cx, &mut to.stream) {
            Poll::Pending => {}
            Poll::Ready(Ok(())) => self.state = State::Ended,
            Poll::Ready(Err(error)) => to.fail(&error),
        }
    }

    /// Ready at the end of this peer's input.
    fn poll_transfer(&mut self, cx: &mut Context<'_>, to: &mut Stream) -> Poll<Result<(), Broken>> {
        loop {
            self.state = State::Blocked;
            ready!(self.poll_flush(cx, to)).map_err(Broken::Sink)?;
            self.state = State::Listening;
            if self.bulk && ready!(self.poll_splice(cx)).map_err(Broken::Source)? {
                continue;
            }
            // Only a read can tell the end, or no input, from urgent data that `splice` stops at.
            if !ready!(self.poll_copy(cx, to))? {
                return Poll::Ready(Ok(()));
            }
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>, to: &mut Stream) -> Poll<io::Result<()>> {
        while !self.stream.unread.is_empty() {
            let count = ready!(Pin::new(&mut *to).poll_write(cx, &self.stream.unread))?;
            self.stream.consume(count);
            self.carried += count as u64;
        }
        while let Some(pipe) = self.pipe.as_mut().filter(|pipe| !pipe.is_empty()) {
            self.carried += ready!(pipe.poll_drain(cx, to.socket()))? as u64;
        }
        self.pipe = None;
        Pin::new(to).poll_flush(cx)
    }

    /// Returns whether a pipe now holds input.
    fn poll_splice(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        ready!(self.stream.socket().poll_read_ready(cx))?;
        let Some(mut pipe) = Pipe::take() else {
            self.bulk = false;
            return Poll::Ready(Ok(false));
        };
        let count = pipe.fill(self.stream.socket())?;
        self.pipe = (count > 0).then_some(pipe);
        Poll::Ready(Ok(count > 0))
    }

    /// Returns whether there was input.
    fn poll_copy(&mut self, cx: &mut Context<'_>, to: &mut Stream) -> Poll<Result<bool, Broken>> {
        let mut space = [MaybeUninit::uninit(); COPY_SIZE];
        let mut buffer = ReadBuf::uninit(&mut space);
        match ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer)) {
            // Many TLS peers close without saying so. The protocol inside finds a truncation.
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => {
                return Poll::Ready(Err(Broken::Source(error)));
            }
            _ if buffer.filled().is_empty() => return Poll::Ready(Ok(false)),
            _ => {}
        }
        let input = buffer.filled();
        self.bulk = self.may_splice && input.len() == COPY_SIZE;
        let written = match Pin::new(to).poll_write(cx, input) {
            Poll::Ready(written) => written.map_err(Broken::Sink)?,
            Poll::Pending => 0,
        };
        self.stream.unread.extend_from_slice(&input[written..]);
        self.carried += written as u64;
        Poll::Ready(Ok(true))
    }

    /// A reset drops whatever the kernel has not sent, so the end waits for a slow reader.
    fn poll_end(&mut self, cx: &mut Context<'_>, to: &mut Stream) -> Poll<io::Result<()>> {
        if self.carried > SENT_AT_ONCE {
            ready!(pipe::poll_all_sent(cx, to.socket()))?;
        }
        if self.failure == Some(Failure::Reset) {
            Poll::Ready(Ok(()))
        } else {
            Pin::new(to).poll_shutdown(cx)
        }
    }

    pub(super) fn fail(&mut self, error: &io::Error) {
        self.failure
            .get_or_insert(if error.kind() == ErrorKind::BrokenPipe {
                Failure::Closed
            } else {
                Failure::Reset
            });
    }

    pub(super) fn check(&mut self) {
        if let Ok(Some(error)) = self.stream.socket().take_error() {
            self.fail(&error);
        }
    }

    pub(super) fn is_over(&self, to: &Self) -> bool {
        self.state == State::Ended || to.has_failed()
    }

    pub(super) fn is_listening(&self) -> bool {
        self.state == State::Listening && !self.has_failed()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn ended_cleanly(&self) -> bool {
        self.state == State::Ended && !self.has_failed()
    }

    pub(super) fn carried(&self) -> u64 {
        self.carried
    }
}
