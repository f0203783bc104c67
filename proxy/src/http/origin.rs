//! One HTTP/1 or HTTP/2 connection to an origin.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::http::uri::Scheme;
use hyper::rt::Executor;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, Uri, Version};
use hyper_util::rt::TokioIo;

use super::body::Upload;
use super::route::Route;
use crate::gate::{Gate, Upstream};
use crate::lease::Lease;
use crate::stream::{Stream, Transport};
use crate::tls::Offer;
use crate::visit::Visit;
use crate::{Fault, Parent, Refusal};

/// How much of one response an HTTP/2 origin may send ahead of a slow client.
const STREAM_WINDOW: u32 = 4 << 20;
/// The same for all the responses on a connection together.
const CONNECTION_WINDOW: u32 = 16 << 20;

pub(super) struct OriginConnection {
    lease: Lease,
    transport: Transport,
    /// Set if the connection ends at a parent proxy.
    parent: Option<Arc<Parent>>,
    sender: RequestSender,
}

enum RequestSender {
    Http1(http1::SendRequest<Upload>),
    Http2(http2::SendRequest<Upload>),
}

pub(super) struct SendFailure {
    pub(super) refusal: Refusal,
    /// The request, if none of it was sent.
    pub(super) unsent: Option<Request<Upload>>,
}

/// Runs a connection's tasks until they end, or until a new policy refuses the connection.
#[derive(Clone)]
struct LeasedExecutor {
    gate: Arc<Gate>,
    lease: Arc<Lease>,
}

impl OriginConnection {
    /// Starts TLS if the route needs it, and then HTTP. `client` is the client's HTTP version.
    pub(super) async fn handshake(
        upstream: Upstream,
        route: &Route<'_>,
        client: Version,
    ) -> Result<Box<Self>, Refusal> {
        let mut stream = upstream.stream;
        if route.transport == Transport::Tls {
            // Only HTTP/1 can switch protocols.
            let offer = if client == Version::HTTP_2 && !route.upgrades() {
                Offer::Both
            } else {
                Offer::Http1
            };
            let tls = &route.gate.shared.outbound.tls;
            stream = tls.secure(stream, &route.target().host, offer).await?;
        }
        let executor = LeasedExecutor {
            gate: route.gate.clone(),
            lease: Arc::new(upstream.lease.clone()),
        };
        let sender = if stream.is_h2() {
            start_http2(stream, executor).await
        } else {
            start_http1(stream, executor, client).await
        };
        Ok(Box::new(Self {
            lease: upstream.lease,
            transport: route.transport,
            parent: upstream.parent,
            sender: sender.map_err(|error| Fault::Origin.because(error))?,
        }))
    }

    pub(super) async fn send(
        &mut self,
        route: &Route<'_>,
        mut request: Request<Upload>,
        visit: &mut Visit,
    ) -> Result<Response<Incoming>, SendFailure> {
        visit.set_address(self.lease.address());
        if let Err(error) = self.adapt(&mut request, route) {
            return Err(SendFailure {
                refusal: Fault::BadRequest.because(error),
                unsent: None,
            });
        }
        match &mut self.sender {
            RequestSender::Http1(sender) => {
                let outcome = sender.try_send_request(request).await;
                outcome.map_err(|mut error| SendFailure {
                    unsent: error.take_message(),
                    refusal: Fault::Origin.because(error.into_error()),
                })
            }
            RequestSender::Http2(sender) => {
                // The box keeps this future out of every HTTP/1 request's.
                let outcome = Box::pin(sender.send_request(request)).await;
                outcome.map_err(|error| SendFailure {
                    unsent: None,
                    refusal: Fault::Origin.because(error),
                })
            }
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

    /// Whether a request on `route` may reuse this connection. `client` is the client's version.
    pub(super) fn can_carry(&self, route: &Route<'_>, client: Version) -> bool {
        let is_usable = match &self.sender {
            // An HTTP/1 client has had its last response, so this connection is about to be free.
            // An HTTP/2 client may still be reading a response from it.
            RequestSender::Http1(sender) => client != Version::HTTP_2 || sender.is_ready(),
            RequestSender::Http2(_) => !route.upgrades(),
        };
        is_usable && self.transport == route.transport && self.lease.target() == route.target()
    }

    /// Fails if the connection closes first.
    pub(super) async fn wait_until_free(&mut self) -> hyper::Result<()> {
        match &mut self.sender {
            RequestSender::Http1(sender) => sender.ready().await,
            RequestSender::Http2(_) => Ok(()),
        }
    }

    /// Another handle to the same connection, if it can carry several requests at once.
    pub(super) fn share(&self) -> Option<Box<Self>> {
        let RequestSender::Http2(sender) = &self.sender else {
            return None;
        };
        Some(Box::new(Self {
            lease: self.lease.clone(),
            transport: self.transport,
            parent: self.parent.clone(),
            sender: RequestSender::Http2(sender.clone()),
        }))
    }

    pub(super) fn is_closed(&self) -> bool {
        match &self.sender {
            RequestSender::Http1(sender) => sender.is_closed(),
            RequestSender::Http2(sender) => sender.is_closed(),
        }
    }

    pub(super) fn is_http2(&self) -> bool {
        matches!(self.sender, RequestSender::Http2(_))
    }

    pub(super) fn ends_at_parent(&self) -> bool {
        self.parent.is_some()
    }

    pub(super) fn lease(&self) -> &Lease {
        &self.lease
    }

    pub(super) fn into_lease(self) -> Lease {
        self.lease
    }
}

/// Takes the origin's stream back from hyper, once the connection has switched protocols.
pub(super) async fn upgraded_stream(upgrade: OnUpgrade) -> Option<Stream> {
    let upgraded = upgrade.await.ok()?;
    let parts = upgraded.downcast::<TokioIo<Stream>>().ok()?;
    let mut stream = parts.io.into_inner();
    stream.put_back(&parts.read_buf);
    Some(stream)
}

async fn start_http1(
    stream: Stream,
    executor: LeasedExecutor,
    client: Version,
) -> hyper::Result<RequestSender> {
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true);
    // HTTP/2 sends field names in lower case, which some HTTP/1 servers do not expect.
    builder.title_case_headers(client == Version::HTTP_2);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    executor.execute(connection.with_upgrades());
    Ok(RequestSender::Http1(sender))
}

async fn start_http2(stream: Stream, executor: LeasedExecutor) -> hyper::Result<RequestSender> {
    // hyper itself spawns the task that owns the socket, so it must use this executor too.
    let mut builder = http2::Builder::new(executor.clone());
    builder.initial_stream_window_size(STREAM_WINDOW);
    builder.initial_connection_window_size(CONNECTION_WINDOW);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    executor.execute(connection);
    Ok(RequestSender::Http2(sender))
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

impl<F: Future + Send + 'static> Executor<F> for LeasedExecutor {
    fn execute(&self, task: F) {
        let Self { gate, lease } = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = task => {}
                _ = gate.revoked(&lease) => {}
            }
        });
    }
}
