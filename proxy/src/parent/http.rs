//! What the proxy says to an HTTP parent, and what it makes of the answer.

use hyper::HeaderMap;
use hyper::header::{CONNECTION, HeaderValue, PROXY_AUTHORIZATION};
use outgate_matcher::Target;

use super::hops::Hops;
use super::url::Parent;
use super::wire::{failed, read_more, send};
use crate::limits::{MAX_FIELDS, MAX_HEAD};
use crate::stream::Stream;
use crate::{Fault, Refusal};

/// The fields in which a proxy says why it refused: the standard one, Squid's, and outgate's.
const CAUSE_FIELDS: [&str; 3] = ["proxy-status", "x-squid-error", "x-proxy-error"];
/// The most characters of a parent's own words that are repeated.
const MAX_CAUSE: usize = 120;

/// What follows the head of the parent's answer is the origin's, and stays in the stream.
pub(super) async fn open_tunnel(
    parent: &Parent,
    stream: &mut Stream,
    target: &Target,
    hops: Hops,
) -> Result<(), Refusal> {
    send(stream, parent.connect_head(target, hops).as_bytes()).await?;
    while stream.unread.len() <= MAX_HEAD {
        read_more(stream).await?;
        if let Some(length) = read_answer(&stream.unread)? {
            stream.consume(length);
            return Ok(());
        }
    }
    Err(failed("the head of its answer is too large"))
}

impl Parent {
    /// Adds the fields that a plain HTTP request to the parent needs.
    pub(crate) fn add_fields(&self, headers: &mut HeaderMap, hops: Hops) {
        if let Some(authorization) = self.authorization() {
            headers.insert(PROXY_AUTHORIZATION, authorization);
        }
        headers.insert(Hops::FIELD, hops.onward().into());
        // Listing the field here makes the parent remove it, so the origin never sees it.
        headers.append(CONNECTION, HeaderValue::from_static(Hops::FIELD));
    }

    fn connect_head(&self, target: &Target, hops: Hops) -> String {
        let mut head = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        head.push_str(&format!("{}: {}\r\n", Hops::FIELD, hops.onward()));
        if let Some(authorization) = self.authorization()
            && let Ok(authorization) = authorization.to_str()
        {
            head.push_str(&format!("Proxy-Authorization: {authorization}\r\n"));
        }
        head.push_str("\r\n");
        head
    }
}

/// A parent's refusal reaches the client as a fault. It is not this policy's decision, and the
/// client has no password that it could offer the parent.
pub(crate) fn refusal_for(status: u16) -> Refusal {
    match status {
        407 => failed("it wants other credentials (407)"),
        508 => Fault::Loop.into(),
        _ => failed(format_args!("it answered {status}")),
    }
}

/// Returns the length of a head that grants the tunnel, or `None` while the head is incomplete.
fn read_answer(bytes: &[u8]) -> Result<Option<usize>, Refusal> {
    let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
    let mut head = httparse::Response::new(&mut fields);
    let length = match head.parse(bytes) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return Ok(None),
        Err(error) => return Err(failed(format_args!("its answer is not HTTP: {error}"))),
    };
    match head.code.unwrap_or_default() {
        200..300 => Ok(Some(length)),
        status @ (407 | 508) => Err(refusal_for(status)),
        status => {
            let answer = format!("it answered {status} {}", cause_in(&head));
            Err(failed(answer.trim_end()))
        }
    }
}

/// The parent's own words. They go into logs and replies, so only printable ASCII is kept.
fn cause_in(head: &httparse::Response<'_, '_>) -> String {
    let mut cause = head.reason.unwrap_or_default().to_owned();
    for field in head.headers.iter() {
        if CAUSE_FIELDS
            .iter()
            .any(|name| name.eq_ignore_ascii_case(field.name))
        {
            cause.push_str(&format!(" ({})", String::from_utf8_lossy(field.value)));
        }
    }
    cause
        .chars()
        .filter(|character| matches!(character, ' '..='~'))
        .take(MAX_CAUSE)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(head: &str) -> String {
        read_answer(head.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn a_refusal_keeps_its_cause() {
        let head = "HTTP/1.1 503 Unavailable\r\nX-Squid-Error: ERR_DNS_FAIL 0\r\n\r\n";
        let expected = "the parent proxy failed: it answered 503 Unavailable (ERR_DNS_FAIL 0)";
        assert_eq!(refusal(head), expected);
    }

    #[test]
    fn a_cause_is_short_and_printable() {
        let long = "x".repeat(1000);
        let head = format!("HTTP/1.1 403 No\r\nProxy-Status: \u{9b}\t{long}\r\n\r\n");
        let kept = "x".repeat(MAX_CAUSE - "No (".len());
        assert!(refusal(&head).ends_with(&format!("403 No ({kept}")));
    }
}
