//! The command's standard streams, which are the only descriptors that it gets from outside.

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, getpeername, sockopt};

/// The command's standard streams. It shares any that is `None` with this process.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Streams {
    /// Its standard input.
    pub input: Option<OwnedFd>,
    /// Its standard output.
    pub output: Option<OwnedFd>,
    /// Its standard error.
    pub errors: Option<OwnedFd>,
}

impl Streams {
    /// Whether `stream` is a socket that could be pointed at another peer. A sandbox refuses those,
    /// because a socket stays in the network in which it was made.
    pub fn could_reach_others(stream: BorrowedFd<'_>) -> bool {
        match sockopt::socket_domain(stream) {
            Ok(AddressFamily::UNIX) => !is_settled(stream),
            Err(Errno::NOTSOCK | Errno::BADF) => false,
            _ => true,
        }
    }
}

/// A Unix socket for connections can never connect again, once it has connected or listens.
fn is_settled(socket: BorrowedFd<'_>) -> bool {
    let kind = sockopt::socket_type(socket);
    let is_for_connections = matches!(kind, Ok(SocketType::STREAM | SocketType::SEQPACKET));
    let is_in_use = getpeername(socket).is_ok() || sockopt::socket_acceptconn(socket) == Ok(true);
    is_for_connections && is_in_use
}
