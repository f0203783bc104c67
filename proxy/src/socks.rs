//! SOCKS5 CONNECT (RFC 1928).

use std::fmt::Display;
use std::io;
use std::net::IpAddr;

use outgate_matcher::{Host, HostError, Target};
use tokio::io::AsyncWriteExt;

use crate::stream::Stream;
use crate::visit::Visit;
use crate::{Fault, Refusal};

pub(crate) const VERSION: u8 = 5;
pub(crate) const SUCCEEDED: [u8; 10] = reply(0);

// Authentication methods.
const NO_AUTHENTICATION: u8 = 0;
const NO_METHOD: u8 = 0xff;

// The one command that is supported.
const CONNECT: u8 = 1;

// Address types.
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

// Reply codes.
const GENERAL_FAILURE: u8 = 1;
const NOT_ALLOWED: u8 = 2;
const HOST_UNREACHABLE: u8 = 4;
const CONNECTION_REFUSED: u8 = 5;
const UNSUPPORTED_COMMAND: u8 = 7;
const UNSUPPORTED_ADDRESS: u8 = 8;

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

/// A handshake that failed.
pub(crate) struct Rejection {
    pub(crate) refusal: Refusal,
    /// The bytes that tell the client.
    pub(crate) reply: Vec<u8>,
}

/// A host, which may be invalid, and the bytes that follow it.
type HostAndRest<'a> = (Result<Host, HostError>, &'a [u8]);

/// Reads the greeting and the request.
pub(crate) async fn handshake(stream: &mut Stream) -> io::Result<Result<Target, Rejection>> {
    if let Err((method, why)) = read(stream, parse_greeting).await? {
        return Ok(Err(Rejection::new(&[VERSION, method], why)));
    }
    stream.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    let outcome = match read(stream, parse_request).await? {
        Ok(Ok(target)) => Ok(target),
        Ok(Err(error)) => Err(Rejection::new(&reply(NOT_ALLOWED), error)),
        Err((code, why)) => Err(Rejection::new(&reply(code), why)),
    };
    Ok(outcome)
}

/// Writes the visit's record, and returns the reply to the refused request.
pub(crate) fn refuse(mut visit: Visit, refusal: Refusal) -> [u8; 10] {
    let code = match refusal {
        Refusal::Failed(Fault::ConnectionRefused, _) => CONNECTION_REFUSED,
        Refusal::Failed(Fault::Busy | Fault::Parent | Fault::Loop | Fault::HeadTimeout, _) => {
            GENERAL_FAILURE
        }
        Refusal::Failed(..) => HOST_UNREACHABLE,
        _ => NOT_ALLOWED,
    };
    visit.refuse(refusal);
    reply(code)
}

/// Reads until `parse` has a whole message, or refuses it with a code and a reason.
async fn read<T>(
    stream: &mut Stream,
    parse: fn(&[u8]) -> Parsed<T>,
) -> io::Result<Result<T, (u8, &'static str)>> {
    loop {
        match parse(&stream.unread) {
            Parsed::Whole(message, length) => {
                stream.consume(length);
                return Ok(Ok(message));
            }
            Parsed::Refused(code, why) => return Ok(Err((code, why))),
            Parsed::NeedMore => {}
        }
        if stream.fill().await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

/// Parses the list of authentication methods.
pub fn parse_greeting(bytes: &[u8]) -> Parsed<()> {
    let [_version, count, rest @ ..] = bytes else {
        return Parsed::NeedMore;
    };
    let Some((methods, rest)) = rest.split_at_checked(usize::from(*count)) else {
        return Parsed::NeedMore;
    };
    if !methods.contains(&NO_AUTHENTICATION) {
        return Parsed::Refused(NO_METHOD, "SOCKS authentication is not supported");
    }
    Parsed::Whole((), bytes.len() - rest.len())
}

/// Parses the request: a version, a command, a reserved byte, an address and a port.
pub fn parse_request(bytes: &[u8]) -> Parsed<Result<Target, HostError>> {
    let address = match bytes {
        [] | [VERSION] | [VERSION, CONNECT] | [VERSION, CONNECT, _] => None,
        [VERSION, CONNECT, _, IPV4, rest @ ..] => split_address::<4>(rest),
        [VERSION, CONNECT, _, IPV6, rest @ ..] => split_address::<16>(rest),
        [VERSION, CONNECT, _, NAME, rest @ ..] => split_name(rest),
        [VERSION, CONNECT, ..] => {
            return Parsed::Refused(UNSUPPORTED_ADDRESS, "unknown SOCKS address type");
        }
        [VERSION, ..] => {
            return Parsed::Refused(UNSUPPORTED_COMMAND, "only SOCKS CONNECT is supported");
        }
        _ => return Parsed::Refused(GENERAL_FAILURE, "not SOCKS5"),
    };
    let Some((host, rest)) = address else {
        return Parsed::NeedMore;
    };
    let Some((port, rest)) = rest.split_first_chunk() else {
        return Parsed::NeedMore;
    };
    let target = match u16::from_be_bytes(*port) {
        0 => Err(HostError::Port),
        port => host.map(|host| Target { host, port }),
    };
    Parsed::Whole(target, bytes.len() - rest.len())
}

fn split_address<const LENGTH: usize>(bytes: &[u8]) -> Option<HostAndRest<'_>>
where
    IpAddr: From<[u8; LENGTH]>,
{
    let (octets, rest) = bytes.split_first_chunk::<LENGTH>()?;
    let host = Host::from(IpAddr::from(*octets));
    Some((Ok(host), rest))
}

fn split_name(bytes: &[u8]) -> Option<HostAndRest<'_>> {
    let (length, rest) = bytes.split_first()?;
    let (name, rest) = rest.split_at_checked(usize::from(*length))?;
    let host = match str::from_utf8(name) {
        Ok(name) => name.parse(),
        Err(_) => Err(HostError::Idna),
    };
    Some((host, rest))
}

/// The bound address is left empty, because it would tell the client about the machine's network.
const fn reply(code: u8) -> [u8; 10] {
    [VERSION, code, 0, IPV4, 0, 0, 0, 0, 0, 0]
}

impl Rejection {
    fn new(reply: &[u8], why: impl Display) -> Self {
        Self {
            refusal: Fault::BadRequest.because(why),
            reply: reply.to_vec(),
        }
    }
}
