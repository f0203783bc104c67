//! The calls that a supervisor makes on a command's sockets.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use super::{check, new_descriptor};

/// Connects to an address of any family, given as the bytes that a program passed to `connect`.
pub(crate) fn connect(socket: BorrowedFd<'_>, address: &[u8]) -> io::Result<()> {
    let length = libc::socklen_t::try_from(address.len()).map_err(io::Error::other)?;
    // SAFETY: the kernel only copies these bytes, and needs no alignment.
    check(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), length) }.into())
}

/// Opens, with `O_PATH`, the file that a Unix socket is bound to.
///
/// It takes `CAP_NET_ADMIN` over the network namespace in which the socket was made.
pub(crate) fn bound_file(socket: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    const SIOCUNIXFILE: libc::Ioctl = 0x89e0;
    if rustix::net::sockopt::socket_domain(socket)? != rustix::net::AddressFamily::UNIX {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: for a Unix socket, this request takes no argument.
    new_descriptor(unsafe { libc::ioctl(socket.as_raw_fd(), SIOCUNIXFILE) }.into())
}
