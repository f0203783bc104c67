//! Admits each accepted client, and hands its connection from one protocol to the next.
//!
//! No protocol starts another. One that is done with a connection returns it, and this module
//! decides what serves it next.
//!
//! A task takes its `Admission` as its first parameter, because that one is dropped last.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use outgate_matcher::Target;
use socket2::SockRef;

use crate::capacity::Admission;
use crate::dns::{self, DnsStub};
use crate::front::{self, Caller, Intent};
use crate::gate::Gate;
use crate::limits::HEAD_DEADLINE;
use crate::parent::Hops;
use crate::stream::Stream;
use crate::tenant::Arrival;
use crate::tunnel::{Treatment, Tunnel};
use crate::{
    Client, Fault, Protocol, Refusal, bridge, departure, http, inspect, reply, socket, unix_client,
};

/// A client that will be refused anyway gets little time to show which protocol it speaks.
const TURNED_AWAY_DEADLINE: Duration = Duration::from_secs(1);
/// How much is read from a client that is refused without waiting. Most requests are smaller.
const DISCARD_SIZE: usize = 4096;

/// Starts serving a client that speaks HTTP or SOCKS5 to the proxy, or that hands over a listener.
pub(crate) fn proxy_client(gate: &Arc<Gate>, socket: OwnedFd, client: Client) {
    let Some(admission) = gate.shared.capacity.admit() else {
        return turn_away(gate, socket, client, Fault::Busy.into());
    };
    if let Ok(stream) = Stream::adopt(socket, client) {
        tokio::spawn(serve_proxy_client(admission, gate.clone(), stream, client));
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
    let Some((admission, stream)) = admit_raw(gate, socket, client) else {
        return;
    };
    if destination.port() == dns::PORT {
        tokio::spawn(serve_dns(admission, dns.clone(), stream, client));
        return;
    }
    let target = dns.target_of(destination);
    let gate = gate.clone();
    tokio::spawn(serve_raw(
        admission,
        gate,
        stream,
        client,
        target,
        Arrival::Captured,
    ));
}

/// Starts serving a client of a forwarded port.
pub(crate) fn forwarded_client(gate: &Arc<Gate>, socket: OwnedFd, client: Client, target: &Target) {
    let Some((admission, stream)) = admit_raw(gate, socket, client) else {
        return;
    };
    let target = target.clone();
    let gate = gate.clone();
    tokio::spawn(serve_raw(
        admission,
        gate,
        stream,
        client,
        target,
        Arrival::Forwarded,
    ));
}

/// Refuses a client of the proxy port, in its own protocol if there is room to wait and learn it.
pub(crate) fn turn_away(gate: &Arc<Gate>, socket: OwnedFd, client: Client, refusal: Refusal) {
    let Some(counted) = gate.shared.capacity.count_turned_away() else {
        return turn_away_at_once(gate, socket, client, refusal);
    };
    let Ok(mut stream) = Stream::adopt(socket, client) else {
        return;
    };
    let gate = gate.clone();
    tokio::spawn(async move {
        let _counted = counted;
        let opening = front::read_opening(&mut stream, client, TURNED_AWAY_DEADLINE).await;
        if let Some(opening) = opening {
            let visit = gate.visit(client, opening.protocol);
            Caller::new(stream, opening.protocol)
                .refuse(visit, refusal)
                .await;
        }
    });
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

/// Most clients want a tunnel. The boxes keep the other protocols' large futures out of this one.
async fn serve_proxy_client(
    admission: Admission,
    gate: Arc<Gate>,
    mut stream: Stream,
    client: Client,
) {
    // Health checks connect and leave, which is not worth a record.
    let Some(opening) = front::read_opening(&mut stream, client, HEAD_DEADLINE).await else {
        return;
    };
    match opening.intent {
        Intent::Tunnel { target, hops } => {
            let mut visit = gate.visit(client, opening.protocol);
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
            let switched = Box::pin(http::serve(&gate, stream, client, None)).await;
            if let Some((stream, tunnel)) = switched {
                spawn_tunnel(admission, gate, stream, tunnel);
            }
        }
        Intent::Bridge => {
            // Bridges have a limit of their own, and a drain does not wait for them.
            drop(admission);
            Box::pin(bridge::serve(gate, stream, proxy_client)).await;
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

/// Serves a connection whose target is known from where it arrived.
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
    if let Some((stream, tunnel)) = http::serve(&gate, stream, client, Some(upstream)).await {
        spawn_tunnel(admission, gate, stream, tunnel);
    }
}
