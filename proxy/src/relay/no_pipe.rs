//! Systems without `splice`: no pipe is ever available, so every transfer is copied.

use std::io;
use std::task::{Context, Poll};

use tokio::net::TcpStream;

pub(super) enum Pipe {}

pub(crate) fn spliced() -> u64 {
    0
}

impl Pipe {
    pub(super) fn take() -> Option<Self> {
        None
    }

    pub(super) fn is_empty(&self) -> bool {
        match *self {}
    }

    pub(super) fn fill(&mut self, _: &TcpStream) -> io::Result<usize> {
        match *self {}
    }

    pub(super) fn poll_drain(
        &mut self,
        _: &mut Context<'_>,
        _: &TcpStream,
    ) -> Poll<io::Result<usize>> {
        match *self {}
    }
}

pub(super) fn poll_all_sent(_: &mut Context<'_>, _: &TcpStream) -> Poll<io::Result<()>> {
    Poll::Ready(Ok(()))
}
