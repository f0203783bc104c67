//! Keeps the packets of the command's TCP sockets on the loopback device.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::Errno;
use socket2::{Domain, Socket};

const DEVICE: &[u8] = b"lo";

/// Without a capability, the command cannot undo this with an option.
pub(super) fn tie(socket: &Socket) -> io::Result<()> {
    socket.bind_device(Some(DEVICE))?;
    // The machine's algorithm may pace its packets, which halves throughput on loopback.
    let _ = socket.set_tcp_congestion(b"reno");
    Ok(())
}

/// Makes sure that `socket` is still tied, and stays so. Gives its address.
///
/// Binding to a link-local address changes a socket's device, even if the call fails. So the device
/// is checked once the socket has a port, and can no longer be bound.
pub(super) fn settle(socket: &Socket) -> io::Result<SocketAddr> {
    let any: IpAddr = match socket.domain()? {
        Domain::IPV6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    // After a failed `connect`, a socket shows a port that it no longer has. Only binding tells.
    match rustix::net::bind(socket, &SocketAddr::new(any, 0)) {
        Ok(()) | Err(Errno::INVAL) => {}
        Err(errno) => return Err(errno.into()),
    }
    let bound = socket.local_addr()?.as_socket().ok_or(Errno::INVAL)?;
    if bound.port() == 0 || socket.device()?.as_deref() != Some(DEVICE) {
        return Err(Errno::ADDRNOTAVAIL.into());
    }
    Ok(bound)
}

/// `address` must be on loopback.
pub(super) fn connect(socket: &Socket, address: SocketAddr) -> io::Result<()> {
    if socket.domain()? == Domain::IPV6 {
        // Such a socket can be bound to another host's address, and the answer would go there.
        let source = settle(socket)?.ip().to_canonical();
        if !source.is_loopback() && !source.is_unspecified() {
            return Err(Errno::ADDRNOTAVAIL.into());
        }
    }
    socket.connect(&address.into())
}
