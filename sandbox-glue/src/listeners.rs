//! The sockets that are made inside the sandbox and used from outside it.
//!
//! A socket stays in the network namespace where it was made, whoever holds it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::panic::RefUnwindSafe;
use std::time::Duration;

use parking_lot::Mutex;

use crate::channel::{Channel, Family, SocketUse};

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
        }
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
        let family = match address {
            IpAddr::V4(_) => Family::Ipv4,
            IpAddr::V6(_) => Family::Ipv6,
        };
        let socket = socket2::Socket::from(self.request_socket(family)?);
        socket.connect_timeout(&SocketAddr::new(address, port).into(), CONNECT_DEADLINE)?;
        Ok(socket.into())
    }

    fn request_socket(&self, family: Family) -> io::Result<OwnedFd> {
        let channel = self.0.lock();
        channel.send(&family)?;
        let ((), socket) = channel.receive_with()?;
        socket.ok_or_else(|| io::ErrorKind::AddrNotAvailable.into())
    }
}
