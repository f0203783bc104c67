//! The sockets that are made inside the sandbox and used from outside it.
//!
//! A socket stays in the network namespace where it was made, whoever holds it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::RefUnwindSafe;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Attempts;
use crate::channel::{Channel, IpVersion, SocketUse};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// The sockets that were bound inside.
#[derive(Default)]
#[non_exhaustive]
pub struct Listeners {
    /// For programs that use the proxy variables.
    pub proxy: Vec<TcpListener>,
    /// For redirected TCP.
    pub captured: Vec<TcpListener>,
    /// For redirected DNS queries.
    pub dns: Vec<UdpSocket>,
    /// Each forwarded port's listeners.
    pub forwards: Vec<(u16, TcpListener)>,
    /// Reaches the command's own servers.
    pub inner: Option<Inner>,
    /// At [`Level::Landlock`](crate::Level), this takes the place of all the listeners above.
    pub connections: Option<Connections>,
    /// What the command tries, if it is [watched](crate::Rules::is_watched).
    pub attempts: Option<Attempts>,
}

/// The command's connections, where it has no network of its own to listen in.
///
/// They arrive already accepted, so there is no port that another user of the machine could use.
/// The descriptor is readable when one is waiting.
#[derive(Debug)]
pub struct Connections(Channel);

/// What the command meant to connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Destination {
    /// The port for programs that use a proxy.
    Proxy,
    /// A port that stands for the machine's own.
    Forward(u16),
    /// An address outside, or any nameserver.
    Captured(SocketAddr),
}

/// Opens connections to the sandbox's loopback.
pub struct Inner(Mutex<Channel>);

// The lock only keeps requests apart, and guards no data that a panic could leave half-changed.
impl RefUnwindSafe for Inner {}

impl Listeners {
    pub(crate) fn add(&mut self, socket_use: SocketUse, socket: OwnedFd) {
        match socket_use {
            SocketUse::Proxy => self.proxy.push(socket.into()),
            SocketUse::Captured => self.captured.push(socket.into()),
            SocketUse::Dns => self.dns.push(socket.into()),
            SocketUse::Forward(port) => self.forwards.push((port, socket.into())),
            SocketUse::SocketRequests => self.inner = Some(Inner(Mutex::new(socket.into()))),
            SocketUse::Attempts => self.attempts = Some(Attempts(socket.into())),
            SocketUse::Connections => self.connections = Some(Connections(socket.into())),
        }
    }
}

impl Connections {
    /// Makes [`Connections::receive`] fail with `WouldBlock` where it would wait.
    pub fn stop_blocking(&self) -> io::Result<()> {
        Ok(rustix::io::ioctl_fionbio(&self.0, true)?)
    }

    /// The next connection. This fails with `UnexpectedEof` once the sandbox has ended.
    pub fn receive(&self) -> io::Result<(TcpStream, Destination)> {
        loop {
            // The kernel closes a connection that this process has no room for.
            if let (destination, Some(socket)) = self.0.receive_with()? {
                return Ok((socket.into(), destination));
            }
        }
    }
}

impl AsFd for Connections {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Inner {
    /// Connects to `port` inside, over IPv4 or else IPv6. It blocks.
    pub fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let ipv4_error = match self.connect_to(Ipv4Addr::LOCALHOST.into(), port) {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        // IPv6 may be switched off, so its error would say less.
        self.connect_to(Ipv6Addr::LOCALHOST.into(), port)
            .map_err(|_| ipv4_error)
    }

    fn connect_to(&self, address: IpAddr, port: u16) -> io::Result<TcpStream> {
        let version = match address {
            IpAddr::V4(_) => IpVersion::Four,
            IpAddr::V6(_) => IpVersion::Six,
        };
        let socket = socket2::Socket::from(self.request_socket(version)?);
        socket.connect_timeout(&SocketAddr::new(address, port).into(), CONNECT_DEADLINE)?;
        Ok(socket.into())
    }

    fn request_socket(&self, version: IpVersion) -> io::Result<OwnedFd> {
        let channel = self.0.lock();
        channel.send(&version)?;
        let ((), socket) = channel.receive_with()?;
        socket.ok_or_else(|| io::ErrorKind::AddrNotAvailable.into())
    }
}
