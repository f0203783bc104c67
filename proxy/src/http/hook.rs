//! Lets other code judge the requests that a policy admits, and rewrite their responses.
//!
//! outgate's package rules are such a hook. The proxy knows none of the registries' formats.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::http::uri::{Authority, PathAndQuery};
use hyper::{HeaderMap, Request, StatusCode, Uri};
use outgate_matcher::{Attachment, Policy, Target};

use super::download::Replacement;
use super::fields::{Upgrade, Wishes};
use super::forward::{self, OriginResponse};
use super::judge::{Admitted, Judge};
use super::pool::OriginPool;
use super::route::Route;
use super::target;
use super::upload::Upload;
use crate::stream::Transport;
use crate::tenant::Arrival;
use crate::visit::Visit;
use crate::{Fault, Package, Refusal};

/// Has the last word on requests that the rules have admitted.
///
/// It sees only what the proxy reads anyway: plain HTTP, and the tunnels that a rule has it inspect.
pub trait Hook: Send + Sync + 'static {
    /// Whether the hook wants to see the requests to `target`.
    fn covers(&self, target: &Target) -> bool;

    /// Refuses the request, or returns the reply that [`Exchange::pass_on`] gave.
    fn answer<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
    ) -> BoxFuture<'a, Result<OriginReply, Refusal>>;

    /// Makes the hook into a policy's attachment, which is where the proxy looks for it.
    fn into_attachment(self) -> Attachment
    where
        Self: Sized,
    {
        Attachment::new(Attached(Box::new(self)))
    }
}

struct Attached(Box<dyn Hook>);

/// The policy's hook, if it wants to see the requests to `target`.
pub(super) fn covering<'a>(policy: &'a Policy, target: &Target) -> Option<&'a dyn Hook> {
    let Attached(hook) = policy.options().attachment.as_ref()?.get()?;
    hook.covers(target).then_some(hook.as_ref())
}

/// One request, of which its origin has not heard yet.
pub struct Exchange<'a> {
    pool: &'a OriginPool,
    admitted: &'a Admitted<'a>,
    visit: &'a mut Visit,
    request: Request<Upload>,
    /// The host as the client named it, with the port.
    authority: String,
    /// The client's own `Authorization`, before any secret was swapped into it.
    login: Option<HeaderValue>,
    is_sent: bool,
}

/// An origin's response, whose body has not been read.
pub struct OriginReply {
    pub(super) from_origin: OriginResponse,
    pub(super) replacement: Option<Replacement>,
    /// A request that the hook made has a record of its own.
    own_visit: Option<Visit>,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(
        pool: &'a OriginPool,
        admitted: &'a Admitted<'a>,
        request: Request<Upload>,
        login: Option<HeaderValue>,
        visit: &'a mut Visit,
    ) -> Self {
        let target = admitted.route().target();
        let named = request.headers().get(HOST).map(HeaderValue::as_bytes);
        let authority = match named.map(Authority::try_from) {
            Some(Ok(named)) => format!("{}:{}", named.host(), target.port),
            _ => target.to_string(),
        };
        Self {
            pool,
            admitted,
            visit,
            request,
            authority,
            login,
            is_sent: false,
        }
    }

    /// Where the request is going.
    pub fn target(&self) -> &Target {
        self.admitted.route().target()
    }

    /// The name of the client, if it has one.
    pub fn identity(&self) -> Option<&Arc<str>> {
        self.visit.record().identity.as_ref()
    }

    /// The request as the policy judged it.
    pub fn request(&self) -> outgate_matcher::Request<'_> {
        self.admitted.request()
    }

    /// The request's URL. Its path and query are as the client sent them.
    pub fn url(&self) -> String {
        let route = self.admitted.route();
        let scheme = match route.transport {
            Transport::Cleartext => "http",
            Transport::Tls => "https",
        };
        format!("{scheme}://{}{}", self.authority, route.path)
    }

    /// The fields that the origin will get. They may hold a real secret.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        self.request.headers_mut()
    }

    /// Says in the request's record which package it is for.
    pub fn set_package(&mut self, package: Package) {
        self.visit.set_package(package);
    }

    /// The placeholder of a credential that the proxy holds for `target`.
    pub fn placeholder_for(&self, target: &Target) -> Option<&str> {
        let broker = self.admitted.route().gate.tenant.broker();
        broker.placeholder_for(target)
    }

    /// Sends the request to its origin. A second call fails.
    pub fn pass_on(&mut self) -> BoxFuture<'_, Result<OriginReply, Refusal>> {
        // The boxes here keep the proxy's large futures out of the hook's own.
        Box::pin(async move {
            if self.is_sent {
                return Err(Fault::BadRequest.because("a hook sent the request twice"));
            }
            self.is_sent = true;
            let request = std::mem::take(&mut self.request);
            let from_origin = forward::send(self.pool, self.admitted, request, self.visit).await?;
            Ok(OriginReply::new(from_origin, None))
        })
    }

    /// Makes a GET in the client's name. The policy judges it like one of the client's own, and it
    /// is recorded, but no hook sees it. The client's login goes along only to the client's target.
    pub fn get(
        &mut self,
        url: Uri,
        headers: HeaderMap,
        package: Package,
    ) -> BoxFuture<'_, Result<OriginReply, Refusal>> {
        let gate = self.admitted.route().gate;
        let record = self.visit.record();
        let mut visit = gate.visit(record.client, record.protocol);
        visit.set_package(package);
        let mut request = Request::default();
        *request.uri_mut() = url;
        *request.headers_mut() = headers;
        Box::pin(async move {
            match self.send_own(request, &mut visit).await {
                Ok(from_origin) => Ok(OriginReply::new(from_origin, Some(visit))),
                Err(refusal) => {
                    visit.refuse(refusal.clone());
                    Err(refusal)
                }
            }
        })
    }

    async fn send_own(
        &self,
        request: Request<Upload>,
        visit: &mut Visit,
    ) -> Result<OriginResponse, Refusal> {
        let clients_route = self.admitted.route();
        let (mut head, body) = request.into_parts();
        let transport = Transport::of_url(&head.uri);
        let path = head.uri.path_and_query().cloned();
        let path = path.unwrap_or_else(|| PathAndQuery::from_static("/"));
        visit.set_request(transport.protocol(), head.method.clone(), path.clone());

        let mut target = target::from_url(&mut head)?;
        let mut arrival = Arrival::Requested;
        let is_clients_target = Target::parse(&self.authority, None).is_ok_and(|own| own == target);
        if is_clients_target && transport == clients_route.transport {
            // A forwarded port goes by several names, of which the policy has one.
            target = clients_route.target().clone();
            arrival = clients_route.clearance.arrival;
            if let Some(login) = &self.login {
                head.headers.entry(AUTHORIZATION).or_insert(login.clone());
            }
        }
        visit.aim_at(&target);

        let tenant = &clients_route.gate.tenant;
        let version = tenant.current_policy();
        let route = Route {
            clearance: tenant.judge(&version, &target, arrival, visit).await?,
            transport,
            path,
            wishes: Wishes {
                upgrade: Upgrade::Dropped,
                overrides_request: false,
                hops: clients_route.wishes.hops,
            },
            has_body: false,
            ..*clients_route
        };
        let (admitted, _secrets) = Judge::new(&route, &head).admit(&mut head.headers)?;
        let request = Request::from_parts(head, body);
        forward::send(self.pool, &admitted, request, visit).await
    }
}

impl OriginReply {
    fn new(from_origin: OriginResponse, own_visit: Option<Visit>) -> Self {
        Self {
            from_origin,
            replacement: None,
            own_visit,
        }
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        self.from_origin.response.status()
    }

    /// Its fields.
    pub fn headers(&self) -> &HeaderMap {
        self.from_origin.response.headers()
    }

    /// The same, for changing what the client will get.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        self.from_origin.response.headers_mut()
    }

    /// Reads the next part of the body. After that, the client must be given a replacement.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, Refusal> {
        while let Some(frame) = self.from_origin.response.body_mut().frame().await {
            let frame = frame.map_err(|error| self.from_origin.link.explain(&error))?;
            let Ok(data) = frame.into_data() else {
                continue;
            };
            if let Some(visit) = &mut self.own_visit {
                visit.add_received(data.len() as u64);
            }
            return Ok(Some(data));
        }
        Ok(None)
    }

    /// Gives the client `length` bytes of `body` in place of the origin's. `body` is read on the
    /// proxy's threads, so it must be in memory or in a local file.
    pub fn replace_body(&mut self, body: impl Read + Send + Sync + 'static, length: u64) {
        let headers = self.headers_mut();
        headers.remove(TRANSFER_ENCODING);
        headers.insert(CONTENT_LENGTH, length.into());
        self.replacement = Some(Replacement::new(Box::new(body), length));
    }
}
