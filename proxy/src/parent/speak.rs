//! What the proxy says to a parent proxy, and what it makes of the answer.

use hyper::HeaderMap;
use hyper::header::{CONNECTION, HeaderValue, PROXY_AUTHORIZATION};
use outgate_matcher::Target;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::hops::Hops;
use super::url::Parent;
use crate::limits::{DIAL_DEADLINE, MAX_FIELDS, MAX_HEAD};
use crate::stream::Stream;
use crate::{Fault, Refusal};

impl Parent {
    /// Asks the parent at the other end of `stream` for a tunnel to `target`.
    pub(crate) async fn open_tunnel(
        &self,
        stream: &mut Stream,
        target: &Target,
        hops: Hops,
    ) -> Result<(), Refusal> {
        let head = self.connect_head(target, hops);
        let exchange = async {
            stream.write_all(head.as_bytes()).await.map_err(failed)?;
            stream.flush().await.map_err(failed)?;
            read_status(stream).await
        };
        let Ok(outcome) = timeout(DIAL_DEADLINE, exchange).await else {
            return Err(Fault::DialTimeout.into());
        };
        match outcome? {
            200..300 => Ok(()),
            status => Err(refusal_for(status)),
        }
    }

    /// Adds the fields that a plain HTTP request to the parent needs.
    pub(crate) fn add_fields(&self, headers: &mut HeaderMap, hops: Hops) {
        if let Some(authorization) = self.authorization() {
            headers.insert(PROXY_AUTHORIZATION, authorization.clone());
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

/// Reads the head of the parent's answer. What follows it is the origin's, and stays in the stream.
async fn read_status(stream: &mut Stream) -> Result<u16, Refusal> {
    while stream.unread.len() <= MAX_HEAD {
        if stream.fill().await.map_err(failed)? == 0 {
            break;
        }
        if let Some(status) = take_head(stream)? {
            return Ok(status);
        }
    }
    Err(failed("it gave no answer"))
}

/// Returns the status, or `None` while the head is incomplete.
fn take_head(stream: &mut Stream) -> Result<Option<u16>, Refusal> {
    let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
    let mut head = httparse::Response::new(&mut fields);
    let httparse::Status::Complete(length) = head.parse(&stream.unread).map_err(failed)? else {
        return Ok(None);
    };
    let status = head.code;
    stream.consume(length);
    Ok(status)
}

fn failed(detail: impl std::fmt::Display) -> Refusal {
    Fault::Parent.because(detail)
}
