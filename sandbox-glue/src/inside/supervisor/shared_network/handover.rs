//! Connects the command's sockets to the proxy, and hands the other end of each to the launcher.
//!
//! Any user of the machine can connect to a loopback port. So only the connection that the
//! supervisor has just made is passed on, and every other is closed.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use socket2::Socket;

use super::{ipv4_localhost_for, is_under_way, loopback, new_tcp_socket};
use crate::Destination;
use crate::channel::{Channel, SocketUse};

const BACKLOG: i32 = 1024;
/// On loopback a connection nearly always arrives before `connect` returns.
const ARRIVAL_DEADLINE: Duration = Duration::from_secs(5);
/// Looking for strangers more often would slow the command's own connections down.
const PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Handover {
    listener: Socket,
    port: u16,
    /// Only whoever holds this accepts.
    launcher: Mutex<Channel>,
}

impl Handover {
    pub(super) fn new(launcher: &Channel) -> io::Result<Self> {
        let listener = new_tcp_socket()?;
        listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        listener.listen(BACKLOG)?;
        let connections = launcher.open_another(SocketUse::Connections)?;
        Ok(Self {
            port: own_address(&listener)?.port(),
            listener,
            launcher: Mutex::new(connections),
        })
    }

    /// Gives what the command's own `connect` would have.
    pub(super) fn connect(&self, socket: &Socket, destination: Destination) -> io::Result<()> {
        let localhost = ipv4_localhost_for(socket)?;
        if localhost.is_ipv6() {
            // This fails for a socket that is bound already, and so does the connection.
            let _ = socket.set_only_v6(false);
        }
        let launcher = self.launcher.lock();
        let outcome = loopback::connect(socket, SocketAddr::new(localhost, self.port));
        if is_under_way(&outcome) {
            let other_end = self.accept_from(own_address(socket)?)?;
            launcher.send_with(&destination, Some(other_end.as_fd()))?;
        }
        outcome
    }

    fn accept_from(&self, expected: SocketAddr) -> io::Result<Socket> {
        let deadline = Instant::now() + ARRIVAL_DEADLINE;
        while Instant::now() < deadline {
            match self.listener.accept() {
                Ok((accepted, peer)) if peer.as_socket() == Some(expected) => return Ok(accepted),
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.wait_for_a_client(PAUSE.try_into().ok());
                }
                Err(error) => return Err(error),
            }
        }
        Err(Errno::TIMEDOUT.into())
    }

    /// Never returns.
    pub(super) fn turn_strangers_away(&self) {
        loop {
            self.wait_for_a_client(None);
            let turn = self.launcher.lock();
            for _ in 0..BACKLOG {
                if self.listener.accept().is_err() {
                    break;
                }
            }
            drop(turn);
            std::thread::sleep(PAUSE);
        }
    }

    fn wait_for_a_client(&self, limit: Option<Timespec>) {
        let mut watched = [PollFd::new(&self.listener, PollFlags::IN)];
        let _ = poll(&mut watched, limit.as_ref());
    }
}

fn own_address(socket: &Socket) -> io::Result<SocketAddr> {
    let address = socket.local_addr()?.as_socket().ok_or(Errno::INVAL)?;
    Ok(SocketAddr::new(address.ip().to_canonical(), address.port()))
}
