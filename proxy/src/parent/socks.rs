//! What the proxy says to a SOCKS5 parent (RFC 1928 and RFC 1929), and what it makes of the answer.

use std::net::IpAddr;

use outgate_matcher::{Host, Target};

use super::hops::Hops;
use super::url::{Parent, ParentLogin};
use super::wire::{TunnelFailure, failed, read_more, send};
use crate::socks_codes::{
    CONNECT, CONNECTION_REFUSED, GENERAL_FAILURE, GRANTED, HOST_UNREACHABLE, IPV4, IPV6,
    LOGIN_VERSION, LOOP_PORT, NAME, NETWORK_UNREACHABLE, NO_AUTHENTICATION, NOT_ALLOWED, PASSWORD,
    TTL_EXPIRED, UNSUPPORTED_ADDRESS, UNSUPPORTED_COMMAND, VERSION,
};
use crate::stream::Stream;
use crate::{Fault, Refusal};

/// What follows the parent's reply is the origin's, and stays in the stream.
pub(super) async fn open_tunnel(
    parent: &Parent,
    stream: &mut Stream,
    target: &Target,
    hops: Hops,
) -> Result<(), TunnelFailure> {
    greet(stream, parent.login(), hops).await?;
    send(stream, &request(target)).await?;
    let [_version, code] = take(stream).await?;
    // Some servers end a refusal early, so its code must not be lost with its missing address.
    let bound_port = take_bound_port(stream).await;
    if code == GRANTED {
        bound_port?;
        return Ok(());
    }
    if code == GENERAL_FAILURE && matches!(bound_port, Ok(LOOP_PORT)) {
        return Err(TunnelFailure::OfParent(Fault::Loop.into()));
    }
    Err(failure_for(code))
}

async fn greet(
    stream: &mut Stream,
    login: Option<&ParentLogin>,
    hops: Hops,
) -> Result<(), Refusal> {
    let mut methods = vec![NO_AUTHENTICATION];
    if login.is_some() {
        methods.push(PASSWORD);
    }
    if let Some(method) = hops.onward_socks_method() {
        methods.push(method);
    }
    let mut greeting = vec![VERSION];
    push_counted(&mut greeting, &methods);
    send(stream, &greeting).await?;

    let [version, method] = take(stream).await?;
    if version != VERSION {
        return Err(failed("its answer is not SOCKS5"));
    }
    match (method, login) {
        (NO_AUTHENTICATION, _) => Ok(()),
        (PASSWORD, Some(login)) => log_in(stream, login).await,
        (_, Some(_)) => Err(failed("it does not take a user and a password")),
        (_, None) => Err(failed("it wants credentials")),
    }
}

async fn log_in(stream: &mut Stream, login: &ParentLogin) -> Result<(), Refusal> {
    let mut message = vec![LOGIN_VERSION];
    push_counted(&mut message, &login.user);
    push_counted(&mut message, &login.password);
    send(stream, &message).await?;
    let [_version, status] = take(stream).await?;
    if status != GRANTED {
        return Err(failed("it wants other credentials"));
    }
    Ok(())
}

fn request(target: &Target) -> Vec<u8> {
    let mut request = vec![VERSION, CONNECT, 0];
    match &target.host {
        Host::Name(name) => {
            request.push(NAME);
            push_counted(&mut request, name.as_str().as_bytes());
        }
        Host::Address(IpAddr::V4(address)) => {
            request.push(IPV4);
            request.extend(address.octets());
        }
        Host::Address(IpAddr::V6(address)) => {
            request.push(IPV6);
            request.extend(address.octets());
        }
    }
    request.extend(target.port.to_be_bytes());
    request
}

/// Names and logins were checked when they were parsed, so each length fits its one byte.
fn push_counted(message: &mut Vec<u8>, bytes: &[u8]) {
    message.push(bytes.len() as u8);
    message.extend_from_slice(bytes);
}

/// Reads the rest of a reply: a reserved byte, an address and a port.
async fn take_bound_port(stream: &mut Stream) -> Result<u16, Refusal> {
    let [_reserved, address_type] = take(stream).await?;
    let address_length = match address_type {
        IPV4 => 4,
        IPV6 => 16,
        NAME => {
            let [length] = take(stream).await?;
            usize::from(length)
        }
        _ => return Err(failed("its answer is not SOCKS5")),
    };
    read_at_least(stream, address_length).await?;
    stream.consume(address_length);
    Ok(u16::from_be_bytes(take(stream).await?))
}

async fn take<const LENGTH: usize>(stream: &mut Stream) -> Result<[u8; LENGTH], Refusal> {
    read_at_least(stream, LENGTH).await?;
    let mut bytes = [0; LENGTH];
    bytes.copy_from_slice(&stream.unread[..LENGTH]);
    stream.consume(LENGTH);
    Ok(bytes)
}

async fn read_at_least(stream: &mut Stream, length: usize) -> Result<(), Refusal> {
    while stream.unread.len() < length {
        read_more(stream).await?;
    }
    Ok(())
}

fn failure_for(code: u8) -> TunnelFailure {
    let meaning = match code {
        GENERAL_FAILURE => "a general failure",
        NOT_ALLOWED => "its rules do not allow the connection",
        NETWORK_UNREACHABLE => "the network is unreachable",
        HOST_UNREACHABLE => "the host is unreachable",
        CONNECTION_REFUSED => "the host refused the connection",
        TTL_EXPIRED => "the host did not answer in time",
        UNSUPPORTED_COMMAND => "it does not support CONNECT",
        UNSUPPORTED_ADDRESS => "it does not support this type of address",
        _ => "an unknown failure",
    };
    let refusal = failed(format_args!("it answered SOCKS code {code}: {meaning}"));
    match code {
        NETWORK_UNREACHABLE | HOST_UNREACHABLE | CONNECTION_REFUSED | TTL_EXPIRED
        | UNSUPPORTED_ADDRESS => TunnelFailure::OfTarget(refusal),
        _ => TunnelFailure::OfParent(refusal),
    }
}
