//! Gets at the HTTP inside a tunnel, ending the client's TLS if it uses any, so that each request
//! can be judged.

use std::sync::Arc;

use outgate_matcher::Host;
use rustls::ServerConfig;
use rustls::server::{Acceptor, ClientHello};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use crate::dialled::Dialled;
use crate::gate::{Gate, Upstream};
use crate::hello::{self, Sniff, Sniffer};
use crate::limits::HELLO_DEADLINE;
use crate::stream::Stream;
use crate::tls::Offer;
use crate::tunnel::Tunnel;
use crate::{Fault, Refusal, socket};

/// A first word that is this long is not an HTTP method.
const MAX_METHOD: usize = 24;

const NOT_HTTP: Refusal = Refusal::Inspection("its requests are limited, and this is not HTTP");
const OTHER_NAME: Refusal = Refusal::Inspection("the TLS server name is not the tunnel's host");
const NO_AUTHORITY: Refusal =
    Refusal::Inspection("its requests are limited, and the proxy has no CA to inspect TLS with");
const UNTRUSTED: Refusal =
    Refusal::Inspection("the client does not trust outgate's CA, or does not speak HTTP");

/// How a client carries its requests inside a tunnel.
enum Wrapping {
    Tls,
    Bare,
}

/// Returns the client's stream of HTTP, and the connection to the origin. Returns `None` if the
/// tunnel ends or is refused before that.
pub(crate) async fn open(
    gate: &Arc<Gate>,
    client: Stream,
    tunnel: Tunnel,
) -> Option<(Stream, Dialled)> {
    let mut visit = tunnel.visit;
    let lease = tunnel.upstream.lease.clone();
    let outcome = tokio::select! {
        biased;
        outcome = wait_for_client(gate, client, tunnel.upstream) => outcome,
        refusal = gate.revoked(&lease) => Err(refusal),
    };
    match outcome {
        Ok(Some(opened)) => {
            // From here on, each request gets a record of its own.
            visit.discard();
            Some(opened)
        }
        Ok(None) => None,
        Err(refusal) => {
            visit.refuse(refusal);
            None
        }
    }
}

/// Clients open tunnels before they need them, so the deadline starts only at the first byte.
/// Returns `None` if the client leaves before that.
async fn wait_for_client(
    gate: &Arc<Gate>,
    mut client: Stream,
    mut upstream: Upstream,
) -> Result<Option<(Stream, Dialled)>, Refusal> {
    if client.unread.is_empty() {
        tokio::select! {
            biased;
            _ = client.fill() => {}
            () = origin_speaks_first(&mut upstream.stream) => return Err(NOT_HTTP),
        }
    }
    if client.unread.is_empty() {
        return Ok(None);
    }
    match timeout(HELLO_DEADLINE, unwrap_http(gate, client, upstream)).await {
        Ok(outcome) => outcome.map(Some),
        Err(_) => Err(NOT_HTTP),
    }
}

/// Returns if the origin shows that it is no HTTP server. An origin that merely leaves is dialled
/// again for the first request.
async fn origin_speaks_first(origin: &mut Stream) {
    if origin.unread.is_empty() {
        // A failed read leaves nothing unread, just as a close does.
        let _ = origin.fill().await;
    }
    if origin.unread.is_empty() || is_goodbye(&origin.unread) {
        std::future::pending::<()>().await;
    }
}

/// An origin that has waited too long for a request may say so, with a 408 or a TLS alert.
fn is_goodbye(bytes: &[u8]) -> bool {
    bytes.starts_with(b"HTTP") || bytes.starts_with(&[hello::ALERT])
}

async fn unwrap_http(
    gate: &Arc<Gate>,
    mut client: Stream,
    upstream: Upstream,
) -> Result<(Stream, Dialled), Refusal> {
    match read_wrapping(&mut client, &upstream.lease.target().host).await {
        Ok(Wrapping::Bare) => Ok((client, Dialled::bare(upstream))),
        Ok(Wrapping::Tls) => accept_tls(gate, client, upstream).await,
        Err(refusal) => {
            client.reset_on_close();
            Err(refusal)
        }
    }
}

/// What is read stays in the stream.
async fn read_wrapping(client: &mut Stream, host: &Host) -> Result<Wrapping, Refusal> {
    let mut sniffer = Sniffer::default();
    loop {
        match sniffer.feed(&client.unread) {
            Sniff::Hello(Some(name)) if name != *host => return Err(OTHER_NAME),
            Sniff::Hello(_) => return Ok(Wrapping::Tls),
            Sniff::Malformed => return Err(Refusal::UnreadableHello),
            // A request starts with a method, which is all letters, and a space.
            Sniff::NotTls => match first_non_letter(&client.unread) {
                Some(b' ') => return Ok(Wrapping::Bare),
                Some(_) => return Err(NOT_HTTP),
                None if client.unread.len() >= MAX_METHOD => return Err(NOT_HTTP),
                None => {}
            },
            Sniff::NeedMore => {}
        }
        if matches!(client.fill().await, Ok(0) | Err(_)) {
            return Err(NOT_HTTP);
        }
    }
}

fn first_non_letter(bytes: &[u8]) -> Option<u8> {
    let mut start = bytes.iter().copied().take(MAX_METHOD);
    start.find(|byte| !byte.is_ascii_alphabetic())
}

/// Answers the client's hello with a certificate for the tunnel's host, and meanwhile starts TLS
/// with the origin.
async fn accept_tls(
    gate: &Arc<Gate>,
    client: Stream,
    upstream: Upstream,
) -> Result<(Stream, Dialled), Refusal> {
    let host = upstream.lease.target().host.clone();
    let untrusted = |error| {
        tracing::debug!("TLS with the client failed for {host}: {error}");
        UNTRUSTED
    };
    let config = config_for(gate, &host)?;
    let start = LazyConfigAcceptor::new(Acceptor::default(), client).await;
    let start = start.map_err(untrusted)?;
    let dialled = Dialled::securing(gate, upstream, offer_like(&start.client_hello()));
    let client = Stream::tls(start.into_stream(config).await.map_err(untrusted)?);
    // A client without `TCP_NODELAY` holds its request back until its last message is acknowledged.
    socket::acknowledge_now(client.socket());
    Ok((client, dialled))
}

fn config_for(gate: &Gate, host: &Host) -> Result<Arc<ServerConfig>, Refusal> {
    let authority = gate.shared.authority.as_ref().ok_or(NO_AUTHORITY)?;
    let config = authority.config_for(host);
    let config = config.map_err(|error| Fault::Tls.because(error))?;
    let resumable = gate.tenant.sessions.offer_to_client(&config);
    resumable.map_err(|error| Fault::Tls.because(error))
}

/// The origin is offered HTTP/2 only for a client that will speak it.
fn offer_like(hello: &ClientHello<'_>) -> Offer {
    let mut protocols = hello.alpn().into_iter().flatten();
    if protocols.any(|protocol| protocol == b"h2") {
        Offer::Both
    } else {
        Offer::Http1
    }
}
