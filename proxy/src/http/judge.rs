//! Judges one request to an allowed target, and swaps its credential in.

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method};
use outgate_matcher::Request;

use super::route::Route;
use crate::parent::Payload;
use crate::secrets::Secrets;
use crate::stream::Transport;
use crate::Refusal;

/// The origin answers these methods with a copy of the request.
const ECHOING_METHODS: [&str; 2] = ["TRACE", "TRACK"];

/// Returns the secrets that must be kept out of the response, if the target has credentials.
pub(super) fn admit_request(
    route: &Route<'_>,
    head: &mut Parts,
) -> Result<Option<Secrets>, Refusal> {
    let content_type = sole_content_type(&head.headers);
    let mut request = Request::new(head.method.as_str(), route.path.path());
    request.query = route.path.query();
    request.content_type = content_type.as_ref().map(HeaderValue::as_bytes);
    request.has_body = route.has_body;
    request.upgrade = route.upgrades();
    request.overridden = route.wishes.overrides_request;

    let permit = &route.clearance.permit;
    permit.admit(&request)?;
    let broker = route.gate.tenant.broker();
    let headers = &mut head.headers;
    let secrets = broker.swap(permit, &request, route.transport, headers)?;
    if echoes(&head.method) && (secrets.is_some() || carries_parent_password(route)) {
        return Err(Refusal::Credential("this method would echo the credential"));
    }
    Ok(secrets)
}

/// If there are two such fields, the origin might read the one that was not judged.
fn sole_content_type(headers: &HeaderMap) -> Option<HeaderValue> {
    let mut values = headers.get_all(CONTENT_TYPE).iter();
    let first = values.next()?;
    if values.next().is_some() {
        return None;
    }
    Some(first.clone())
}

fn echoes(method: &Method) -> bool {
    ECHOING_METHODS
        .iter()
        .any(|echoing| echoing.eq_ignore_ascii_case(method.as_str()))
}

fn carries_parent_password(route: &Route<'_>) -> bool {
    // With TLS, the parent's password is on the CONNECT and not on the request.
    if route.transport == Transport::Tls {
        return false;
    }
    let parents = &route.gate.shared.outbound.parents;
    let parent = parents.route(route.target(), Payload::PlainHttp);
    parent.is_some_and(|parent| parent.has_credentials())
}
