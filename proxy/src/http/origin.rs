//! The origin connections that one client connection keeps between requests.
//!
//! They are never shared between clients, so one client cannot poison another's responses.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{HOST, TRANSFER_ENCODING};
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::rt::Executor;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use outgate_matcher::Permit;

use super::body::Upload;
use crate::audit::Visit;
use crate::gate::{Carry, Gate, Lease, Upstream};
use crate::stream::{Stream, lock};
use crate::tls::Offer;
use crate::{Fault, Parent, Refusal, parent};

const MAX_KEPT: usize = 16;
/// What an HTTP/2 origin may send ahead of a slow client, for one response and for all.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;

pub(super) struct Pool {
    #[expect(
        clippy::vec_box,
        reason = "an origin moves in and out for every request"
    )]
    kept: Mutex<Vec<Box<Origin>>>,
    /// Dialled for a tunnel before its first request.
    dialled: Mutex<Option<Upstream>>,
}

/// Where a judged request is going, and how.
pub(super) struct Route<'a> {
    pub(super) gate: &'a Arc<Gate>,
    pub(super) permit: &'a Permit<'a>,
    pub(super) generation: u64,
    pub(super) tls: bool,
    pub(super) upgrade: bool,
    pub(super) forwarded: bool,
    pub(super) path: PathAndQuery,
}

pub(super) struct Answered {
    pub(super) response: Response<Incoming>,
    /// Set if the connection switches protocols.
    pub(super) lease: Option<Lease>,
}

#[derive(Clone)]
struct Facts {
    lease: Lease,
    tls: bool,
    parent: Option<Arc<Parent>>,
}

struct Origin {
    facts: Facts,
    sender: Sender,
}

enum Sender {
    Http1(http1::SendRequest<Upload>),
    Http2(http2::SendRequest<Upload>),
}

impl Pool {
    pub(super) fn new(dialled: Option<Upstream>) -> Self {
        Self {
            kept: Mutex::default(),
            dialled: Mutex::new(dialled),
        }
    }

    pub(super) async fn send(
        &self,
        route: &Route<'_>,
        mut request: Request<Upload>,
        visit: &mut Visit,
    ) -> Result<Answered, Refusal> {
        if let Some(mut origin) = self.take(route, request.version()).await {
            // An origin may close a kept connection just as it is used again.
            let spare = (request.method().is_idempotent() && request.body().is_none())
                .then(|| copy(&request));
            match origin.send(route, request, visit).await {
                Ok(response) => return self.answered(route, origin, response),
                Err((refusal, unsent)) => request = unsent.or(spare).ok_or(refusal)?,
            }
        }
        let mut origin = Box::pin(self.open(route, request.version(), visit)).await?;
        let response = origin
            .send(route, request, visit)
            .await
            .map_err(|(refusal, _)| refusal)?;
        self.answered(route, origin, response)
    }

    async fn take(&self, route: &Route<'_>, client: Version) -> Option<Box<Origin>> {
        let mut origin = {
            let mut kept = lock(&self.kept);
            kept.retain(|origin| {
                origin.facts.lease.generation == route.generation && !origin.is_closed()
            });
            let place = kept.iter().position(|origin| {
                let usable = match &origin.sender {
                    // An HTTP/1 client's last response is over, so its connection is about to be free.
                    Sender::Http1(sender) => client != Version::HTTP_2 || sender.is_ready(),
                    Sender::Http2(_) => !route.upgrade,
                };
                usable
                    && origin.facts.tls == route.tls
                    && origin.facts.lease.target == *route.permit.target()
            })?;
            match kept[place].share() {
                Some(shared) => return Some(shared),
                None => kept.remove(place),
            }
        };
        let Sender::Http1(sender) = &mut origin.sender else {
            return None;
        };
        sender.ready().await.ok().map(|()| origin)
    }

    async fn open(
        &self,
        route: &Route<'_>,
        client: Version,
        visit: &mut Visit,
    ) -> Result<Box<Origin>, Refusal> {
        let Route {
            gate,
            permit,
            generation,
            tls,
            ..
        } = *route;
        // A stream that ends at a parent cannot carry TLS to the origin.
        let fits = |dialled: &Upstream| {
            dialled.lease.generation == generation && !(tls && dialled.parent.is_some())
        };
        let dialled = lock(&self.dialled).take().filter(fits);
        let Upstream {
            mut stream,
            mut lease,
            parent,
        } = match dialled {
            Some(dialled) => dialled,
            None => {
                gate.connect(
                    permit,
                    generation,
                    if tls { Carry::Tunnel } else { Carry::PlainHttp },
                    visit,
                )
                .await?
            }
        };
        lease.forwarded = route.forwarded;
        if tls {
            let offer = if route.upgrade || client != Version::HTTP_2 {
                Offer::Http1
            } else {
                Offer::Both
            };
            stream = gate
                .origin_tls
                .secure(stream, &lease.target.host, offer)
                .await?;
        }
        let failed = |error| Fault::Origin.because(error);
        let executor = Leased(gate.clone(), Arc::new(lease.clone()));
        let sender = if stream.is_h2() {
            let mut builder = http2::Builder::new(executor.clone());
            builder
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW);
            let (sender, connection) = builder
                .handshake(TokioIo::new(stream))
                .await
                .map_err(failed)?;
            executor.execute(connection);
            Sender::Http2(sender)
        } else {
            let mut builder = http1::Builder::new();
            builder
                .preserve_header_case(true)
                .title_case_headers(client == Version::HTTP_2);
            let (sender, connection) = builder
                .handshake(TokioIo::new(stream))
                .await
                .map_err(failed)?;
            executor.execute(connection.with_upgrades());
            Sender::Http1(sender)
        };
        let origin = Box::new(Origin {
            facts: Facts { lease, tls, parent },
            sender,
        });
        if let Some(shared) = origin.share() {
            self.keep(shared);
        }
        Ok(origin)
    }

    fn answered(
        &self,
        route: &Route<'_>,
        origin: Box<Origin>,
        response: Response<Incoming>,
    ) -> Result<Answered, Refusal> {
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS if route.upgrade => {
                let unseen = !route.gate.inspects(route.permit);
                return Ok(Answered {
                    response,
                    lease: Some(Lease {
                        unseen,
                        ..origin.facts.lease
                    }),
                });
            }
            StatusCode::SWITCHING_PROTOCOLS => {
                return Err(Fault::Origin.because("it switched protocols unasked"));
            }
            StatusCode::PROXY_AUTHENTICATION_REQUIRED if origin.facts.parent.is_some() => {
                return Err(parent::refused(407));
            }
            _ if matches!(origin.sender, Sender::Http1(_)) => self.keep(origin),
            _ => {}
        }
        Ok(Answered {
            response,
            lease: None,
        })
    }

    fn keep(&self, origin: Box<Origin>) {
        let mut kept = lock(&self.kept);
        if kept.len() == MAX_KEPT {
            kept.remove(0);
        }
        kept.push(origin);
    }
}

impl Origin {
    /// On failure, gives the request back if none of it was sent.
    async fn send(
        &mut self,
        route: &Route<'_>,
        mut request: Request<Upload>,
        visit: &mut Visit,
    ) -> Result<Response<Incoming>, (Refusal, Option<Request<Upload>>)> {
        visit.address = self.address();
        let (h2, parent) = (
            matches!(self.sender, Sender::Http2(_)),
            self.facts.parent.as_ref(),
        );
        *request.version_mut() = if h2 {
            Version::HTTP_2
        } else {
            Version::HTTP_11
        };
        *request.uri_mut() = match h2 || parent.is_some() {
            true => absolute(route, &request)
                .map_err(|error| (Fault::BadRequest.because(error), None))?,
            false => route.path.clone().into(),
        };
        if let Some(parent) = parent {
            parent.address(request.headers_mut(), visit.hops);
        }
        match &mut self.sender {
            Sender::Http1(sender) => sender.try_send_request(request).await.map_err(|mut error| {
                let unsent = error.take_message();
                (Fault::Origin.because(error.into_error()), unsent)
            }),
            Sender::Http2(sender) => {
                request.headers_mut().remove(HOST);
                request.headers_mut().remove(TRANSFER_ENCODING);
                Box::pin(sender.send_request(request))
                    .await
                    .map_err(|error| (Fault::Origin.because(error), None))
            }
        }
    }

    fn address(&self) -> Option<IpAddr> {
        self.facts.lease.address
    }

    /// Another handle to the same connection, where it can carry several requests at once.
    fn share(&self) -> Option<Box<Self>> {
        let Sender::Http2(sender) = &self.sender else {
            return None;
        };
        Some(Box::new(Self {
            facts: self.facts.clone(),
            sender: Sender::Http2(sender.clone()),
        }))
    }

    fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }
}

/// Runs a connection's tasks until they end, or until a new policy refuses it. For HTTP/2, hyper
/// spawns the task that owns the socket, so it must be given this executor too.
#[derive(Clone)]
struct Leased(Arc<Gate>, Arc<Lease>);

impl<F: Future + Send + 'static> Executor<F> for Leased {
    fn execute(&self, task: F) {
        let Self(gate, lease) = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = task => {}
                _ = gate.revoked(&lease) => {}
            }
        });
    }
}

/// The origin's side of a connection that has switched protocols.
pub(super) async fn upgraded(upgrade: OnUpgrade) -> Option<Stream> {
    let parts = upgrade.await.ok()?.downcast::<TokioIo<Stream>>().ok()?;
    let mut stream = parts.io.into_inner();
    stream.put_back(&parts.read_buf);
    Some(stream)
}

fn absolute(route: &Route<'_>, request: &Request<Upload>) -> Result<Uri, hyper::http::Error> {
    let host = request
        .headers()
        .get(HOST)
        .map_or(&[][..], |host| host.as_bytes());
    let scheme = if route.tls {
        Scheme::HTTPS
    } else {
        Scheme::HTTP
    };
    Uri::builder()
        .scheme(scheme)
        .authority(host)
        .path_and_query(route.path.clone())
        .build()
}

fn copy(request: &Request<Upload>) -> Request<Upload> {
    let mut copy = Request::new(Upload::none());
    *copy.method_mut() = request.method().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    copy
}
