//! Admits each accepted client, and hands its connection from one protocol to the next.
//!
//! No protocol starts another. One that is done with a connection returns it, and this module
//! decides what serves it next.
//!
//! A task takes its `Admission` as its first parameter, because that one is dropped last.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use outgate_matcher::Target;
use socket2::SockRef;

use crate::capacity::Admission;
use crate::dns::{self, DnsStub};
use crate::entrance::Entrance;
use crate::front::{self, Caller, Intent, Opening};
use crate::gate::Gate;
use crate::newcomer::Newcomer;
use crate::parent::Hops;
use crate::stream::Stream;
use crate::tenant::Arrival;
use crate::tunnel::{Treatment, Tunnel};
use crate::{
    Client, Fault, Protocol, Refusal, bridge, departure, http, inspect, reply, socket, unix_client,
};

/// How much is read from a client that is refused without waiting. Most requests are smaller.
const DISCARD_SIZE: usize = 4096;

/// Starts serving a client of a listener that serves the proxy. `gate` is that listener's.
pub(crate) fn listener_client(
    gate: &Gate,
    entrance: &Arc<Entrance>,
    socket: OwnedFd,
    client: Client,
) {
    let newcomer = entrance.meet(gate, client);
    if !entrance.has_preamble_for(client) {
        return start_proxy_client(newcomer, socket);
    }
    match newcomer.refusal_without_waiting() {
        Some(refusal) if entrance.tls.is_some() => reset(&newcomer.gate, socket, client, refusal),
        Some(refusal) => turn_away_at_once(&newcomer.gate, socket, client, refusal),
        None => {
            if let Ok(stream) = Stream::adopt(socket, client) {
                tokio::spawn(serve_after_preamble(newcomer, entrance.clone(), stream));
            }
        }
    }
}

/// Starts serving a client that speaks HTTP or SOCKS5 to the proxy, or that hands over a listener.
pub(crate) fn proxy_client(gate: &Arc<Gate>, socket: OwnedFd, client: Client) {
    start_proxy_client(Newcomer::arrive(gate, client), socket);
}

fn start_proxy_client(newcomer: Newcomer, socket: OwnedFd) {
    if let Some(refusal) = newcomer.refusal_without_waiting() {
        return turn_away_at_once(&newcomer.gate, socket, newcomer.client, refusal);
    }
    if let Ok(stream) = Stream::adopt(socket, newcomer.client) {
        tokio::spawn(serve_newcomer(newcomer, stream));
    }
}

/// Starts serving a connection that was redirected here, on its way to `destination`.
pub(crate) fn captured_client(
    gate: &Arc<Gate>,
    dns: &Arc<DnsStub>,
    socket: OwnedFd,
    client: Client,
    destination: std::net::SocketAddr,
) {
    if destination.port() != dns::PORT {
        let target = dns.target_of(destination);
        raw_client(gate, socket, client, target, Arrival::Captured);
    } else if let Some((admission, stream)) = admit_raw(gate, socket, client) {
        tokio::spawn(serve_dns(admission, dns.clone(), stream, client));
    }
}

/// Starts serving a connection whose target is known from where it arrived.
pub(crate) fn raw_client(
    gate: &Arc<Gate>,
    socket: OwnedFd,
    client: Client,
    target: Target,
    arrival: Arrival,
) {
    if let Some((admission, stream)) = admit_raw(gate, socket, client) {
        let gate = gate.clone();
        tokio::spawn(serve_raw(admission, gate, stream, client, target, arrival));
    }
}

fn turn_away_at_once(gate: &Gate, socket: OwnedFd, client: Client, refusal: Refusal) {
    let reply = reply::refuse(gate.visit(client, Protocol::Http), refusal).to_bytes();
    if client == Client::Unix {
        let _ = SockRef::from(&socket).send(&reply);
        return unix_client::close(socket);
    }
    // Closing with unread input would reset the connection, and the reply could be lost.
    let _ = rustix::io::read(&socket, &mut [0; DISCARD_SIZE]);
    let _ = SockRef::from(&socket).send(&reply);
}

/// Refuses a raw TCP client. TCP has no way to say why, so the client gets a reset.
pub(crate) fn reset(gate: &Gate, socket: OwnedFd, client: Client, refusal: Refusal) {
    gate.visit(client, Protocol::Tcp).refuse(refusal);
    socket::reset_on_close(&socket);
}

/// At the connection limit, this resets the client and returns `None`.
fn admit_raw(gate: &Gate, socket: OwnedFd, client: Client) -> Option<(Admission, Stream)> {
    let Some(admission) = gate.shared.capacity.admit() else {
        reset(gate, socket, client, Fault::Busy.into());
        return None;
    };
    let stream = Stream::adopt(socket, client).ok()?;
    Some((admission, stream))
}

async fn serve_after_preamble(mut newcomer: Newcomer, entrance: Arc<Entrance>, stream: Stream) {
    let Some(stream) = entrance.read_preamble(&mut newcomer, stream).await else {
        return;
    };
    match newcomer.refusal_without_waiting() {
        Some(refusal) => {
            let visit = newcomer.gate.visit(newcomer.client, Protocol::Http);
            Caller::new(stream, Protocol::Http).refuse_at_once(visit, refusal);
        }
        None => serve_newcomer(newcomer, stream).await,
    }
}

/// Reads the first message, whose login is the last thing that can tell which client this is.
async fn serve_newcomer(mut newcomer: Newcomer, mut stream: Stream) {
    // Health checks connect and leave, which is not worth a record.
    let Some(mut opening) = front::read_opening(&mut stream, &newcomer).await else {
        return;
    };
    if !matches!(opening.intent, Intent::Unreadable(_)) {
        newcomer.show_login(opening.login.take());
    }
    let may_linger = newcomer.may_wait();
    let client = newcomer.client;
    match newcomer.admission {
        Ok(admission) => serve_opening(admission, newcomer.gate, stream, client, opening).await,
        Err(refusal) => {
            let mut visit = newcomer.gate.visit(client, opening.protocol);
            if let Intent::Tunnel { target, .. } = &opening.intent {
                visit.aim_at(target);
            }
            let caller = Caller::new(stream, opening.protocol);
            if may_linger {
                caller.refuse(visit, refusal).await;
            } else {
                caller.refuse_at_once(visit, refusal);
            }
        }
    }
}

/// Most clients want a tunnel. The boxes keep the other protocols' large futures out of this one.
async fn serve_opening(
    admission: Admission,
    mut gate: Gate,
    stream: Stream,
    client: Client,
    opening: Opening,
) {
    match opening.intent {
        Intent::Tunnel { target, hops } => {
            let gate = Arc::new(gate);
            let mut visit = gate.visit_to_proxy(client, opening.protocol);
            let mut caller = Caller::new(stream, opening.protocol);
            let outcome = tokio::select! {
                biased;
                outcome = gate.open(&target, Arrival::Requested, hops, &mut visit) => outcome,
                () = caller.departure() => Err(Fault::Abandoned.into()),
            };
            let tunnel = match outcome {
                Ok(upstream) => Tunnel::new(upstream, visit),
                Err(refusal) => return caller.refuse(visit, refusal).await,
            };
            if let Ok(stream) = caller.confirm_tunnel().await {
                spawn_tunnel(admission, gate, stream, tunnel);
            }
        }
        Intent::Http => {
            let gate = Arc::new(gate);
            let switched = Box::pin(http::serve(&gate, stream, client, None)).await;
            if let Some((gate, stream, tunnel)) = switched {
                spawn_tunnel(admission, gate, stream, tunnel);
            }
        }
        Intent::Bridge => {
            // Bridges have a limit of their own, and a drain does not wait for them.
            drop(admission);
            gate.leave_seat();
            Box::pin(bridge::serve(Arc::new(gate), stream, proxy_client)).await;
        }
        Intent::Unreadable(refusal) => {
            let visit = gate.visit(client, opening.protocol);
            Caller::new(stream, opening.protocol)
                .refuse(visit, refusal)
                .await;
        }
        Intent::RejectedSocks(rejection) => {
            gate.visit(client, opening.protocol)
                .refuse(rejection.refusal);
            stream.finish(&rejection.reply).await;
        }
    }
}

async fn serve_raw(
    admission: Admission,
    gate: Arc<Gate>,
    mut stream: Stream,
    client: Client,
    target: Target,
    arrival: Arrival,
) {
    let mut visit = gate.visit(client, Protocol::Tcp);
    let outcome = tokio::select! {
        biased;
        outcome = gate.open(&target, arrival, Hops::NONE, &mut visit) => outcome,
        () = departure::of_raw_client(&mut stream) => Err(Fault::Abandoned.into()),
    };
    match outcome {
        Ok(upstream) => spawn_tunnel(admission, gate, stream, Tunnel::new(upstream, visit)),
        Err(refusal) => {
            visit.refuse(refusal);
            stream.reset_on_close();
        }
    }
}

async fn serve_dns(_admission: Admission, dns: Arc<DnsStub>, stream: Stream, client: Client) {
    dns.serve_tcp(stream, client).await;
}

/// A tunnel gets a task of its own, which is much smaller than the task that opened it.
fn spawn_tunnel(admission: Admission, gate: Arc<Gate>, stream: Stream, tunnel: Tunnel) {
    match tunnel.treatment {
        Treatment::Inspect => {
            tokio::spawn(serve_inspected(admission, gate, stream, tunnel));
        }
        Treatment::CheckName | Treatment::Relay => {
            tokio::spawn(tunnel.relay(admission, gate, stream));
        }
    }
}

async fn serve_inspected(admission: Admission, gate: Arc<Gate>, stream: Stream, tunnel: Tunnel) {
    let client = tunnel.visit.record().client;
    let Some((stream, upstream)) = inspect::open(&gate, stream, tunnel).await else {
        return;
    };
    if let Some((gate, stream, tunnel)) = http::serve(&gate, stream, client, Some(upstream)).await {
        spawn_tunnel(admission, gate, stream, tunnel);
    }
}
