//! SOCKS5 CONNECT (RFC 1928).

use std::fmt::Display;
use std::io;
use std::net::IpAddr;

use outgate_matcher::{Host, HostError, Target};
use tokio::io::AsyncWriteExt;

use crate::parent::Hops;
pub(crate) use crate::socks_codes::VERSION;
use crate::socks_codes::{
    CONNECT, CONNECTION_REFUSED, GENERAL_FAILURE, GRANTED, HOST_UNREACHABLE, IPV4, IPV6, LOOP_PORT,
    NAME, NO_AUTHENTICATION, NO_METHOD, NOT_ALLOWED, UNSUPPORTED_ADDRESS, UNSUPPORTED_COMMAND,
};
use crate::stream::Stream;
use crate::visit::Visit;
use crate::{Fault, Refusal};

pub(crate) const SUCCEEDED: [u8; 10] = reply(GRANTED);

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
pub(crate) async fn handshake(
    stream: &mut Stream,
) -> io::Result<Result<(Target, Hops), Rejection>> {
    let hops = match read(stream, parse_greeting_with_hops).await? {
        Ok(hops) => hops,
        Err((method, why)) => return Ok(Err(Rejection::new(&[VERSION, method], why))),
    };
    stream.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    let outcome = match read(stream, parse_request).await? {
        Ok(Ok(target)) => Ok((target, hops)),
        Ok(Err(error)) => Err(Rejection::new(&reply(NOT_ALLOWED), error)),
        Err((code, why)) => Err(Rejection::new(&reply(code), why)),
    };
    Ok(outcome)
}

/// Writes the visit's record, and returns the reply to the refused request.
pub(crate) fn refuse(mut visit: Visit, refusal: Refusal) -> [u8; 10] {
    let reply = match refusal {
        Refusal::Failed(Fault::Loop, _) => reply_with_port(GENERAL_FAILURE, LOOP_PORT),
        Refusal::Failed(Fault::ConnectionRefused, _) => reply(CONNECTION_REFUSED),
        Refusal::Failed(Fault::Busy | Fault::Parent | Fault::HeadTimeout, _) => {
            reply(GENERAL_FAILURE)
        }
        Refusal::Failed(..) => reply(HOST_UNREACHABLE),
        _ => reply(NOT_ALLOWED),
    };
    visit.refuse(refusal);
    reply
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
    match parse_greeting_with_hops(bytes) {
        Parsed::NeedMore => Parsed::NeedMore,
        Parsed::Whole(_, length) => Parsed::Whole((), length),
        Parsed::Refused(code, why) => Parsed::Refused(code, why),
    }
}

fn parse_greeting_with_hops(bytes: &[u8]) -> Parsed<Hops> {
    let [_version, count, rest @ ..] = bytes else {
        return Parsed::NeedMore;
    };
    let Some((methods, rest)) = rest.split_at_checked(usize::from(*count)) else {
        return Parsed::NeedMore;
    };
    if !methods.contains(&NO_AUTHENTICATION) {
        return Parsed::Refused(NO_METHOD, "SOCKS authentication is not supported");
    }
    Parsed::Whole(Hops::from_socks_methods(methods), bytes.len() - rest.len())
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
    reply_with_port(code, 0)
}

const fn reply_with_port(code: u8, port: u16) -> [u8; 10] {
    let [high, low] = port.to_be_bytes();
    [VERSION, code, 0, IPV4, 0, 0, 0, 0, high, low]
}

impl Rejection {
    fn new(reply: &[u8], why: impl Display) -> Self {
        Self {
            refusal: Fault::BadRequest.because(why),
            reply: reply.to_vec(),
        }
    }
}
