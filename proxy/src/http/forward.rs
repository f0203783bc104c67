//! Judges one request and passes it on.

use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{Method, Request, Response, Version};
use outgate_matcher::Target;

use super::body::{Download, Upload};
use super::origin::{Answered, Route};
use super::patient::Busy;
use super::{Inside, Next, Session, fields, refusal};
use crate::audit::Visit;
use crate::credential::{self, Swapped};
use crate::gate::Carry;
use crate::stream::lock;
use crate::tunnel::Tunnel;
use crate::{Fault, Protocol, Refusal, parent};

const OTHER_HOST: Refusal = Refusal::Inspection("the request names a host other than the tunnel's");

impl Session {
    pub(super) async fn respond(
        &self,
        request: Request<Incoming>,
        in_flight: Busy,
    ) -> Response<Download> {
        if request.method() == Method::CONNECT && self.inside.is_none() {
            return Box::pin(self.connect(request)).await;
        }
        let mut visit = self.visit();
        let (
            Answered {
                mut response,
                lease,
            },
            swapped,
        ) = match self.forward(request, &mut visit).await {
            Ok(answered) => answered,
            Err(why) => return refusal(visit.refuse(why)),
        };
        if let Some(swapped) = &swapped {
            swapped.scrub(response.headers_mut());
            // The reason phrase is the origin's text too.
            response
                .extensions_mut()
                .remove::<hyper::ext::ReasonPhrase>();
        }
        *response.version_mut() = Version::HTTP_11;
        fields::strip_response(response.headers_mut(), lease.is_some());
        if let Some(lease) = lease {
            *lock(&self.next) = Some(Next::Upgrade(
                hyper::upgrade::on(&mut response),
                lease,
                visit,
            ));
            return response.map(|_| Download::text(String::new()));
        }
        if *self.gate.draining.borrow() {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response.map(|body| Download::origin(body, visit, swapped, in_flight))
    }

    async fn forward(
        &self,
        request: Request<Incoming>,
        visit: &mut Visit,
    ) -> Result<(Answered, Option<Swapped>), Refusal> {
        let (mut head, body) = request.into_parts();
        let path = head
            .uri
            .path_and_query()
            .cloned()
            .unwrap_or_else(|| PathAndQuery::from_static("/"));
        let tls = self
            .inside
            .as_ref()
            .map_or(head.uri.scheme() == Some(&Scheme::HTTPS), |inside| {
                inside.tls
            });
        visit.describe(
            if tls { Protocol::Https } else { Protocol::Http },
            head.method.clone(),
            path.clone(),
        );
        let target = match &self.inside {
            Some(inside) => target_inside(&mut head, inside)?,
            None => absolute_target(&mut head)?,
        };
        visit.aim_at(&target);
        let hop = fields::strip_request(
            &mut head,
            body.size_hint().exact().is_none() && !body.is_end_stream(),
        )?;
        visit.hops = hop.hops;

        let current = self.gate.current();
        let permit = self.gate.judge(&current.policy, &target, visit).await?;
        let forwarded = self.inside.as_ref().is_some_and(|inside| inside.forwarded);
        let permit = if forwarded {
            permit.forwarded()
        } else {
            permit
        };
        let mut judged = outgate_matcher::Request::new(head.method.as_str(), path.path());
        // Of two, the origin might read the other.
        let mut content_types = head.headers.get_all(CONTENT_TYPE).iter();
        let content_type = content_types
            .next()
            .filter(|_| content_types.next().is_none())
            .cloned();
        judged.content_type = content_type.as_ref().map(HeaderValue::as_bytes);
        (judged.query, judged.upgrade, judged.overridden) =
            (path.query(), hop.upgrade, hop.overridden);
        judged.has_body = !body.is_end_stream() && body.size_hint().exact() != Some(0);
        permit.admit(&judged)?;
        let is_download = || permit.is_download(&judged);
        let swapped = credential::swap(
            &self.gate.credentials,
            &target,
            &mut head.headers,
            tls,
            is_download,
        )?;
        if ["TRACE", "TRACK"]
            .iter()
            .any(|echo| echo.eq_ignore_ascii_case(judged.method))
        {
            // Inside TLS, the parent's password is on the CONNECT and not on the request.
            let parent = self
                .gate
                .parents
                .route(&target, Carry::PlainHttp)
                .filter(|_| !tls);
            if swapped.is_some() || parent.is_some_and(|parent| parent.has_credentials()) {
                return Err(Refusal::Credential("this method would echo the credential"));
            }
        }

        let body = if judged.has_body {
            Upload::counted(body, visit)
        } else {
            Upload::none()
        };
        let (gate, generation, upgrade) = (&self.gate, current.generation, hop.upgrade);
        let route = Route {
            gate,
            permit: &permit,
            generation,
            tls,
            upgrade,
            forwarded,
            path,
        };
        Ok((
            self.pool
                .send(&route, Request::from_parts(head, body), visit)
                .await?,
            swapped,
        ))
    }

    /// A CONNECT that follows other requests on the same connection.
    async fn connect(&self, request: Request<Incoming>) -> Response<Download> {
        let mut visit = Visit::new(&self.gate, self.client, Protocol::Connect);
        visit.hops = request
            .headers()
            .get(parent::HOPS)
            .map_or(0, |value| parent::parse_hops(value.as_bytes()));
        let target = match request.uri().to_string().parse() {
            Ok(target) => target,
            Err(error) => return refusal(visit.refuse(Fault::BadRequest.because(error))),
        };
        match Tunnel::open(&self.gate, &target, false, visit).await {
            Ok(tunnel) => *lock(&self.next) = Some(Next::Tunnel(tunnel)),
            Err(visit) => return refusal(visit.record()),
        }
        Response::new(Download::text(String::new()))
    }
}

/// The URL decides, and `Host` is made to agree with it.
fn absolute_target(head: &mut Parts) -> Result<Target, Refusal> {
    let (Some(scheme), Some(authority)) = (head.uri.scheme_str(), head.uri.authority()) else {
        return Err(
            Fault::BadRequest.because("this is a proxy, so send an absolute URL or CONNECT")
        );
    };
    let port = match scheme {
        "http" => 80,
        "https" => 443,
        _ => return Err(Fault::BadRequest.because("only http and https URLs are supported")),
    };
    let authority = authority.as_str().rsplit('@').next().unwrap_or_default();
    let target =
        Target::parse(authority, Some(port)).map_err(|error| Fault::BadRequest.because(error))?;
    if !head.headers.get_all(HOST).iter().eq([authority]) {
        head.headers.insert(
            HOST,
            HeaderValue::from_str(authority).map_err(|error| Fault::BadRequest.because(error))?,
        );
    }
    Ok(target)
}

/// Every host that the request names must be the tunnel's.
fn target_inside(head: &mut Parts, inside: &Inside) -> Result<Target, Refusal> {
    if head.method == Method::CONNECT {
        return Err(Refusal::Inspection(
            "a tunnel inside an inspected tunnel cannot be judged",
        ));
    }
    let target = &inside.target;
    let authority = head.uri.authority().map(|authority| authority.as_str());
    let hosts = head
        .headers
        .get_all(HOST)
        .iter()
        .map(|host| host.to_str().unwrap_or_default());
    let named: Vec<_> = hosts.chain(authority).collect();
    let first = named
        .first()
        .map_or_else(|| target.to_string(), |&host| host.to_owned());
    if !named
        .iter()
        .all(|host| Target::parse(host, Some(target.port)).as_ref() == Ok(target))
    {
        return Err(OTHER_HOST);
    }
    head.headers
        .insert(HOST, HeaderValue::try_from(first).map_err(|_| OTHER_HOST)?);
    Ok(target.clone())
}
