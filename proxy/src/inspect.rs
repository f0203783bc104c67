//! Opens a tunnel up, so that each request inside it can be judged.

use outgate_matcher::Host;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::audit::Visit;
use crate::gate::{Gate, Upstream};
use crate::hello::{Sniff, Sniffer};
use crate::listen::Slot;
use crate::stream::Stream;
use crate::tunnel::HELLO_DEADLINE;
use crate::{Fault, Refusal, http};

const NOT_HTTP: Refusal = Refusal::Inspection("its requests are limited, and this is not HTTP");

pub(crate) async fn serve(stream: Stream, mut upstream: Upstream, mut visit: Visit, slot: Slot) {
    let opened = tokio::select! {
        biased;
        opened = open_in_time(stream, &mut upstream.stream, &upstream.lease.target.host, slot.gate()) => opened,
        refusal = slot.gate().revoked(&upstream.lease) => Err(refusal),
    };
    match opened {
        Ok(Some(stream)) => {
            let client = visit.record().client;
            visit.dissolve();
            http::serve(stream, client, Some(upstream), slot).await;
        }
        Ok(None) => {}
        Err(refusal) => drop(visit.refuse(refusal)),
    }
}

/// Clients open tunnels before they need them, so the deadline starts at the first byte. Gives `None`
/// if either side leaves before that.
async fn open_in_time(
    mut stream: Stream,
    origin: &mut Stream,
    host: &Host,
    gate: &Gate,
) -> Result<Option<Stream>, Refusal> {
    if stream.unread.is_empty() && origin.unread.is_empty() {
        tokio::select! {
            biased;
            _ = stream.fill() => {}
            _ = origin.fill() => {}
        }
    }
    match (&stream.unread[..], &origin.unread[..]) {
        // An origin that tires of waiting may say so with a 408 or a TLS alert.
        ([], [] | [b'H', b'T', b'T', b'P', ..] | [0x15, ..]) => Ok(None),
        ([], _) => Err(NOT_HTTP),
        _ => timeout(HELLO_DEADLINE, open(stream, host, gate))
            .await
            .unwrap_or(Err(NOT_HTTP))
            .map(Some),
    }
}

/// Gives the stream that carries HTTP.
async fn open(mut stream: Stream, host: &Host, gate: &Gate) -> Result<Stream, Refusal> {
    let mut sniffer = Sniffer::default();
    let refusal = loop {
        match sniffer.feed(&stream.unread) {
            Sniff::Hello(Some(name)) if name != *host => {
                break Refusal::Inspection("the TLS server name is not the tunnel's host");
            }
            Sniff::Hello(_) => return terminate(stream, host, gate).await,
            Sniff::Malformed => break Refusal::UnreadableHello,
            Sniff::NotTls => match starts_request(&stream.unread) {
                Some(true) => return Ok(stream),
                Some(false) => break NOT_HTTP,
                None => {}
            },
            Sniff::NeedMore => {}
        }
        if !matches!(stream.fill().await, Ok(1..)) {
            break NOT_HTTP;
        }
    };
    stream.reset_on_close();
    Err(refusal)
}

async fn terminate(stream: Stream, host: &Host, gate: &Gate) -> Result<Stream, Refusal> {
    let no_authority = Refusal::Inspection(
        "its requests are limited, and the proxy has no CA to inspect TLS with",
    );
    let config = gate
        .authority
        .as_ref()
        .ok_or(no_authority)?
        .config_for(host)
        .map_err(|e| Fault::Tls.because(e))?;
    match TlsAcceptor::from(config).accept(stream).await {
        Ok(tls) => Ok(Stream::tls(tls)),
        Err(error) => {
            tracing::debug!("TLS with the client failed for {host}: {error}");
            Err(Refusal::Inspection(
                "the client does not trust outgate's CA, or does not speak HTTP",
            ))
        }
    }
}

/// Whether `bytes` start with a method and a space; `None` while they still might.
fn starts_request(bytes: &[u8]) -> Option<bool> {
    const LONGEST_METHOD: usize = 24;
    match bytes
        .iter()
        .take(LONGEST_METHOD)
        .find(|byte| !byte.is_ascii_alphabetic())
    {
        Some(&after) => Some(after == b' '),
        None => (bytes.len() >= LONGEST_METHOD).then_some(false),
    }
}
