//! Socket options, and the system calls for listening sockets.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use socket2::{SockAddr, SockRef, Socket, TcpKeepalive};

/// The kernel caps this at its own limit.
pub(crate) const BACKLOG: i32 = 65_535;
/// The wait after a failed accept, which mostly means that descriptors have run out.
pub(crate) const ACCEPT_BACKOFF: Duration = Duration::from_millis(20);
/// Tunnels may be idle for ever, so only these probes find a peer that is gone.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(15));

/// A connection that was just accepted. Its socket is non-blocking.
pub(crate) struct Accepted {
    pub(crate) socket: OwnedFd,
    /// The peer of a Unix socket has no address.
    pub(crate) peer: Option<SocketAddr>,
}

impl Accepted {
    /// Takes a connection that another listener accepted.
    pub(crate) fn adopt(client: std::net::TcpStream) -> io::Result<Self> {
        let peer = client.peer_addr()?;
        let socket = Socket::from(client);
        socket.set_nonblocking(true)?;
        tune(&socket)?;
        Ok(Self {
            socket: socket.into(),
            peer: Some(canonical(peer)),
        })
    }
}

/// Sets the options of a listener, and those that its connections inherit.
pub(crate) fn prepare_listener(listener: &Socket) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    if let Some(address) = listener.local_addr()?.as_socket() {
        tune(listener)?;
        if address.ip().is_loopback() {
            // Congestion control that paces its packets halves the throughput on loopback. Reno
            // never paces, and every Linux has it.
            #[cfg(target_os = "linux")]
            let _ = listener.set_tcp_congestion(b"reno");
        }
    }
    listener.listen(BACKLOG)
}

/// Sets the options that every TCP connection of the proxy has.
pub(crate) fn tune(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)
}

pub(crate) fn accept(listener: &Socket) -> io::Result<Accepted> {
    let (socket, peer) = accept_nonblocking(listener)?;
    Ok(Accepted {
        socket: socket.into(),
        peer: peer.as_socket().map(canonical),
    })
}

/// An IPv6 listener reports an IPv4 client as `::ffff:a.b.c.d`.
fn canonical(peer: SocketAddr) -> SocketAddr {
    SocketAddr::new(peer.ip().to_canonical(), peer.port())
}

#[cfg(target_os = "linux")]
fn accept_nonblocking(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    use rustix::net::SocketFlags;

    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    listener.accept4(flags.bits().cast_signed())
}

#[cfg(not(target_os = "linux"))]
fn accept_nonblocking(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    let (socket, peer) = listener.accept()?;
    socket.set_nonblocking(true)?;
    Ok((socket, peer))
}

/// Acknowledges what has arrived, which the kernel would otherwise put off for 40 ms or more.
#[cfg(target_os = "linux")]
pub(crate) fn acknowledge_now(socket: &impl AsFd) {
    // This fails on a Unix socket, which has no acknowledgements.
    let _ = SockRef::from(socket).set_tcp_quickack(true);
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn acknowledge_now(_socket: &impl AsFd) {}

/// Makes the close a reset, so that the peer cannot take it for a clean end.
pub(crate) fn reset_on_close(socket: &impl AsFd) {
    let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
}

/// Where the client was connecting to before the kernel redirected it here.
#[cfg(target_os = "linux")]
pub(crate) fn original_destination(socket: &impl AsFd) -> Option<SocketAddr> {
    let socket = SockRef::from(socket);
    let destination = socket
        .original_dst_v4()
        .or_else(|_| socket.original_dst_v6());
    destination.ok()?.as_socket()
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn original_destination(socket: &impl AsFd) -> Option<SocketAddr> {
    SockRef::from(socket).local_addr().ok()?.as_socket()
}
