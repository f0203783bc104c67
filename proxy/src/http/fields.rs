//! The header fields that belong to one hop, and must not travel further.

use hyper::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, HOST, HeaderName, HeaderValue, TE, TRANSFER_ENCODING,
    UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Version};

use crate::{Fault, Refusal, parent};

/// Frameworks that honour these would act on a method or path that was never judged.
const OVERRIDES: &[&str] = &[
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// What a request's own hop said.
pub(super) struct Hop {
    pub(super) upgrade: bool,
    pub(super) overridden: bool,
    pub(super) hops: u8,
}

/// `unsized_body` says that a body follows whose length is not known.
pub(super) fn strip_request(head: &mut Parts, unsized_body: bool) -> Result<Hop, Refusal> {
    let headers = &mut head.headers;
    let is_override = |name: &HeaderName| {
        let name = name.as_str();
        // CGI reads an underscore as a hyphen.
        name.starts_with('x') && OVERRIDES.contains(&name.replace('_', "-").as_str())
    };
    let overridden = headers.keys().any(is_override);
    let hops = headers
        .get(parent::HOPS)
        .map_or(0, |value| parent::parse_hops(value.as_bytes()));
    if tokens(headers, TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case("chunked")) {
        return Err(Fault::BadRequest.because("the only transfer coding supported is chunked"));
    }
    // After a switch to HTTP/2 or TLS, further requests would pass unjudged. The offer is optional,
    // so it is dropped.
    let hides_requests = |offer: &str| {
        ["h2", "tls", "http"]
            .iter()
            .any(|it| offer.to_ascii_lowercase().starts_with(it))
    };
    let upgrade = head.version == Version::HTTP_11
        && tokens(headers, CONNECTION).any(|token| token.eq_ignore_ascii_case("upgrade"))
        && tokens(headers, UPGRADE).next().is_some()
        && !tokens(headers, UPGRADE).any(hides_requests);
    let trailers = tokens(headers, TE).any(|coding| coding.eq_ignore_ascii_case("trailers"));
    strip(headers, upgrade, true);
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if unsized_body {
        headers.remove(CONTENT_LENGTH);
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if head.version == Version::HTTP_2 {
        join_cookies(headers);
    }
    Ok(Hop {
        upgrade,
        overridden,
        hops,
    })
}

pub(super) fn strip_response(headers: &mut HeaderMap, upgrade: bool) {
    strip(headers, upgrade, false);
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
}

fn strip(headers: &mut HeaderMap, upgrade: bool, request: bool) {
    let is_hop = |name: &HeaderName| match name.as_str() {
        "upgrade" => !upgrade,
        "connection" | "keep-alive" | "te" | parent::HOPS => true,
        "transfer-encoding" => request,
        text if text.starts_with("proxy-") => true,
        // The framing and the host are not the client's to drop.
        _ if name == HOST || name == CONTENT_LENGTH => false,
        text => tokens(headers, CONNECTION).any(|token| token.eq_ignore_ascii_case(text)),
    };
    let hop_fields: Vec<_> = headers
        .keys()
        .filter(|name| is_hop(name))
        .cloned()
        .collect();
    for name in hop_fields {
        headers.remove(name);
    }
    if upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers
        .get_all(name)
        .into_iter()
        .map(|value| value.to_str().unwrap_or("?"));
    values
        .flat_map(|value| value.split(','))
        .map(str::trim)
        .filter(|token| !token.is_empty())
}

/// HTTP/2 may split the field, and HTTP/1.1 may not (RFC 9113, section 8.2.3).
fn join_cookies(headers: &mut HeaderMap) {
    let crumbs: Vec<_> = headers
        .get_all(COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if let (2.., Ok(joined)) = (
        crumbs.len(),
        HeaderValue::from_bytes(&crumbs.join(&b"; "[..])),
    ) {
        headers.insert(COOKIE, joined);
    }
}
