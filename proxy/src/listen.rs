//! Accepts clients, within the connection limit.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use ipnet::IpNet;
use outgate_matcher::Target;
use socket2::{SockRef, Socket};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::audit::Visit;
use crate::gate::Gate;
use crate::stream::{Stream, tune};
use crate::{Client, Fault, Protocol, Refusal, dns, front, http};

/// The kernel caps this at its own limit.
const BACKLOG: i32 = 65_535;
/// How many barred clients are waited for, to be told so. The rest get the reply unasked.
const MAX_TURNED_AWAY: usize = 64;
/// The wait after a failed accept, which mostly means that descriptors have run out.
pub(crate) const ACCEPT_BACKOFF: Duration = Duration::from_millis(20);

/// A listening socket, and what its clients expect.
#[derive(Debug)]
pub struct Listener {
    socket: Socket,
    role: Role,
    clients: Option<Vec<IpNet>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Role {
    Proxy,
    Captured,
    Forward(Target),
}

/// How much the proxy is doing.
#[derive(Default)]
pub(crate) struct Load {
    pub(crate) open: AtomicUsize,
    pub(crate) listeners: AtomicUsize,
    pub(crate) bridges: AtomicUsize,
    turned_away: AtomicUsize,
    /// Signalled when a count reaches zero.
    pub(crate) emptied: tokio::sync::Notify,
}

/// One unit of a count in [`Load`], given back when dropped.
pub(crate) struct Slot {
    gate: Arc<Gate>,
    count: fn(&Load) -> &AtomicUsize,
}

impl Listener {
    /// For clients that speak HTTP or SOCKS5 to a proxy.
    pub fn tcp(listener: TcpListener) -> Self {
        Self {
            socket: listener.into(),
            role: Role::Proxy,
            clients: None,
        }
    }

    /// The same on a Unix socket, which also takes listeners from [`bridge::hand_over`](crate::bridge::hand_over).
    pub fn unix(listener: UnixListener) -> Self {
        Self {
            socket: listener.into(),
            role: Role::Proxy,
            clients: None,
        }
    }

    /// For connections that the kernel redirected here. Port 53 is answered by the DNS stub.
    pub fn captured(listener: TcpListener) -> Self {
        Self {
            role: Role::Captured,
            ..Self::tcp(listener)
        }
    }

    /// For raw connections that all go to `target`.
    pub fn forward(listener: TcpListener, target: Target) -> Self {
        Self {
            role: Role::Forward(target),
            ..Self::tcp(listener)
        }
    }

    /// Refuses clients that are neither on loopback nor in `ranges`.
    #[must_use]
    pub fn only_from(self, ranges: Vec<IpNet>) -> Self {
        Self {
            clients: Some(ranges),
            ..self
        }
    }
}

impl Slot {
    pub(crate) fn take(
        gate: &Arc<Gate>,
        count: fn(&Load) -> &AtomicUsize,
        limit: usize,
    ) -> Option<Self> {
        let slot = Self {
            gate: gate.clone(),
            count,
        };
        (count(&gate.load).fetch_add(1, SeqCst) < limit).then_some(slot)
    }

    pub(crate) fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if (self.count)(&self.gate.load).fetch_sub(1, SeqCst) == 1 {
            self.gate.load.emptied.notify_waiters();
        }
    }
}

/// The listener counts from the call, so that a drain cannot miss one that has not been polled yet.
pub(crate) fn serve(gate: Arc<Gate>, listener: Listener) -> impl Future<Output = io::Result<()>> {
    let listening = Slot::take(&gate, |load| &load.listeners, usize::MAX);
    async move {
        let _listening = listening;
        accept_until_drained(&gate, listener).await
    }
}

async fn accept_until_drained(gate: &Arc<Gate>, listener: Listener) -> io::Result<()> {
    let Listener {
        socket,
        role,
        clients,
    } = listener;
    prepare(&socket)?;
    // Only for its readiness, which is the same for any socket.
    let watched = TcpStream::from_std(socket.into())?;
    let socket = SockRef::from(&watched);
    let take = |(connection, peer): (OwnedFd, Option<SocketAddr>)| {
        let welcome = peer.zip(clients.as_ref()).is_none_or(|(peer, ranges)| {
            peer.ip().is_loopback() || ranges.iter().any(|range| range.contains(&peer.ip()))
        });
        let client = peer.map_or(Client::Unix, Client::Address);
        admit(
            gate,
            connection,
            client,
            &role,
            (!welcome).then_some(Refusal::ClientAddress),
        );
    };
    let mut draining = gate.draining.subscribe();
    let mut draining = pin!(async { drop(draining.wait_for(|draining| *draining).await) });
    let mut failing = false;
    loop {
        let accepted = tokio::select! {
            biased;
            () = &mut draining => break,
            accepted = watched.async_io(Interest::READABLE, || accept(&socket)) => accepted,
        };
        match accepted {
            Ok(accepted) => {
                failing = false;
                take(accepted);
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::debug!("cannot accept, so clients wait: {error}");
                }
                tokio::time::sleep(ACCEPT_BACKOFF).await;
            }
        }
    }
    // Closing would reset the clients that the kernel has already accepted.
    (0..BACKLOG)
        .map_while(|_| accept(&socket).ok())
        .for_each(take);
    Ok(())
}

/// Sets what accepted sockets inherit.
pub(crate) fn prepare(listener: &Socket) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    if let Some(address) = listener.local_addr()?.as_socket() {
        tune(listener)?;
        // Pacing halves throughput on loopback, and Reno is always there and never paces.
        #[cfg(target_os = "linux")]
        if address.ip().is_loopback() {
            let _ = listener.set_tcp_congestion(b"reno");
        }
    }
    listener.listen(BACKLOG)
}

pub(crate) fn accept(listener: &Socket) -> io::Result<(OwnedFd, Option<SocketAddr>)> {
    #[cfg(target_os = "linux")]
    let (socket, peer) = {
        use rustix::net::SocketFlags;
        listener.accept4(
            (SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)
                .bits()
                .cast_signed(),
        )?
    };
    #[cfg(not(target_os = "linux"))]
    let (socket, peer) = listener
        .accept()
        .and_then(|pair| pair.0.set_nonblocking(true).map(|()| pair))?;
    Ok((
        socket.into(),
        peer.as_socket()
            .map(|peer| SocketAddr::new(peer.ip().to_canonical(), peer.port())),
    ))
}

pub(crate) fn admit(
    gate: &Arc<Gate>,
    connection: OwnedFd,
    client: Client,
    role: &Role,
    barred: Option<Refusal>,
) {
    let slot = match barred {
        None => Slot::take(gate, |load| &load.open, gate.max_connections).ok_or(Fault::Busy.into()),
        Some(refusal) => Err(refusal),
    };
    let slot = match slot {
        Ok(slot) => slot,
        Err(refusal) => return turn_away(gate, connection, client, role, refusal),
    };
    let Ok(stream) = Stream::adopt(connection) else {
        return;
    };
    match role {
        Role::Proxy => drop(tokio::spawn(front::serve(stream, client, slot, None))),
        Role::Forward(target) => drop(tokio::spawn(front::serve_direct(
            stream,
            client,
            target.clone(),
            true,
            slot,
        ))),
        Role::Captured => match original_destination(stream.socket()) {
            Some(address) if address.port() == dns::PORT => {
                drop(tokio::spawn(dns::serve_tcp(stream, client, slot)))
            }
            Some(address) => {
                tokio::spawn(front::serve_direct(
                    stream,
                    client,
                    gate.stand_ins.target(address),
                    false,
                    slot,
                ));
            }
            None => stream.reset_on_close(),
        },
    }
}

fn turn_away(gate: &Arc<Gate>, connection: OwnedFd, client: Client, role: &Role, refusal: Refusal) {
    if !matches!(role, Role::Proxy) {
        Visit::new(gate, client, Protocol::Tcp).refuse(refusal);
        let _ = SockRef::from(&connection).set_linger(Some(Duration::ZERO));
    } else if let Some(slot) = Slot::take(gate, |load| &load.turned_away, MAX_TURNED_AWAY) {
        if let Ok(stream) = Stream::adopt(connection) {
            tokio::spawn(front::serve(stream, client, slot, Some(refusal)));
        }
    } else {
        let _ = rustix::io::read(&connection, &mut [0; 4096]);
        let reply = http::raw_refusal(Visit::new(gate, client, Protocol::Http).refuse(refusal));
        let _ = SockRef::from(&connection).send(&reply);
    }
}

#[cfg(target_os = "linux")]
fn original_destination(socket: &impl AsFd) -> Option<SocketAddr> {
    let socket = SockRef::from(socket);
    socket
        .original_dst_v4()
        .or_else(|_| socket.original_dst_v6())
        .ok()?
        .as_socket()
}

#[cfg(not(target_os = "linux"))]
fn original_destination(socket: &impl AsFd) -> Option<SocketAddr> {
    SockRef::from(socket).local_addr().ok()?.as_socket()
}
