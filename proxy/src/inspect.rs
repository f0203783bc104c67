//! Gets at the HTTP inside a tunnel, ending the client's TLS if it uses any, so that each request
//! can be judged.

use outgate_matcher::Host;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::gate::{Gate, Upstream};
use crate::hello::{self, Sniff, Sniffer};
use crate::limits::HELLO_DEADLINE;
use crate::stream::Stream;
use crate::tunnel::Tunnel;
use crate::{Authority, Fault, Refusal};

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
    gate: &Gate,
    client: Stream,
    mut tunnel: Tunnel,
) -> Option<(Stream, Upstream)> {
    let origin = &mut tunnel.upstream.stream;
    let lease = &tunnel.upstream.lease;
    let authority = gate.shared.authority.as_ref();
    let outcome = tokio::select! {
        biased;
        outcome = wait_for_client(client, origin, &lease.target().host, authority) => outcome,
        refusal = gate.revoked(lease) => Err(refusal),
    };
    match outcome {
        Ok(Some(client)) => {
            // From here on, each request gets a record of its own.
            tunnel.visit.discard();
            Some((client, tunnel.upstream))
        }
        Ok(None) => None,
        Err(refusal) => {
            tunnel.visit.refuse(refusal);
            None
        }
    }
}

/// Clients open tunnels before they need them, so the deadline starts only at the first byte.
/// Returns `None` if the client leaves before that.
async fn wait_for_client(
    mut client: Stream,
    origin: &mut Stream,
    host: &Host,
    authority: Option<&Authority>,
) -> Result<Option<Stream>, Refusal> {
    if client.unread.is_empty() {
        tokio::select! {
            biased;
            _ = client.fill() => {}
            () = origin_speaks_first(origin) => return Err(NOT_HTTP),
        }
    }
    if client.unread.is_empty() {
        return Ok(None);
    }
    match timeout(HELLO_DEADLINE, unwrap_http(client, host, authority)).await {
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
    mut client: Stream,
    host: &Host,
    authority: Option<&Authority>,
) -> Result<Stream, Refusal> {
    match read_wrapping(&mut client, host).await {
        Ok(Wrapping::Bare) => Ok(client),
        Ok(Wrapping::Tls) => accept_tls(client, host, authority).await,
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

/// Answers the client's hello with a certificate for `host`.
async fn accept_tls(
    client: Stream,
    host: &Host,
    authority: Option<&Authority>,
) -> Result<Stream, Refusal> {
    let authority = authority.ok_or(NO_AUTHORITY)?;
    let config = authority
        .config_for(host)
        .map_err(|error| Fault::Tls.because(error))?;
    match TlsAcceptor::from(config).accept(client).await {
        Ok(tls) => Ok(Stream::tls(tls)),
        Err(error) => {
            tracing::debug!("TLS with the client failed for {host}: {error}");
            Err(UNTRUSTED)
        }
    }
}
