//! SOCKS5 CONNECT (RFC 1928).

use std::io;
use std::net::IpAddr;

use outgate_matcher::{Host, HostError, Target};
use tokio::io::AsyncWriteExt;

use crate::stream::Stream;
use crate::{Fault, Refusal};

pub(crate) const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const NO_METHOD: u8 = 0xff;
const GENERAL_FAILURE: u8 = 1;
const NOT_ALLOWED: u8 = 2;
const HOST_UNREACHABLE: u8 = 4;
const CONNECTION_REFUSED: u8 = 5;
const UNSUPPORTED_COMMAND: u8 = 7;
const UNSUPPORTED_ADDRESS: u8 = 8;
pub(crate) const SUCCEEDED: [u8; 10] = reply(0);

/// The outcome of parsing the start of some bytes.
#[derive(Debug, PartialEq, Eq)]
pub enum Parsed<T> {
    /// The message is not whole yet.
    NeedMore,
    /// The message, and its length.
    Whole(T, usize),
    /// The reply code that refuses it, and why.
    Refused(u8, &'static str),
}

/// A refused handshake, and the bytes that tell the client.
pub(crate) struct Rejected(pub(crate) Vec<u8>, pub(crate) Refusal);

/// Reads the greeting and the request.
pub(crate) async fn handshake(stream: &mut Stream) -> io::Result<Result<Target, Rejected>> {
    let rejected = |bytes: &[u8], why: &dyn std::fmt::Display| {
        Rejected(bytes.into(), Fault::BadRequest.because(why))
    };
    if let Err((code, why)) = read(stream, parse_greeting).await? {
        return Ok(Err(rejected(&[VERSION, code], &why)));
    }
    stream.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    Ok(match read(stream, parse_request).await? {
        Ok(Ok(target)) => Ok(target),
        Ok(Err(error)) => Err(rejected(&reply(NOT_ALLOWED), &error)),
        Err((code, why)) => Err(rejected(&reply(code), &why)),
    })
}

async fn read<T>(
    stream: &mut Stream,
    parse: fn(&[u8]) -> Parsed<T>,
) -> io::Result<Result<T, (u8, &'static str)>> {
    loop {
        match parse(&stream.unread) {
            Parsed::NeedMore if stream.fill().await? == 0 => {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            Parsed::NeedMore => {}
            Parsed::Refused(code, why) => return Ok(Err((code, why))),
            Parsed::Whole(message, length) => {
                stream.consume(length);
                return Ok(Ok(message));
            }
        }
    }
}

/// Parses the list of authentication methods.
pub fn parse_greeting(bytes: &[u8]) -> Parsed<()> {
    let [_, count, rest @ ..] = bytes else {
        return Parsed::NeedMore;
    };
    match rest.get(..usize::from(*count)) {
        None => Parsed::NeedMore,
        Some(methods) if methods.contains(&NO_AUTHENTICATION) => {
            Parsed::Whole((), 2 + methods.len())
        }
        Some(_) => Parsed::Refused(NO_METHOD, "SOCKS authentication is not supported"),
    }
}

/// Parses the request.
pub fn parse_request(bytes: &[u8]) -> Parsed<Result<Target, HostError>> {
    let literal = |address: IpAddr, rest| (Ok(Host::from(address)), rest);
    let parsed = match bytes {
        [VERSION, 1, _, 1, rest @ ..] => rest
            .split_first_chunk::<4>()
            .map(|(ip, rest)| literal((*ip).into(), rest)),
        [VERSION, 1, _, 4, rest @ ..] => rest
            .split_first_chunk::<16>()
            .map(|(ip, rest)| literal((*ip).into(), rest)),
        [VERSION, 1, _, 3, length, rest @ ..] => {
            rest.split_at_checked(usize::from(*length))
                .map(|(name, rest)| {
                    (
                        str::from_utf8(name)
                            .map_err(|_| HostError::Idna)
                            .and_then(str::parse),
                        rest,
                    )
                })
        }
        [] | [VERSION] | [VERSION, 1] | [VERSION, 1, _] | [VERSION, 1, _, 3] => None,
        [VERSION, 1, ..] => {
            return Parsed::Refused(UNSUPPORTED_ADDRESS, "unknown SOCKS address type");
        }
        [VERSION, ..] => {
            return Parsed::Refused(UNSUPPORTED_COMMAND, "only SOCKS CONNECT is supported");
        }
        _ => return Parsed::Refused(GENERAL_FAILURE, "not SOCKS5"),
    };
    let Some((host, [high, low, rest @ ..])) = parsed else {
        return Parsed::NeedMore;
    };
    let target = match u16::from_be_bytes([*high, *low]) {
        0 => Err(HostError::Port),
        port => host.map(|host| Target { host, port }),
    };
    Parsed::Whole(target, bytes.len() - rest.len())
}

pub(crate) fn refuse(refusal: &Refusal) -> [u8; 10] {
    reply(match refusal {
        Refusal::Failed(Fault::ConnectionRefused, _) => CONNECTION_REFUSED,
        Refusal::Failed(Fault::Busy | Fault::Parent | Fault::Loop | Fault::HeadTimeout, _) => {
            GENERAL_FAILURE
        }
        Refusal::Failed(..) => HOST_UNREACHABLE,
        _ => NOT_ALLOWED,
    })
}

/// The bound address is left empty: it would tell the client about the machine's network.
const fn reply(code: u8) -> [u8; 10] {
    [VERSION, code, 0, 1, 0, 0, 0, 0, 0, 0]
}
