//! One HTTP/1 or HTTP/2 connection to an origin.

use std::error::Error as _;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::header::{HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::http::uri::Scheme;
use hyper::rt::Executor;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, Uri, Version};
use hyper_util::rt::TokioIo;

use super::link::Link;
use super::origin_stream::OriginStream;
use super::route::Route;
use super::sizes::{
    DownloadWindow, MAX_RESPONSE_FIELDS, MAX_RESPONSE_HEAD, MAX_STREAMS, SEND_BUFFER,
};
use super::upload::Upload;
use crate::stream::{Stream, Transport};
use crate::visit::Visit;
use crate::{Fault, Parent, Refusal};

pub(super) struct OriginConnection {
    link: Link,
    transport: Transport,
    /// Set if the connection ends at a parent proxy.
    parent: Option<Arc<Parent>>,
    sender: RequestSender,
}

enum RequestSender {
    Http1(http1::SendRequest<Upload>),
    Http2(http2::SendRequest<Upload>, DownloadWindow),
}

pub(super) struct SendFailure {
    pub(super) refusal: Refusal,
    pub(super) fate: Fate,
}

/// What became of a request that got no response.
pub(super) enum Fate {
    /// An HTTP/1 connection closed before any of it was sent.
    Unsent(Box<Request<Upload>>),
    /// An HTTP/2 origin says that it did not act on this stream.
    StreamRefused,
    /// An HTTP/2 connection was ending, and the origin did not act on the request.
    TooLate,
    /// An HTTP/2 connection ended while the request waited for a stream, which it may just have got.
    /// None of its body was sent.
    Interrupted,
    /// The origin may have acted on it.
    Unknown,
    /// Another try would fail in the same way, or is not allowed.
    Final,
}

impl OriginConnection {
    /// Starts HTTP on a stream that already has any TLS that the route needs. Only HTTP/2 has a `window`.
    pub(super) async fn handshake(
        stream: Stream,
        parent: Option<Arc<Parent>>,
        link: Link,
        route: &Route<'_>,
        window: DownloadWindow,
    ) -> Result<Box<Self>, Refusal> {
        let sender = if stream.is_h2() {
            start_http2(stream, &link, window).await
        } else {
            start_http1(stream, &link, route).await
        };
        Ok(Box::new(Self {
            sender: sender.map_err(|error| link.explain(&error))?,
            link,
            transport: route.transport,
            parent,
        }))
    }

    pub(super) async fn send(
        &mut self,
        route: &Route<'_>,
        mut request: Request<Upload>,
        visit: &mut Visit,
    ) -> Result<Response<Incoming>, SendFailure> {
        visit.set_address(self.link.lease().address());
        if let Err(error) = self.adapt(&mut request, route) {
            return Err(SendFailure {
                refusal: Fault::BadRequest.because(error),
                fate: Fate::Final,
            });
        }
        let outcome = match &mut self.sender {
            RequestSender::Http1(sender) => sender.try_send_request(request).await,
            // The box keeps this future out of every HTTP/1 request's.
            RequestSender::Http2(sender, _) => Box::pin(sender.try_send_request(request)).await,
        };
        outcome.map_err(|error| self.failure(error))
    }

    fn failure(&self, mut error: TrySendError<Request<Upload>>) -> SendFailure {
        let unsent = error.take_message();
        let error = error.into_error();
        let fate = match unsent {
            _ if self.link.is_revoked() => Fate::Final,
            Some(_) if self.is_http2() => Fate::TooLate,
            Some(request) => Fate::Unsent(Box::new(request)),
            None if self.is_http2() && error.is_canceled() => Fate::Interrupted,
            None => fate_after(&error),
        };
        SendFailure {
            refusal: self.link.explain(&error),
            fate,
        }
    }

    /// Gives the request the version, the URL and the fields that this connection needs.
    fn adapt(&self, request: &mut Request<Upload>, route: &Route<'_>) -> hyper::http::Result<()> {
        *request.uri_mut() = if self.is_http2() || self.ends_at_parent() {
            absolute_url(route, request)?
        } else {
            Uri::from(route.path.clone())
        };
        if let Some(parent) = &self.parent {
            parent.add_fields(request.headers_mut(), route.wishes.hops);
        }
        if self.is_http2() {
            *request.version_mut() = Version::HTTP_2;
            request.headers_mut().remove(HOST);
            request.headers_mut().remove(TRANSFER_ENCODING);
        } else {
            *request.version_mut() = Version::HTTP_11;
        }
        Ok(())
    }

    /// Whether a request on `route` may reuse this connection.
    pub(super) fn can_carry(&self, route: &Route<'_>) -> bool {
        // A wide window would let a burst hold too much, and a narrow one would slow a lone download.
        if let RequestSender::Http2(_, window) = self.sender
            && window != route.widest_window()
        {
            return false;
        }
        self.transport == route.transport && self.link.lease().target() == route.target()
    }

    /// Fails if the connection closes first.
    pub(super) async fn wait_until_free(&mut self) -> hyper::Result<()> {
        match &mut self.sender {
            RequestSender::Http1(sender) => sender.ready().await,
            RequestSender::Http2(..) => Ok(()),
        }
    }

    /// Another handle to the same connection, if it can carry several requests at once.
    pub(super) fn share(&self) -> Option<Box<Self>> {
        let RequestSender::Http2(sender, window) = &self.sender else {
            return None;
        };
        Some(Box::new(Self {
            link: self.link.clone(),
            transport: self.transport,
            parent: self.parent.clone(),
            sender: RequestSender::Http2(sender.clone(), *window),
        }))
    }

    pub(super) fn is_closed(&self) -> bool {
        match &self.sender {
            RequestSender::Http1(sender) => sender.is_closed(),
            RequestSender::Http2(sender, _) => sender.is_closed(),
        }
    }

    pub(super) fn is_http2(&self) -> bool {
        matches!(self.sender, RequestSender::Http2(..))
    }

    pub(super) fn ends_at_parent(&self) -> bool {
        self.parent.is_some()
    }

    pub(super) fn link(&self) -> &Link {
        &self.link
    }
}

/// Takes the origin's stream back from hyper, once the connection has switched protocols.
pub(super) async fn upgraded_stream(upgrade: OnUpgrade) -> Option<Stream> {
    let upgraded = upgrade.await.ok()?;
    let parts = upgraded.downcast::<TokioIo<OriginStream>>().ok()?;
    let OriginStream(mut stream) = parts.io.into_inner();
    stream.put_back(&parts.read_buf);
    Some(stream)
}

async fn start_http1(
    stream: Stream,
    link: &Link,
    route: &Route<'_>,
) -> hyper::Result<RequestSender> {
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true);
    // HTTP/2 sends field names in lower case, which some HTTP/1 servers do not expect.
    builder.title_case_headers(route.is_from_http2());
    builder.max_buf_size(MAX_RESPONSE_HEAD);
    builder.max_headers(MAX_RESPONSE_FIELDS);
    // Browsers and curl accept these faults. The client gets a head that is written afresh, and a
    // body that is framed afresh, so it cannot read the response differently from the proxy.
    builder.allow_spaces_after_header_name_in_responses(true);
    builder.allow_obsolete_multiline_headers_in_responses(true);
    builder.ignore_invalid_headers_in_responses(true);
    let io = TokioIo::new(OriginStream(stream));
    let (sender, connection) = builder.handshake(io).await?;
    link.execute(connection.with_upgrades());
    Ok(RequestSender::Http1(sender))
}

async fn start_http2(
    stream: Stream,
    link: &Link,
    window: DownloadWindow,
) -> hyper::Result<RequestSender> {
    // hyper itself spawns the task that owns the socket, so the link must run its tasks too.
    let mut builder = http2::Builder::new(link.clone());
    builder.initial_stream_window_size(window.bytes());
    builder.initial_connection_window_size(window.bytes() * MAX_STREAMS);
    builder.max_send_buf_size(SEND_BUFFER);
    builder.max_header_list_size(MAX_RESPONSE_HEAD as u32);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    link.execute(connection);
    Ok(RequestSender::Http2(sender, window))
}

/// HTTP/2 has two ways for an origin to promise that it did nothing (RFC 9113, section 8.7).
fn fate_after(error: &hyper::Error) -> Fate {
    let Some(cause) = error.source() else {
        return Fate::Unknown;
    };
    match cause.downcast_ref::<h2::Error>() {
        // h2 reports a GOAWAY only to the streams after the last one that the origin took.
        Some(cause) if cause.is_remote() && cause.is_go_away() => Fate::TooLate,
        Some(cause) if cause.is_remote() && cause.reason() == Some(h2::Reason::REFUSED_STREAM) => {
            Fate::StreamRefused
        }
        _ => Fate::Unknown,
    }
}

fn absolute_url(route: &Route<'_>, request: &Request<Upload>) -> hyper::http::Result<Uri> {
    let scheme = match route.transport {
        Transport::Cleartext => Scheme::HTTP,
        Transport::Tls => Scheme::HTTPS,
    };
    let host = request.headers().get(HOST).map(HeaderValue::as_bytes);
    Uri::builder()
        .scheme(scheme)
        .authority(host.unwrap_or_default())
        .path_and_query(route.path.clone())
        .build()
}
