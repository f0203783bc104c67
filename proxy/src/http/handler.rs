//! Answers the requests of one client connection: judges each, passes it on, and passes the
//! response back.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, Version};
use outgate_matcher::Target;
use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::body::{Download, Upload};
use super::client_body::ClientBody;
use super::fields::{self, Upgrade};
use super::pool::{OriginPool, OriginResponse};
use super::route::Route;
use super::{judge, target};
use crate::gate::{Gate, Upstream};
use crate::lease::Lease;
use crate::parent::Hops;
use crate::secrets::Secrets;
use crate::stream::Transport;
use crate::tenant::Arrival;
use crate::tunnel::Tunnel;
use crate::visit::Visit;
use crate::{Client, Fault, Protocol, Refusal, reply};

/// What the requests of one client connection share.
pub(super) struct Handler {
    gate: Arc<Gate>,
    client: Client,
    /// How the client sends its requests.
    transport: Transport,
    arrival: Arrival,
    /// Inside an inspected tunnel, every request goes to this target.
    tunnel_target: Option<Target>,
    pool: OriginPool,
    next_protocol: Mutex<Option<NextProtocol>>,
}

/// What the connection turns into once the current response has been sent.
pub(super) enum NextProtocol {
    Connect(Tunnel),
    Upgrade {
        origin: OnUpgrade,
        lease: Lease,
        visit: Visit,
    },
}

impl Handler {
    pub(super) fn new(
        gate: Arc<Gate>,
        client: Client,
        transport: Transport,
        inspected: Option<Upstream>,
    ) -> Self {
        let lease = inspected.as_ref().map(|upstream| &upstream.lease);
        Self {
            gate,
            client,
            transport,
            arrival: lease.map_or(Arrival::Requested, Lease::arrival),
            tunnel_target: lease.map(|lease| lease.target().clone()),
            pool: OriginPool::new(inspected),
            next_protocol: Mutex::new(None),
        }
    }

    /// `in_flight` is held until the origin's response has been passed on.
    pub(super) async fn respond(
        &self,
        request: Request<Incoming>,
        in_flight: Option<TaskTrackerToken>,
    ) -> Response<Download> {
        if request.method() == Method::CONNECT && !self.is_inside_tunnel() {
            // This is rare, and the box keeps its future out of every other request's.
            return Box::pin(self.connect(request)).await;
        }
        let request = request.map(ClientBody::new);
        let may_withhold_body =
            request.body().has_content() && fields::expects_continue(request.headers());
        let mut visit = self.visit();
        match self.pass_on(request, &mut visit).await {
            Ok((response, secrets)) => self.pass_back(response, secrets, visit, in_flight),
            Err(refusal) => {
                let mut response = refuse(visit, refusal);
                if may_withhold_body {
                    // Otherwise the client's next request could be taken for the missing body.
                    let close = HeaderValue::from_static("close");
                    response.headers_mut().insert(CONNECTION, close);
                }
                response
            }
        }
    }

    /// Returns the origin's response, and the secrets that must be kept out of it.
    async fn pass_on(
        &self,
        request: Request<ClientBody>,
        visit: &mut Visit,
    ) -> Result<(OriginResponse, Option<Secrets>), Refusal> {
        let (mut head, body) = request.into_parts();
        let path = match head.uri.path_and_query() {
            Some(path) => path.clone(),
            None => PathAndQuery::from_static("/"),
        };
        let transport = self.origin_transport(&head);
        visit.set_request(protocol_of(transport), head.method.clone(), path.clone());
        let target = match &self.tunnel_target {
            Some(tunnel_target) => target::inside_tunnel(&mut head, tunnel_target)?,
            None => target::from_url(&mut head)?,
        };
        visit.aim_at(&target);
        let wishes = fields::strip_request(&mut head, &body)?;

        let tenant = &self.gate.tenant;
        let version = tenant.current_policy();
        let clearance = tenant.judge(&version, &target, self.arrival, visit).await?;
        let route = Route {
            gate: &self.gate,
            clearance,
            transport,
            path,
            wishes,
            has_body: body.has_content(),
        };
        let secrets = judge::admit_request(&route, &mut head)?;

        let body = if route.has_body {
            Upload::counted(body, visit)
        } else {
            Upload::Empty
        };
        let request = Request::from_parts(head, body);
        let response = self.pool.send(&route, request, visit).await?;
        Ok((response, secrets))
    }

    fn pass_back(
        &self,
        from_origin: OriginResponse,
        secrets: Option<Secrets>,
        visit: Visit,
        in_flight: Option<TaskTrackerToken>,
    ) -> Response<Download> {
        let mut response = from_origin.response;
        *response.version_mut() = Version::HTTP_11;
        if let Some(secrets) = &secrets {
            secrets.scrub(response.headers_mut());
            // The origin could repeat a secret in the status line too.
            response.extensions_mut().remove::<ReasonPhrase>();
        }
        if let Some(lease) = from_origin.upgraded {
            fields::strip_response(response.headers_mut(), Upgrade::Passed);
            let origin = hyper::upgrade::on(&mut response);
            *self.next_protocol.lock() = Some(NextProtocol::Upgrade {
                origin,
                lease,
                visit,
            });
            return response.map(|_| Download::empty());
        }
        fields::strip_response(response.headers_mut(), Upgrade::Dropped);
        if self.gate.shared.capacity.is_draining() {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }
        response.map(|body| Download::FromOrigin {
            body,
            visit,
            secrets,
            _in_flight: in_flight,
        })
    }

    /// Answers a CONNECT that follows other requests on the same connection.
    async fn connect(&self, request: Request<Incoming>) -> Response<Download> {
        let mut visit = self.gate.visit(self.client, Protocol::Connect);
        let hops = Hops::from_headers(request.headers());
        let target = match request.uri().to_string().parse() {
            Ok(target) => target,
            Err(error) => return refuse(visit, Fault::BadRequest.because(error)),
        };
        let opening = self
            .gate
            .open(&target, Arrival::Requested, hops, &mut visit);
        let tunnel = match opening.await {
            Ok(upstream) => Tunnel::new(upstream, visit),
            Err(refusal) => return refuse(visit, refusal),
        };
        *self.next_protocol.lock() = Some(NextProtocol::Connect(tunnel));
        Response::new(Download::empty())
    }

    /// Inside a tunnel, the origin is reached as the client meant to reach it. Otherwise the
    /// request's URL decides.
    fn origin_transport(&self, head: &Parts) -> Transport {
        if self.is_inside_tunnel() {
            self.transport
        } else if head.uri.scheme() == Some(&Scheme::HTTPS) {
            Transport::Tls
        } else {
            Transport::Cleartext
        }
    }

    /// Starts the record of one request.
    pub(super) fn visit(&self) -> Visit {
        let mut visit = self.gate.visit(self.client, protocol_of(self.transport));
        if let Some(target) = &self.tunnel_target {
            visit.aim_at(target);
        }
        visit
    }

    pub(super) fn is_inside_tunnel(&self) -> bool {
        self.tunnel_target.is_some()
    }

    pub(super) fn take_next_protocol(&self) -> Option<NextProtocol> {
        self.next_protocol.lock().take()
    }
}

fn refuse(visit: Visit, refusal: Refusal) -> Response<Download> {
    let response = reply::refuse(visit, refusal).into_response();
    response.map(|text| Download::Text(text.into()))
}

fn protocol_of(transport: Transport) -> Protocol {
    match transport {
        Transport::Cleartext => Protocol::Http,
        Transport::Tls => Protocol::Https,
    }
}
