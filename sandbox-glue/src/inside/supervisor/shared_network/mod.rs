//! Gives the command a network of its own inside the machine's, where there is no namespace.
//!
//! The command cannot connect or listen by itself. The supervisor makes each of its sockets, and does
//! both on a copy. A TCP socket is tied to the loopback device, and is connected only to the proxy or
//! to one of the command's own listeners.

mod handover;
mod listening;
mod loopback;
mod port_table;
mod unused;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use self::handover::Handover;
use self::listening::Listening;
use self::unused::UnusedSockets;
use super::call::{Call, Reply};
use super::caller::{Caller, socket_path, unix_name};
use crate::channel::Channel;
use crate::plan::Instructions;
use crate::rules::DNS_PORT;
use crate::sys::sockets;
use crate::{Destination, Network};

const SOCKET_FLAGS: i32 = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;

pub(super) struct SharedNetwork {
    ports: Network,
    unused: UnusedSockets,
    listening: Listening,
    handover: Arc<Handover>,
}

impl SharedNetwork {
    pub(super) fn new(instructions: &Instructions, launcher: &Channel) -> io::Result<Self> {
        Ok(Self {
            ports: instructions.network.clone(),
            unused: UnusedSockets::default(),
            listening: Listening::new(&instructions.sockets)?,
            handover: Arc::new(Handover::new(launcher)?),
        })
    }

    pub(super) fn start(&self) -> io::Result<()> {
        let handover = self.handover.clone();
        std::thread::Builder::new().spawn(move || handover.turn_strangers_away())?;
        Ok(())
    }

    pub(super) fn socket(&self, call: &Call<'_>) -> io::Result<Reply> {
        let flags = call.int(1) & SOCKET_FLAGS;
        let kind = call.int(1) & !SOCKET_FLAGS;
        let make = |domain: i32| Socket::new(domain.into(), (kind | flags).into(), None);
        let socket = match (call.int(0), kind, call.int(2)) {
            (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET, _) => make(libc::AF_UNIX)?,
            (
                domain @ (libc::AF_INET | libc::AF_INET6),
                libc::SOCK_STREAM,
                0 | libc::IPPROTO_TCP,
            ) => {
                let socket = make(domain)?;
                loopback::tie(&socket)?;
                socket
            }
            // A datagram can be sent anywhere without `connect`. Programs take this answer best.
            _ => return Err(Errno::PROTONOSUPPORT.into()),
        };
        self.unused
            .add(socket, |socket| call.give(socket.as_fd(), flags))
    }

    /// Binding reaches nothing. But a copy would keep its port after the command had closed the socket.
    pub(super) fn bind(&self, call: &Call<'_>) -> Reply {
        if let Ok(address) = call.caller().and_then(|caller| call.address(&caller)) {
            let port = inet_address(&address).map(|address| address.port());
            self.unused
                .drop_closed_if_any(|bound| match bound.as_socket() {
                    Some(bound) => bound.port() != 0 && Some(bound.port()) == port,
                    None => bound.as_abstract_namespace().is_some(),
                });
        }
        Reply::GoAhead
    }

    pub(super) fn listen(&self, call: &Call<'_>) -> io::Result<Reply> {
        let caller = call.caller()?;
        let inode = caller.socket_inode(call.int(0))?;
        match self.unused.borrow_alone(inode)? {
            Some(socket) => {
                self.listening.start(&socket, inode, call.int(1), &caller)?;
                self.unused.mark_used(inode);
            }
            // A second call would only change the backlog.
            None if self.listening.includes(inode) => {}
            None => return Err(Errno::INVAL.into()),
        }
        Ok(Reply::Done)
    }

    pub(super) fn connect(&self, call: &Call<'_>) -> io::Result<Reply> {
        let caller = call.caller()?;
        let inode = caller.socket_inode(call.int(0))?;
        let Some(socket) = self.unused.borrow_alone(inode)? else {
            // Programs repeat a call to learn how it went, and a signal can make the kernel do so.
            if self.unused.was_recently_used(inode) {
                return Ok(Reply::Done);
            }
            return Err(Errno::ISCONN.into());
        };
        let address = call.address(&caller)?;
        let outcome = match socket.domain()? {
            Domain::UNIX => self.connect_unix(&socket, &caller, &address),
            _ => self.connect_tcp(&socket, inet_address(&address).ok_or(Errno::AFNOSUPPORT)?),
        };
        if is_under_way(&outcome) {
            self.unused.mark_used(inode);
        }
        outcome.map(|()| Reply::Done)
    }

    fn connect_unix(&self, socket: &Socket, caller: &Caller, address: &[u8]) -> io::Result<()> {
        if let Some(path) = socket_path(address) {
            return self.listening.files.connect(socket.as_fd(), caller, path);
        }
        let name = unix_name(address).and_then(|name| name.strip_prefix(&[0]));
        let name = name.ok_or(Errno::INVAL)?;
        if !self.listening.has_abstract(name, socket.r#type()?)? {
            return Err(Errno::CONNREFUSED.into());
        }
        sockets::connect(socket.as_fd(), address)
    }

    fn connect_tcp(&self, socket: &Socket, wanted: SocketAddr) -> io::Result<()> {
        let address = wanted.ip().to_canonical();
        let port = wanted.port();
        let is_local = address.is_loopback() || address.is_unspecified();
        let destination = if is_local && port == self.ports.proxy_port {
            Destination::Proxy
        } else if is_local && self.ports.forwards.contains(&port) {
            Destination::Forward(port)
        // A firewall may lead a loopback port 53 to a real nameserver, as Docker's does.
        } else if is_local && port != DNS_PORT {
            return self.connect_to_own(socket, address, port);
        } else if self.ports.capture_port.is_some() {
            Destination::Captured(SocketAddr::new(address, port))
        } else {
            return Err(Errno::NETUNREACH.into());
        };
        self.handover.connect(socket, destination)
    }

    fn connect_to_own(&self, socket: &Socket, address: IpAddr, port: u16) -> io::Result<()> {
        if !self.listening.has_port_to_itself(port)? {
            return Err(Errno::CONNREFUSED.into());
        }
        // Only these two addresses are safe from firewalls that redirect the rest of loopback.
        let localhost = match address {
            IpAddr::V4(_) => ipv4_localhost_for(socket)?,
            IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        loopback::connect(socket, SocketAddr::new(localhost, port))
    }
}

fn new_tcp_socket() -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
    loopback::tie(&socket)?;
    Ok(socket)
}

/// 127.0.0.1, as a socket of this family spells it.
fn ipv4_localhost_for(socket: &Socket) -> io::Result<IpAddr> {
    Ok(match socket.domain()? {
        Domain::IPV6 => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        _ => Ipv4Addr::LOCALHOST.into(),
    })
}

fn is_under_way(connecting: &io::Result<()>) -> bool {
    match connecting {
        Ok(()) => true,
        Err(error) => error.raw_os_error() == Some(libc::EINPROGRESS),
    }
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`. Both start with the family and the port.
pub(super) fn inet_address(bytes: &[u8]) -> Option<SocketAddr> {
    const FLOW_LABEL_BYTES: usize = 4;
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let address = match i32::from(libc::sa_family_t::from_ne_bytes(*family)) {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(FLOW_LABEL_BYTES..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be_bytes(*port)))
}
