//! Finds the target of a request, and makes its `Host` field agree with that target.

use std::net::{Ipv4Addr, Ipv6Addr};

use hyper::Method;
use hyper::header::{HOST, HeaderValue};
use hyper::http::request::Parts;
use outgate_matcher::{Host, Target};

use crate::tenant::Arrival;
use crate::{Fault, Refusal};

const OTHER_HOST: Refusal = Refusal::Inspection("the request names a host other than the tunnel's");
const NESTED_TUNNEL: Refusal =
    Refusal::Inspection("a tunnel inside an inspected tunnel cannot be judged");

/// For a request to the proxy itself, the URL decides.
pub(super) fn from_url(head: &mut Parts) -> Result<Target, Refusal> {
    let not_absolute =
        || Fault::BadRequest.because("this is a proxy, so send an absolute URL or CONNECT");
    let scheme = head.uri.scheme_str().ok_or_else(not_absolute)?;
    let authority = head.uri.authority().ok_or_else(not_absolute)?.as_str();
    let default_port = match scheme {
        "http" => 80,
        "https" => 443,
        _ => return Err(Fault::BadRequest.because("only http and https URLs are supported")),
    };
    let host = match authority.rsplit_once('@') {
        Some((_user, host)) => host,
        None => authority,
    };
    let target = Target::parse(host, Some(default_port))
        .map_err(|error| Fault::BadRequest.because(error))?;
    let field_agrees = head.headers.get_all(HOST).iter().eq([host]);
    if !field_agrees {
        let value =
            HeaderValue::from_str(host).map_err(|error| Fault::BadRequest.because(error))?;
        head.headers.insert(HOST, value);
    }
    Ok(target)
}

/// Inside a tunnel, every host that the request names must be the tunnel's `target`.
pub(super) fn inside_tunnel(
    head: &mut Parts,
    target: &Target,
    arrival: Arrival,
) -> Result<Target, Refusal> {
    if head.method == Method::CONNECT {
        return Err(NESTED_TUNNEL);
    }
    let mut named = Vec::new();
    for value in head.headers.get_all(HOST) {
        named.push(value.to_str().map_err(|_| OTHER_HOST)?);
    }
    if let Some(authority) = head.uri.authority() {
        named.push(authority.as_str());
    }
    for host in &named {
        let other = Target::parse(host, Some(target.port)).map_err(|_| OTHER_HOST)?;
        if !names_the_same(&other, target, arrival) {
            return Err(OTHER_HOST);
        }
    }
    // The origin gets exactly one field, spelled as the client spelled it.
    let host = match named.first() {
        Some(&host) => host.to_owned(),
        None => target.to_string(),
    };
    let value = HeaderValue::try_from(host).map_err(|_| OTHER_HOST)?;
    head.headers.insert(HOST, value);
    Ok(target.clone())
}

/// A forwarded port answers under each usual name of loopback, whichever one its rule has.
fn names_the_same(named: &Target, target: &Target, arrival: Arrival) -> bool {
    let is_localhost = |host: &Host| match host {
        Host::Name(name) => name.as_str() == "localhost",
        Host::Address(address) => {
            *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST
        }
    };
    if arrival == Arrival::Forwarded && is_localhost(&named.host) && is_localhost(&target.host) {
        return named.port == target.port;
    }
    named == target
}
