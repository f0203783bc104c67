//! Serves a client's HTTP connection, to the proxy or inside an inspected tunnel.

mod body;
mod fields;
mod forward;
mod origin;
mod patient;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use outgate_matcher::Target;

use self::body::Download;
use self::origin::Pool;
use self::patient::{InFlight, Patient};
use crate::audit::Visit;
use crate::front::{HEAD_DEADLINE, MAX_HEAD};
use crate::gate::{Gate, Lease, Upstream};
use crate::listen::Slot;
use crate::refusal::explain;
use crate::stream::{Stream, lock};
use crate::tunnel::{Treatment, Tunnel};
use crate::{Client, Fault, Protocol, Record, Refusal};

const TEXT: &str = "text/plain; charset=utf-8";
const MAX_STREAMS: u32 = 100;
/// A busy client learns of a drain from its next response. An idle one is closed after this long.
const IDLE_DRAIN: Duration = Duration::from_millis(500);

/// What the requests of one client connection share.
struct Session {
    gate: Arc<Gate>,
    client: Client,
    /// Inside a tunnel, every request goes to its target.
    inside: Option<Inside>,
    pool: Pool,
    in_flight: InFlight,
    /// What the connection turns into after the current response.
    next: Mutex<Option<Next>>,
}

struct Inside {
    target: Target,
    tls: bool,
    forwarded: bool,
}

enum Next {
    Tunnel(Tunnel),
    Upgrade(OnUpgrade, Lease, Visit),
}

/// `tunnel` is the connection that was dialled for an inspected tunnel.
pub(crate) async fn serve(stream: Stream, client: Client, tunnel: Option<Upstream>, slot: Slot) {
    let inside = tunnel.as_ref().map(|Upstream { lease, .. }| Inside {
        target: lease.target.clone(),
        tls: stream.is_tls(),
        forwarded: lease.forwarded,
    });
    let (gate, pool) = (slot.gate().clone(), Pool::new(tunnel));
    let session = Session {
        gate,
        client,
        inside,
        pool,
        in_flight: InFlight::default(),
        next: Mutex::default(),
    };
    if stream.is_h2() {
        return Box::pin(serve_http2(stream, Arc::new(session))).await;
    }
    let Some(stream) = serve_http1(stream, &session).await else {
        return;
    };
    let next = lock(&session.next).take();
    match next {
        Some(Next::Tunnel(tunnel)) => tunnel.spawn(stream, slot),
        Some(Next::Upgrade(upgrade, lease, visit)) => match origin::upgraded(upgrade).await {
            Some(origin) => {
                let upstream = Upstream {
                    stream: origin,
                    lease,
                    parent: None,
                };
                Tunnel {
                    upstream,
                    visit,
                    treatment: Treatment::Relay,
                }
                .spawn(stream, slot);
            }
            None => stream.reset_on_close(),
        },
        None => {
            drop(session);
            stream.finish(b"").await;
        }
    }
}

/// Gives the stream back if the last response was sent whole.
async fn serve_http1(stream: Stream, session: &Session) -> Option<Stream> {
    let io = TokioIo::new(Patient::new(stream, session.in_flight.observer()));
    let service = service_fn(|request| {
        // hyper looks for the end of input before it first polls the response.
        let in_flight = session.in_flight.start();
        Box::pin(async { Ok::<_, Infallible>(session.respond(request, in_flight).await) })
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_DEADLINE)
        .max_header_size(MAX_HEAD)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(io, service);
    let outcome = tokio::select! {
        biased;
        outcome = &mut connection => outcome,
        () = drained(&session.gate) => {
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            (&mut connection).await
        }
    };
    let parts = connection.into_parts();
    let mut stream = parts.io.into_inner().into_inner();
    stream.put_back(&parts.read_buf);
    let Err(error) = outcome else {
        return Some(stream);
    };
    if error.is_parse() {
        // hyper has answered these itself.
        session.visit().refuse(match &session.inside {
            _ if error.is_parse_too_large() => Fault::HeadTooLarge.into(),
            Some(_) => Refusal::Inspection("its requests are limited, and this is not valid HTTP"),
            None => Fault::BadRequest.because(error),
        });
        stream.finish(b"").await;
    } else if error.is_timeout() && !stream.unread.is_empty() {
        let reply = raw_refusal(session.visit().refuse(Fault::HeadTimeout.into()));
        stream.finish(&reply).await;
    } else if !error.is_timeout() {
        // A body with no length ends with the connection, so a clean close would pass it off as whole.
        stream.reset_on_close();
    }
    None
}

async fn serve_http2(stream: Stream, session: Arc<Session>) {
    let shared = session.clone();
    let service = service_fn(move |request| {
        let session = shared.clone();
        async move { Ok::<_, Infallible>(session.respond(request, session.in_flight.start()).await) }
    });
    let mut connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = drained(&session.gate) => std::pin::Pin::new(&mut connection).graceful_shutdown(),
    }
    let _ = connection.await;
}

async fn drained(gate: &Gate) {
    drop(
        gate.draining
            .subscribe()
            .wait_for(|draining| *draining)
            .await,
    );
    tokio::time::sleep(IDLE_DRAIN).await;
}

impl Session {
    fn visit(&self) -> Visit {
        let tls = self.inside.as_ref().is_some_and(|inside| inside.tls);
        let mut visit = Visit::new(
            &self.gate,
            self.client,
            if tls { Protocol::Https } else { Protocol::Http },
        );
        if let Some(inside) = &self.inside {
            visit.aim_at(&inside.target);
        }
        visit
    }
}

fn describe(record: &Record) -> (StatusCode, Option<&'static str>, String) {
    let abandoned = Fault::Abandoned.into();
    let refusal = record.outcome.as_ref().err().unwrap_or(&abandoned);
    (refusal.status(), refusal.header(), explain(record, refusal))
}

/// The response to a refused request.
fn refusal(record: &Record) -> Response<Download> {
    let (status, header, text) = describe(record);
    let mut response = Response::new(Download::text(text));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(TEXT));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let Some(header) = header {
        headers.insert("x-proxy-error", HeaderValue::from_static(header));
    }
    response
}

/// The same as bytes, for a client that hyper is not serving.
pub(crate) fn raw_refusal(record: &Record) -> Vec<u8> {
    let (status, header, text) = describe(record);
    let header = header
        .map(|header| format!("x-proxy-error: {header}\r\n"))
        .unwrap_or_default();
    let fields = format!(
        "{header}content-type: {TEXT}\r\ncontent-length: {}\r\nconnection: close",
        text.len()
    );
    format!("HTTP/1.1 {status}\r\n{fields}\r\n\r\n{text}").into()
}
