//! Removes the header fields that are meant for the proxy alone, and must not travel further.

use hyper::body::Body;
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, HeaderName, HeaderValue, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Response, StatusCode, Version};

use super::client_body::ClientBody;
use crate::parent::Hops;
use crate::{Fault, Refusal};

/// Frameworks that honour these fields would act on a method or path that was never judged.
const OVERRIDES: &[&str] = &[
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// After a switch to a protocol whose name starts like this, further requests would pass unjudged.
const REQUEST_CARRIERS: [&str; 3] = ["h2", "tls", "http"];

/// What a request's fields asked for, noted before they were removed.
pub(super) struct Wishes {
    pub(super) upgrade: Upgrade,
    /// Whether a field asks the origin to use another method or path.
    pub(super) overrides_request: bool,
    pub(super) hops: Hops,
}

/// What becomes of a message's `Upgrade` field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Upgrade {
    Passed,
    /// The field is removed, or there is none.
    Dropped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MessageKind {
    Request,
    Response,
}

pub(super) fn strip_request(head: &mut Parts, body: &ClientBody) -> Result<Wishes, Refusal> {
    let wishes = Wishes {
        upgrade: requested_upgrade(head),
        overrides_request: head.headers.keys().any(is_override),
        hops: Hops::from_headers(&head.headers),
    };
    let headers = &mut head.headers;
    if !tokens(headers, TRANSFER_ENCODING).all(|coding| coding.eq_ignore_ascii_case("chunked")) {
        return Err(Fault::BadRequest.because("the only transfer coding supported is chunked"));
    }
    let accepts_trailers = has_token(headers, TE, "trailers");

    strip(headers, MessageKind::Request, wishes.upgrade);

    if accepts_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    let has_unknown_length = body.size_hint().exact().is_none() && !body.is_end_stream();
    if has_unknown_length {
        headers.remove(CONTENT_LENGTH);
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if head.version == Version::HTTP_2 {
        join_cookies(headers);
    }
    Ok(wishes)
}

pub(super) fn strip_response(headers: &mut HeaderMap, upgrade: Upgrade) {
    strip(headers, MessageKind::Response, upgrade);
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
}

/// Removes a `Content-Length` that hyper accepts from an origin, but that strict clients refuse.
/// hyper then states the length of the body itself.
pub(super) fn remove_sloppy_length<B>(response: &mut Response<B>) {
    let mut lengths = response.headers().get_all(CONTENT_LENGTH).iter();
    let Some(first) = lengths.next() else {
        return;
    };
    let is_repeated = lengths.next().is_some() || first.as_bytes().contains(&b',');
    if is_repeated || (response.status() == StatusCode::NO_CONTENT && first != "0") {
        response.headers_mut().remove(CONTENT_LENGTH);
    }
}

/// Whether the client may wait for `100 Continue` before it sends the body.
pub(super) fn expects_continue(headers: &HeaderMap) -> bool {
    has_token(headers, EXPECT, "100-continue")
}

/// A server is free to ignore an offer to upgrade, so one that would hide requests is dropped and
/// the request goes on without it.
fn requested_upgrade(head: &Parts) -> Upgrade {
    let headers = &head.headers;
    let is_offered = head.version == Version::HTTP_11
        && tokens(headers, UPGRADE).next().is_some()
        && has_token(headers, CONNECTION, "upgrade");
    if is_offered && !tokens(headers, UPGRADE).any(carries_requests) {
        Upgrade::Passed
    } else {
        Upgrade::Dropped
    }
}

fn carries_requests(protocol: &str) -> bool {
    let protocol = protocol.to_ascii_lowercase();
    REQUEST_CARRIERS
        .iter()
        .any(|start| protocol.starts_with(start))
}

fn is_override(name: &HeaderName) -> bool {
    let name = name.as_str();
    // CGI reads an underscore as a hyphen. The first test spares most names the allocation.
    name.starts_with('x') && OVERRIDES.contains(&name.replace('_', "-").as_str())
}

fn strip(headers: &mut HeaderMap, kind: MessageKind, upgrade: Upgrade) {
    // `keep-alive` goes anyway. Without it, this list is nearly always empty.
    let listed: Vec<_> = tokens(headers, CONNECTION)
        .filter(|token| !token.eq_ignore_ascii_case("keep-alive"))
        .collect();
    let must_go = |name: &HeaderName| match name.as_str() {
        "upgrade" => upgrade == Upgrade::Dropped,
        "connection" | "keep-alive" | "te" | Hops::FIELD => true,
        "transfer-encoding" => kind == MessageKind::Request,
        text if text.starts_with("proxy-") => true,
        // `Connection` lists more fields to remove, but it must not change the host or the framing.
        _ if name == HOST || name == CONTENT_LENGTH => false,
        text => listed.iter().any(|token| token.eq_ignore_ascii_case(text)),
    };
    let names: Vec<_> = headers
        .keys()
        .filter(|name| must_go(name))
        .cloned()
        .collect();
    for name in names {
        headers.remove(name);
    }
    if upgrade == Upgrade::Passed {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

fn has_token(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    tokens(headers, name).any(|token| token.eq_ignore_ascii_case(wanted))
}

/// The items of a comma-separated field. A value that is not text counts as one unknown item.
fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers
        .get_all(name)
        .into_iter()
        .map(|value| value.to_str().unwrap_or("?"))
        // For text this short, a set of one character is found sooner than the character itself.
        .flat_map(|value| value.split([',']))
        .map(str::trim_ascii)
        .filter(|token| !token.is_empty())
}

/// HTTP/2 may split the field, and HTTP/1.1 may not (RFC 9113, section 8.2.3).
fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers
        .get_all(COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if cookies.len() < 2 {
        return;
    }
    let joined = cookies.join(b"; ".as_slice());
    if let Ok(value) = HeaderValue::from_bytes(&joined) {
        headers.insert(COOKIE, value);
    }
}
