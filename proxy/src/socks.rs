//! SOCKS5 CONNECT (RFC 1928), with or without a login (RFC 1929).

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use outgate_matcher::{Host, HostError, Target};
use tokio::io::AsyncWriteExt;

use crate::gate::Gate;
use crate::identity::Login;
use crate::parent::Hops;
pub(crate) use crate::socks_codes::VERSION;
use crate::socks_codes::{
    CONNECT, CONNECTION_REFUSED, GENERAL_FAILURE, GRANTED, HOST_UNREACHABLE, IPV4, IPV6,
    LOGIN_VERSION, LOOP_PORT, NAME, NO_AUTHENTICATION, NO_METHOD, NOT_ALLOWED, PASSWORD,
    UNSUPPORTED_ADDRESS, UNSUPPORTED_COMMAND,
};
use crate::stream::Stream;
use crate::visit::Visit;
use crate::{Fault, Refusal};

pub(crate) const SUCCEEDED: [u8; 10] = reply(GRANTED);
const LOGIN_GRANTED: [u8; 2] = [LOGIN_VERSION, GRANTED];
const LOGIN_REFUSED: [u8; 2] = [LOGIN_VERSION, GENERAL_FAILURE];
const NO_COMMON_METHOD: &str = "SOCKS authentication is not supported";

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

/// What a client's list of authentication methods says.
struct Greeting {
    offers_no_login: bool,
    offers_login: bool,
    hops: Hops,
}

/// A host, which may be invalid, and the bytes that follow it.
type HostAndRest<'a> = (Result<Host, HostError>, &'a [u8]);

/// Reads the greeting, any login, and the request. `checker` is the client's gate, if a login
/// counts there. One that it accepts is put in `login`.
pub(crate) async fn handshake(
    stream: &mut Stream,
    checker: Option<&Gate>,
    login: &mut Option<Arc<Login>>,
) -> io::Result<Result<(Target, Hops), Rejection>> {
    let greeting = match read(stream, parse_methods).await? {
        Ok(greeting) => greeting,
        Err((method, why)) => return Ok(Err(Rejection::new(&[VERSION, method], why))),
    };
    match checker {
        Some(gate) if greeting.offers_login => match log_in(stream, gate).await? {
            Ok(accepted) => *login = Some(accepted),
            Err(rejection) => return Ok(Err(rejection)),
        },
        _ if greeting.offers_no_login => send(stream, [VERSION, NO_AUTHENTICATION]).await?,
        _ => return Ok(Err(Rejection::new(&[VERSION, NO_METHOD], NO_COMMON_METHOD))),
    }
    let hops = greeting.hops;
    let outcome = match read(stream, parse_request).await? {
        Ok(Ok(target)) => Ok((target, hops)),
        Ok(Err(error)) => Err(Rejection::new(&reply(NOT_ALLOWED), error)),
        Err((code, why)) => Err(Rejection::new(&reply(code), why)),
    };
    Ok(outcome)
}

async fn log_in(stream: &mut Stream, gate: &Gate) -> io::Result<Result<Arc<Login>, Rejection>> {
    send(stream, [VERSION, PASSWORD]).await?;
    let login = match read(stream, parse_login).await? {
        Ok(login) => Arc::new(login),
        Err((_, why)) => return Ok(Err(Rejection::new(&LOGIN_REFUSED, why))),
    };
    if let Err(refusal) = gate.check_login(&login) {
        return Ok(Err(Rejection {
            refusal,
            reply: LOGIN_REFUSED.to_vec(),
        }));
    }
    send(stream, LOGIN_GRANTED).await?;
    Ok(Ok(login))
}

async fn send(stream: &mut Stream, message: [u8; 2]) -> io::Result<()> {
    stream.write_all(&message).await?;
    stream.flush().await
}

/// Writes the visit's record, and returns the reply to the refused request.
pub(crate) fn refuse(mut visit: Visit, refusal: Refusal) -> [u8; 10] {
    let reply = match refusal {
        Refusal::Failed(Fault::Loop, _) => reply_with_port(GENERAL_FAILURE, LOOP_PORT),
        Refusal::Failed(Fault::ConnectionRefused, _) => reply(CONNECTION_REFUSED),
        Refusal::Failed(
            Fault::Busy | Fault::ClientBusy | Fault::Parent | Fault::HeadTimeout,
            _,
        ) => reply(GENERAL_FAILURE),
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

/// Parses the list of authentication methods, for the fuzz target. It takes no login.
pub fn parse_greeting(bytes: &[u8]) -> Parsed<()> {
    match parse_methods(bytes) {
        Parsed::NeedMore => Parsed::NeedMore,
        Parsed::Whole(greeting, length) if greeting.offers_no_login => Parsed::Whole((), length),
        Parsed::Whole(..) | Parsed::Refused(..) => Parsed::Refused(NO_METHOD, NO_COMMON_METHOD),
    }
}

fn parse_methods(bytes: &[u8]) -> Parsed<Greeting> {
    let [_version, rest @ ..] = bytes else {
        return Parsed::NeedMore;
    };
    let Some((methods, rest)) = split_counted(rest) else {
        return Parsed::NeedMore;
    };
    let greeting = Greeting {
        offers_no_login: methods.contains(&NO_AUTHENTICATION),
        offers_login: methods.contains(&PASSWORD),
        hops: Hops::from_socks_methods(methods),
    };
    Parsed::Whole(greeting, bytes.len() - rest.len())
}

/// Parses the login: a version, a user and a password.
pub fn parse_login(bytes: &[u8]) -> Parsed<Login> {
    let rest = match bytes {
        [] => return Parsed::NeedMore,
        [LOGIN_VERSION, rest @ ..] => rest,
        _ => return Parsed::Refused(GENERAL_FAILURE, "not a SOCKS5 login"),
    };
    let Some((user, rest)) = split_counted(rest) else {
        return Parsed::NeedMore;
    };
    let Some((password, rest)) = split_counted(rest) else {
        return Parsed::NeedMore;
    };
    Parsed::Whole(Login::new(user, password), bytes.len() - rest.len())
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
    let (name, rest) = split_counted(bytes)?;
    let host = match str::from_utf8(name) {
        Ok(name) => name.parse(),
        Err(_) => Err(HostError::Idna),
    };
    Some((host, rest))
}

/// Splits off a field whose first byte gives the length of the rest.
fn split_counted(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first()?;
    rest.split_at_checked(usize::from(*length))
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
