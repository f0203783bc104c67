//! Answers the requests of one client connection: judges each, passes it on, and passes the
//! response back.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, HeaderValue, PROXY_AUTHORIZATION};
use hyper::http::request::Parts;
use hyper::http::uri::PathAndQuery;
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use outgate_matcher::Target;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::allowance::Allowance;
use super::answer::Answer;
use super::client_body::ClientBody;
use super::download::Content;
use super::hook::{self, Exchange};
use super::interim::Interim;
use super::judge::Judge;
use super::pool::OriginPool;
use super::route::Route;
use super::upload::Upload;
use super::{fields, forward, lfs, target};
use crate::dialled::Dialled;
use crate::gate::Gate;
use crate::identity::Login;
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
    /// It is replaced between two requests to the proxy, if their logins differ.
    gate: Mutex<Arc<Gate>>,
    client: Client,
    /// How the client sends its requests.
    transport: Transport,
    arrival: Arrival,
    /// Inside an inspected tunnel, every request goes to this target.
    tunnel_target: Option<Target>,
    pub(super) pool: OriginPool,
    /// The requests whose responses are not finished.
    pub(super) in_flight: TaskTracker,
    allowance: Allowance,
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
        inspected: Option<Dialled>,
    ) -> Self {
        let lease = inspected.as_ref().map(|dialled| &dialled.lease);
        Self {
            gate: Mutex::new(gate),
            client,
            transport,
            arrival: lease.map_or(Arrival::Requested, Lease::arrival),
            tunnel_target: lease.map(|lease| lease.target().clone()),
            pool: OriginPool::new(inspected),
            in_flight: TaskTracker::new(),
            allowance: Allowance::new(),
            next_protocol: Mutex::new(None),
        }
    }

    /// `interim` is the way to send interim responses, if the client can be sent any.
    pub(super) async fn respond(
        &self,
        request: Request<Incoming>,
        interim: Option<&Interim>,
    ) -> Response<Content> {
        if let Err(refusal) = self.identify(request.headers()) {
            let mut response = refuse(self.visit(), refusal);
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
            return response;
        }
        if request.method() == Method::CONNECT && !self.is_inside_tunnel() {
            // This is rare, and the box keeps its future out of every other request's.
            return Box::pin(self.connect(request)).await;
        }
        let mut visit = self.visit();
        let request = request.map(ClientBody::new);
        let mut answer = match self.pass_on(request, interim, &mut visit).await {
            Ok(answer) => answer,
            Err(refusal) => return refuse(visit, refusal),
        };
        answer.clean_head();
        if answer.may_repeat_secrets {
            return Box::pin(pass_back_concealed(answer, &self.allowance, visit)).await;
        }
        self.pass_back(answer, visit)
    }

    /// Settles whose request this is. Inside a tunnel, it can only be the tunnel's client's.
    ///
    /// After a failure, the connection counts against no client's limit, and must be closed.
    fn identify(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let gate = self.gate();
        if self.is_inside_tunnel() {
            return gate.confirm_identity();
        }
        let field = headers.get(PROXY_AUTHORIZATION);
        let login = field.map(|value| Arc::new(Login::from_field(value.as_bytes())));
        if gate.serves(login.clone()) {
            return Ok(());
        }
        let mut next = gate.successor();
        let outcome = next.identify(gate.badge_with(login));
        // Even a refused request gets the new gate, so that its record names its own client.
        self.pool.clear();
        *self.gate.lock() = Arc::new(next);
        outcome
    }

    async fn pass_on(
        &self,
        request: Request<ClientBody>,
        interim: Option<&Interim>,
        visit: &mut Visit,
    ) -> Result<Answer, Refusal> {
        let (mut head, mut body) = request.into_parts();
        let path = match head.uri.path_and_query() {
            Some(path) => path.clone(),
            None => PathAndQuery::from_static("/"),
        };
        let transport = self.origin_transport(&head);
        visit.set_request(transport.protocol(), head.method.clone(), path.clone());
        let target = match &self.tunnel_target {
            Some(tunnel_target) => target::inside_tunnel(&mut head, tunnel_target, self.arrival)?,
            None => target::from_url(&mut head)?,
        };
        visit.aim_at(&target);
        let wishes = fields::strip_request(&mut head, &body)?;

        let gate = self.gate();
        let tenant = &gate.tenant;
        let version = tenant.current_policy();
        let clearance = tenant.judge(&version, &target, self.arrival, visit).await?;
        let route = Route {
            gate: &gate,
            clearance,
            transport,
            path,
            wishes,
            has_body: body.has_content(),
            client_version: head.version,
            in_flight: &self.in_flight,
        };
        let mut judge = Judge::new(&route, &head);
        let lfs_call = judge.lfs_call();
        let mut reading = lfs::Reading::default();
        if let Some(call) = lfs_call
            && judge.depends_on_body()
        {
            ask_for_body(&head.headers, interim);
            reading = Box::pin(lfs::read_request(call, &head.headers, &mut body)).await?;
            judge.body_only_reads = reading.only_reads;
        }
        let hook = hook::covering(&version.policy, &target);
        let login = hook.and_then(|_| head.headers.get(AUTHORIZATION).cloned());
        let (admitted, secrets) = judge.admit(&mut head.headers)?;
        let has_swapped = secrets.as_ref().is_some_and(Secrets::has_swaps);
        let may_repeat_secrets = has_swapped && lfs::may_be_a_batch(&head.method, head.uri.path());
        if may_repeat_secrets {
            let readable = HeaderValue::from_static("identity");
            head.headers.insert(ACCEPT_ENCODING, readable);
        }

        let upload = Upload::new(reading.start, body, &route, visit);
        let mut request = Request::from_parts(head, upload);
        if let Some(interim) = interim {
            interim.pass_on_for(&mut request, secrets.clone());
        }
        let (from_origin, replacement) = match hook {
            Some(hook) => {
                // The box keeps this out of the futures of requests that no hook sees.
                let exchange = Exchange::new(&self.pool, &admitted, request, login, visit);
                let reply = hook.answer(&mut Box::new(exchange)).await?;
                (reply.from_origin, reply.replacement)
            }
            None => {
                let sending = forward::send(&self.pool, &admitted, request, visit);
                (sending.await?, None)
            }
        };
        Ok(Answer {
            from_origin,
            replacement,
            secrets,
            may_repeat_secrets,
        })
    }

    fn pass_back(&self, answer: Answer, visit: Visit) -> Response<Content> {
        let mut response = answer.from_origin.response;
        if let Some(lease) = answer.from_origin.upgraded {
            let origin = hyper::upgrade::on(&mut response);
            *self.next_protocol.lock() = Some(NextProtocol::Upgrade {
                origin,
                lease,
                visit,
            });
            return response.map(|_| Content::empty());
        }
        if self.gate().shared.capacity.is_draining() {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }
        if let Some(body) = answer.replacement {
            return response.map(|_| Content::Replaced { body, visit });
        }
        response.map(|body| Content::FromOrigin {
            body,
            link: answer.from_origin.link,
            visit,
            secrets: answer.secrets,
        })
    }

    /// Answers a CONNECT that follows other requests on the same connection.
    async fn connect(&self, request: Request<Incoming>) -> Response<Content> {
        let gate = self.gate();
        let mut visit = gate.visit_to_proxy(self.client, Protocol::Connect);
        let hops = Hops::from_headers(request.headers());
        let target = match request.uri().to_string().parse() {
            Ok(target) => target,
            Err(error) => return refuse(visit, Fault::BadRequest.because(error)),
        };
        let opening = gate.open(&target, Arrival::Requested, hops, &mut visit);
        let tunnel = match opening.await {
            Ok(upstream) => Tunnel::new(upstream, visit),
            Err(refusal) => return refuse(visit, refusal),
        };
        *self.next_protocol.lock() = Some(NextProtocol::Connect(tunnel));
        Response::new(Content::empty())
    }

    /// Inside a tunnel, the origin is reached as the client meant to reach it. Otherwise the
    /// request's URL decides.
    fn origin_transport(&self, head: &Parts) -> Transport {
        if self.is_inside_tunnel() {
            self.transport
        } else {
            Transport::of_url(&head.uri)
        }
    }

    /// Starts the record of one request.
    pub(super) fn visit(&self) -> Visit {
        let gate = self.gate();
        let protocol = self.transport.protocol();
        let Some(target) = &self.tunnel_target else {
            return gate.visit_to_proxy(self.client, protocol);
        };
        let mut visit = gate.visit(self.client, protocol);
        visit.aim_at(target);
        visit
    }

    pub(super) fn gate(&self) -> Arc<Gate> {
        self.gate.lock().clone()
    }

    pub(super) fn is_inside_tunnel(&self) -> bool {
        self.tunnel_target.is_some()
    }

    pub(super) fn take_next_protocol(&self) -> Option<NextProtocol> {
        self.next_protocol.lock().take()
    }
}

async fn pass_back_concealed(
    answer: Answer,
    allowance: &Allowance,
    mut visit: Visit,
) -> Response<Content> {
    match answer.conceal_secrets(allowance).await {
        Ok(response) => {
            visit.add_received(response.body().len() as u64);
            response.map(Content::Text)
        }
        Err(refusal) => refuse(visit, refusal),
    }
}

/// The proxy needs the body before the origin hears of the request, so it cannot leave this to it.
fn ask_for_body(headers: &HeaderMap, interim: Option<&Interim>) {
    if let Some(interim) = interim
        && fields::expects_continue(headers)
    {
        interim.queue(StatusCode::CONTINUE, &HeaderMap::new());
    }
}

fn refuse(visit: Visit, refusal: Refusal) -> Response<Content> {
    let response = reply::refuse(visit, refusal).into_response();
    response.map(|text| Content::Text(text.into()))
}
