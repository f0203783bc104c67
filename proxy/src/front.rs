//! Reads a new client's first message, which says how it speaks and where it wants to go.

use std::io;
use std::mem::MaybeUninit;
use std::time::Duration;

use outgate_matcher::Target;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::audit::Visit;
use crate::listen::Slot;
use crate::stream::Stream;
use crate::tunnel::Tunnel;
use crate::{Client, Fault, Protocol, Refusal, bridge, http, parent, socks};

pub(crate) const MAX_HEAD: usize = 64 * 1024;
pub(crate) const MAX_FIELDS: usize = 100;
pub(crate) const HEAD_DEADLINE: Duration = Duration::from_secs(10);
/// A client that will be turned away gets less time to say who it is.
const TURNED_AWAY_DEADLINE: Duration = Duration::from_secs(1);
const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

enum Opening {
    Tunnel {
        target: Target,
        hops: u8,
    },
    /// A whole request head, left unread.
    Http,
    Bridge,
    /// A refusal, with its reply if the protocol has already chosen one.
    Refused(Refusal, Option<Vec<u8>>),
}

/// Serves a client of the proxy port. With `barred`, it only tells the client so in its own protocol.
pub(crate) async fn serve(mut stream: Stream, client: Client, slot: Slot, barred: Option<Refusal>) {
    let mut protocol = None;
    let deadline = if barred.is_some() {
        TURNED_AWAY_DEADLINE
    } else {
        HEAD_DEADLINE
    };
    let opening = match (
        timeout(deadline, read_opening(&mut stream, client, &mut protocol)).await,
        barred,
    ) {
        // Health checks connect and leave, which is not worth a record.
        (Ok(Err(_)), _) => return,
        (_, Some(refusal)) => Opening::Refused(refusal, None),
        (Ok(Ok(opening)), None) => opening,
        (Err(_), None) => Opening::Refused(Fault::HeadTimeout.into(), None),
    };
    let protocol = protocol.unwrap_or(Protocol::Http);
    let mut visit = match opening {
        Opening::Http => return Box::pin(http::serve(stream, client, None, slot)).await,
        Opening::Bridge => return Box::pin(bridge::serve(stream, slot)).await,
        _ => Visit::new(slot.gate(), client, protocol),
    };
    let mut chosen_reply = None;
    match opening {
        Opening::Tunnel { target, hops } => {
            visit.hops = hops;
            match Tunnel::open(slot.gate(), &target, false, visit).await {
                Ok(tunnel) => {
                    let established = if protocol == Protocol::Socks5 {
                        &socks::SUCCEEDED
                    } else {
                        ESTABLISHED
                    };
                    if stream.write_all(established).await.is_ok() {
                        tunnel.spawn(stream, slot);
                    }
                    return;
                }
                Err(refused) => visit = refused,
            }
        }
        Opening::Refused(refusal, reply) => {
            visit.refuse(refusal);
            chosen_reply = reply;
        }
        Opening::Http | Opening::Bridge => {}
    }
    let reply = chosen_reply.unwrap_or_else(|| match &visit.record().outcome {
        Err(refusal) if protocol == Protocol::Socks5 => socks::refuse(refusal).into(),
        _ => http::raw_refusal(visit.record()),
    });
    drop(visit);
    stream.finish(&reply).await;
}

/// Serves a connection whose target is known from where it arrived. TCP has no way to say why it
/// was refused, so the client gets a reset.
pub(crate) async fn serve_direct(
    stream: Stream,
    client: Client,
    target: Target,
    forwarded: bool,
    slot: Slot,
) {
    let visit = Visit::new(slot.gate(), client, Protocol::Tcp);
    match Tunnel::open(slot.gate(), &target, forwarded, visit).await {
        Ok(tunnel) => tunnel.spawn(stream, slot),
        Err(_) => stream.reset_on_close(),
    }
}

async fn read_opening(
    stream: &mut Stream,
    client: Client,
    protocol: &mut Option<Protocol>,
) -> io::Result<Opening> {
    if client == Client::Unix && bridge::is_hand_over(stream).await? {
        return Ok(Opening::Bridge);
    }
    loop {
        let seen = stream.unread.len();
        if stream.fill().await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if stream.unread[0] == socks::VERSION {
            *protocol = Some(Protocol::Socks5);
            return Ok(match socks::handshake(stream).await? {
                Ok(target) => Opening::Tunnel { target, hops: 0 },
                Err(socks::Rejected(reply, refusal)) => Opening::Refused(refusal, Some(reply)),
            });
        }
        // A head can only end at a line's end, so a slow client cannot make each byte cost a parse.
        let worth_parsing = seen == 0 || stream.unread[seen..].contains(&b'\n');
        if let Some(opening) = worth_parsing
            .then(|| parse_head(stream, protocol))
            .flatten()
        {
            return Ok(opening);
        }
        if stream.unread.len() >= MAX_HEAD {
            return Ok(Opening::Refused(Fault::HeadTooLarge.into(), None));
        }
    }
}

/// A CONNECT needs nothing from hyper but this parse, and skipping the rest makes tunnels cheap.
fn parse_head(stream: &mut Stream, protocol: &mut Option<Protocol>) -> Option<Opening> {
    let refused = |refusal| Some(Opening::Refused(refusal, None));
    let mut fields = [MaybeUninit::uninit(); MAX_FIELDS];
    let mut head = httparse::Request::new(&mut []);
    let bytes = &stream.unread[..stream.unread.len().min(MAX_HEAD)];
    let length = match head.parse_with_uninit_headers(bytes, &mut fields) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return None,
        Err(httparse::Error::TooManyHeaders) => return refused(Fault::HeadTooLarge.into()),
        Err(error) => return refused(Fault::BadRequest.because(error)),
    };
    if head.method != Some("CONNECT") {
        return Some(Opening::Http);
    }
    *protocol = Some(Protocol::Connect);
    let hops = head
        .headers
        .iter()
        .find(|field| field.name.eq_ignore_ascii_case(parent::HOPS));
    let hops = hops.map_or(0, |field| parent::parse_hops(field.value));
    match head.path.unwrap_or_default().parse() {
        Ok(target) => {
            stream.consume(length);
            Some(Opening::Tunnel { target, hops })
        }
        Err(error) => refused(Fault::BadRequest.because(error)),
    }
}
