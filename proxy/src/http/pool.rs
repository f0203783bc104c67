//! The origin connections that one client connection keeps between requests.
//!
//! They are never shared between clients, so one client cannot poison another's responses.

use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode, Version};
use parking_lot::Mutex;

use super::body::Upload;
use super::origin::OriginConnection;
use super::route::Route;
use crate::gate::{Traffic, Upstream};
use crate::lease::{Lease, Visibility};
use crate::parent::{self, Payload};
use crate::stream::Transport;
use crate::visit::Visit;
use crate::{Fault, Refusal};

/// Past this many kept connections, the oldest is closed.
const MAX_KEPT: usize = 16;

pub(super) struct OriginPool {
    #[expect(
        clippy::vec_box,
        reason = "a connection moves in and out for every request"
    )]
    kept: Mutex<Vec<Box<OriginConnection>>>,
    /// The connection that was dialled for an inspected tunnel, until its first request.
    dialled: Mutex<Option<Upstream>>,
}

pub(super) struct OriginResponse {
    pub(super) response: Response<Incoming>,
    /// The connection's new lease, if the response switches it to another protocol.
    pub(super) upgraded: Option<Lease>,
}

impl OriginPool {
    pub(super) fn new(dialled: Option<Upstream>) -> Self {
        Self {
            kept: Mutex::default(),
            dialled: Mutex::new(dialled),
        }
    }

    /// Sends the request on a kept connection if one fits, and otherwise on a new one.
    pub(super) async fn send(
        &self,
        route: &Route<'_>,
        mut request: Request<Upload>,
        visit: &mut Visit,
    ) -> Result<OriginResponse, Refusal> {
        if let Some(mut connection) = self.take(route, request.version()).await {
            // An origin may close a kept connection just as it is used again. The request then
            // gets a second try, if none of it was sent or if it is safe to repeat.
            let spare = copy_if_repeatable(&request);
            request = match connection.send(route, request, visit).await {
                Ok(response) => return self.finish(route, connection, response),
                Err(failure) => failure.unsent.or(spare).ok_or(failure.refusal)?,
            };
        }
        // The box keeps this large future out of the requests that reuse a connection.
        let mut connection = Box::pin(self.open(route, request.version(), visit)).await?;
        match connection.send(route, request, visit).await {
            Ok(response) => self.finish(route, connection, response),
            Err(failure) => Err(failure.refusal),
        }
    }

    async fn take(&self, route: &Route<'_>, client: Version) -> Option<Box<OriginConnection>> {
        let mut connection = self.find_kept(route, client)?;
        connection.wait_until_free().await.ok()?;
        Some(connection)
    }

    /// An HTTP/1 connection leaves the pool while it is in use. An HTTP/2 connection stays.
    fn find_kept(&self, route: &Route<'_>, client: Version) -> Option<Box<OriginConnection>> {
        let mut kept = self.kept.lock();
        // A connection from before a reload had its address screened by the old policy.
        let generation = route.clearance.generation;
        kept.retain(|kept| kept.lease().generation() == generation && !kept.is_closed());
        let index = kept.iter().position(|kept| kept.can_carry(route, client))?;
        match kept[index].share() {
            Some(handle) => Some(handle),
            None => Some(kept.remove(index)),
        }
    }

    async fn open(
        &self,
        route: &Route<'_>,
        client: Version,
        visit: &mut Visit,
    ) -> Result<Box<OriginConnection>, Refusal> {
        let upstream = match self.take_dialled(route) {
            Some(upstream) => upstream,
            None => {
                let traffic = traffic_of(route);
                route.gate.connect(&route.clearance, traffic, visit).await?
            }
        };
        let connection = OriginConnection::handshake(upstream, route, client).await?;
        if let Some(handle) = connection.share() {
            self.keep(handle);
        }
        Ok(connection)
    }

    /// A dialled connection that does not fit the first request is closed.
    fn take_dialled(&self, route: &Route<'_>) -> Option<Upstream> {
        let dialled = self.dialled.lock().take()?;
        if dialled.lease.generation() != route.clearance.generation {
            return None;
        }
        // A stream that ends at a parent proxy cannot carry TLS to the origin.
        if route.transport == Transport::Tls && dialled.parent.is_some() {
            return None;
        }
        Some(dialled)
    }

    /// Decides what becomes of a connection once the head of its response has arrived.
    fn finish(
        &self,
        route: &Route<'_>,
        connection: Box<OriginConnection>,
        response: Response<Incoming>,
    ) -> Result<OriginResponse, Refusal> {
        let status = response.status();
        if status == StatusCode::SWITCHING_PROTOCOLS {
            if !route.upgrades() {
                return Err(Fault::Origin.because("it switched protocols unasked"));
            }
            let lease = connection.into_lease();
            let lease = lease.after_upgrade(&route.clearance.permit, &route.gate.tenant);
            return Ok(OriginResponse {
                response,
                upgraded: Some(lease),
            });
        }
        if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED && connection.ends_at_parent() {
            return Err(parent::refusal_for(status.as_u16()));
        }
        if !connection.is_http2() {
            self.keep(connection);
        }
        Ok(OriginResponse {
            response,
            upgraded: None,
        })
    }

    fn keep(&self, connection: Box<OriginConnection>) {
        let mut kept = self.kept.lock();
        if kept.len() == MAX_KEPT {
            kept.remove(0);
        }
        kept.push(connection);
    }
}

fn traffic_of(route: &Route<'_>) -> Traffic {
    let payload = match route.transport {
        Transport::Cleartext => Payload::PlainHttp,
        Transport::Tls => Payload::Tunnel,
    };
    Traffic {
        payload,
        visibility: Visibility::Inspected,
        hops: route.wishes.hops,
    }
}

/// The copy has no URL, because sending a request sets that from its route.
fn copy_if_repeatable(request: &Request<Upload>) -> Option<Request<Upload>> {
    let is_repeatable = request.method().is_idempotent() && matches!(request.body(), Upload::Empty);
    if !is_repeatable {
        return None;
    }
    let mut copy = Request::new(Upload::Empty);
    *copy.method_mut() = request.method().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    Some(copy)
}
