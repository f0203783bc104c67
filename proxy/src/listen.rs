//! Accepts clients on a listening socket.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::pin::pin;
use std::sync::Arc;

use ipnet::IpNet;
use outgate_matcher::Target;
use socket2::{SockRef, Socket};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::dns::DnsStub;
use crate::entrance::Entrance;
use crate::gate::Gate;
use crate::socket::{self, ACCEPT_BACKOFF, Accepted, BACKLOG};
use crate::tenant::Arrival;
use crate::{Client, ListenerTls, Refusal, closer, dispatch, unix_client};

/// A listening socket, and what its clients expect.
#[derive(Debug)]
pub struct Listener {
    socket: Socket,
    role: Role,
    name: Option<Arc<str>>,
    entrance: Entrance,
}

/// What a client expects.
#[derive(Debug)]
#[non_exhaustive]
pub enum Role {
    /// It speaks HTTP or SOCKS5 to a proxy.
    Proxy,
    /// The kernel redirected it here, and knows where it was going.
    Captured,
    /// It was going to this address, which may be a stand-in or a nameserver.
    CapturedFor(SocketAddr),
    /// It is a raw connection to this target.
    Forward(Target),
}

impl Listener {
    /// For clients that speak HTTP or SOCKS5 to a proxy.
    pub fn tcp(listener: TcpListener) -> Self {
        Self::new(listener.into(), Role::Proxy)
    }

    /// The same on a Unix socket, which also takes listeners from
    /// [`bridge::hand_over`](crate::bridge::hand_over).
    pub fn unix(listener: UnixListener) -> Self {
        Self::new(listener.into(), Role::Proxy)
    }

    /// For connections that the kernel redirected here. Port 53 is answered by the DNS stub.
    pub fn captured(listener: TcpListener) -> Self {
        Self::new(listener.into(), Role::Captured)
    }

    /// For raw connections that all go to `target`.
    pub fn forward(listener: TcpListener, target: Target) -> Self {
        Self::new(listener.into(), Role::Forward(target))
    }

    /// Refuses clients that are neither on loopback nor in `ranges`.
    #[must_use]
    pub fn only_from(mut self, ranges: Vec<IpNet>) -> Self {
        self.entrance.clients = Some(ranges);
        self
    }

    /// Gives the listener a name, by which [`Marks`](crate::Marks) can tell its clients.
    #[must_use]
    pub fn named(mut self, name: &str) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Makes a [`Listener::tcp`] serve the proxy over TLS.
    #[must_use]
    pub fn with_tls(mut self, tls: ListenerTls) -> Self {
        self.entrance.tls = Some(tls);
        self
    }

    /// Makes a [`Listener::tcp`] take each peer in `ranges` for a load balancer, which must start
    /// with a header of the PROXY protocol. The address in it then counts as the client's.
    #[must_use]
    pub fn behind_balancers(mut self, ranges: Vec<IpNet>) -> Self {
        self.entrance.balancers = ranges;
        self
    }

    fn new(socket: Socket, role: Role) -> Self {
        Self {
            socket,
            role,
            name: None,
            entrance: Entrance::default(),
        }
    }

    pub(crate) async fn accept_until_draining(
        self,
        gate: &Arc<Gate>,
        dns: &Arc<DnsStub>,
    ) -> io::Result<()> {
        socket::prepare_listener(&self.socket)?;
        let is_unix = self.socket.local_addr()?.is_unix();
        // tokio only reports when the socket is ready, which works the same for any kind of socket.
        let watched = TcpStream::from_std(self.socket.into())?;
        let listener = SockRef::from(&watched);
        let own_gate = gate.on_listener(self.name);
        let entrance = Arc::new(self.entrance);
        let serve = |accepted: Accepted| {
            let client = client_of(&accepted);
            if matches!(self.role, Role::Proxy) {
                dispatch::listener_client(&own_gate, &entrance, accepted.socket, client);
            } else if entrance.welcomes(client) {
                self.role.serve(gate, dns, accepted);
            } else {
                dispatch::reset(gate, accepted.socket, client, Refusal::ClientAddress);
            }
        };

        let mut draining = pin!(gate.shared.capacity.wait_until_draining());
        let mut is_failing = false;
        loop {
            let next = async {
                while is_unix && closer::is_backed_up() {
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
                watched
                    .async_io(Interest::READABLE, || socket::accept(&listener))
                    .await
            };
            let outcome = tokio::select! {
                biased;
                () = &mut draining => break,
                outcome = next => outcome,
            };
            match outcome {
                Ok(accepted) => {
                    is_failing = false;
                    serve(accepted);
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !is_failing {
                        tracing::debug!("cannot accept, so clients wait: {error}");
                    }
                    is_failing = true;
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            }
        }

        // Closing the listener would reset the clients that wait in the kernel's queue.
        for _ in 0..BACKLOG {
            let Ok(accepted) = socket::accept(&listener) else {
                break;
            };
            serve(accepted);
        }
        if is_unix {
            unix_client::close_listener(watched).await;
        }
        Ok(())
    }
}

impl Role {
    pub(crate) fn serve(&self, gate: &Arc<Gate>, dns: &Arc<DnsStub>, accepted: Accepted) {
        let client = client_of(&accepted);
        let socket = accepted.socket;
        match self {
            Self::Proxy => dispatch::proxy_client(gate, socket, client),
            Self::Captured => match socket::original_destination(&socket) {
                Some(address) => dispatch::captured_client(gate, dns, socket, client, address),
                None => socket::reset_on_close(&socket),
            },
            Self::CapturedFor(address) => {
                dispatch::captured_client(gate, dns, socket, client, *address);
            }
            Self::Forward(target) => {
                dispatch::raw_client(gate, socket, client, target.clone(), Arrival::Forwarded);
            }
        }
    }
}

fn client_of(accepted: &Accepted) -> Client {
    accepted.peer.map_or(Client::Unix, Client::Address)
}
