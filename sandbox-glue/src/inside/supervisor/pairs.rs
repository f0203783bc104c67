//! Answers a call for a pair of datagram sockets with a pair of packet sockets.
//!
//! A datagram socket can send to any path, even as one end of a pair. A packet socket keeps messages
//! apart in the same way, and sends only to its peer. socat cannot start without such a pair.

use std::io;
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use super::call::{Call, Reply};

/// The caller must be in the sandbox's own PID namespace, because its memory is written.
pub(super) fn make(call: &Call<'_>) -> io::Result<Reply> {
    if call.int(0) != libc::AF_UNIX {
        return Err(Errno::OPNOTSUPP.into());
    }
    let wanted = call.int(1);
    if wanted & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != libc::SOCK_DGRAM {
        return Err(Errno::INVAL.into());
    }
    let mut flags = SocketFlags::CLOEXEC;
    if wanted & libc::SOCK_NONBLOCK != 0 {
        flags |= SocketFlags::NONBLOCK;
    }
    let (first, second) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;

    let mut numbers = Vec::new();
    for end in [first, second] {
        let number = call.add_descriptor(end.as_fd(), wanted)?;
        numbers.extend(number.to_ne_bytes());
    }
    call.caller()?.write(call.pointer(3), &numbers)?;
    Ok(Reply::Done)
}
