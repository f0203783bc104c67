//! Serves a client's HTTP connection, either to the proxy or inside an inspected tunnel.

// The client's side.
mod backlog;
mod batch;
mod client_body;
mod client_stream;
mod download;
mod half_close;
mod interim;
mod raw_url;

// Judging a request, and cleaning its response.
mod allowance;
mod answer;
mod fields;
mod handler;
mod hook;
mod judge;
mod lfs;
mod route;
mod target;

// The origin's side.
mod forward;
mod link;
mod origin;
mod origin_stream;
mod pool;
mod slots;
mod upload;

mod sizes;
mod standby;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;

use self::backlog::Backlog;
use self::batch::Batch;
use self::client_stream::ClientStream;
use self::download::Download;
use self::handler::{Handler, NextProtocol};
pub use self::hook::{Exchange, Hook, OriginReply};
use self::interim::{Interim, Phase};
use self::raw_url::Position;
use self::sizes::{CLIENT_BUFFER, MAX_STREAMS, SEND_BUFFER, UPLOAD_WINDOW};
use self::standby::on_standby;
use crate::dialled::Dialled;
use crate::gate::Gate;
use crate::limits::{HEAD_DEADLINE, MAX_HEAD};
use crate::stream::Stream;
use crate::tunnel::Tunnel;
use crate::{Client, Fault, Refusal, reply};

/// When the proxy drains, a busy client learns of it from its next response. A client that sends
/// nothing for this long is closed.
const DRAIN_GRACE: Duration = Duration::from_millis(500);
/// An HTTP/2 connection that is no longer its client's has this long to deliver its refusals.
const REASSIGNED_GRACE: Duration = Duration::from_secs(1);

const INVALID_HTTP: Refusal =
    Refusal::Inspection("its requests are limited, and this is not valid HTTP");

/// Serves requests until the connection ends or turns into a tunnel. In the second case, it returns
/// the gate of the request that asked for it, the client's stream and the tunnel.
///
/// Inside an inspected tunnel, `inspected` is the connection that was dialled for it.
pub(crate) async fn serve(
    gate: &Arc<Gate>,
    stream: Stream,
    client: Client,
    inspected: Option<Dialled>,
) -> Option<(Arc<Gate>, Stream, Tunnel)> {
    let handler = Handler::new(gate.clone(), client, stream.transport(), inspected);
    if stream.is_h2() {
        // The box keeps HTTP/2's large future out of every HTTP/1 connection.
        Box::pin(serve_http2(gate, stream, Arc::new(handler))).await;
        return None;
    }
    let stream = serve_http1(gate, stream, &handler).await?;
    match handler.take_next_protocol() {
        Some(NextProtocol::Connect(tunnel)) => Some((handler.gate(), stream, tunnel)),
        Some(NextProtocol::Upgrade {
            origin,
            lease,
            visit,
        }) => {
            let Some(origin) = origin::upgraded_stream(origin).await else {
                stream.reset_on_close();
                return None;
            };
            Some((
                handler.gate(),
                stream,
                Tunnel::upgraded(origin, lease, visit),
            ))
        }
        None => {
            // The origin connections need not wait for the client to close.
            drop(handler);
            stream.finish(b"").await;
            None
        }
    }
}

/// Returns the stream if the last response was sent whole. Otherwise it closes the stream.
async fn serve_http1(gate: &Gate, stream: Stream, handler: &Handler) -> Option<Stream> {
    let position = Mutex::new(Position::default());
    let interim = Interim::default();
    let backlog = Backlog::default();
    let stream = ClientStream::new(stream, &handler.in_flight, &position, &interim, &backlog);
    let service = service_fn(|request| {
        position.lock().pass_head(&request);
        // hyper looks for the end of input before it first polls the response, so the request must
        // count as in flight from this call on.
        let in_flight = handler.in_flight.token();
        // Without the box, an idle connection would keep the 4 KiB of this future.
        Box::pin(respond_over_http1(
            handler, request, &interim, &backlog, in_flight,
        ))
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_DEADLINE)
        .max_header_size(MAX_HEAD)
        .max_buf_size(CLIENT_BUFFER)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);
    let outcome = tokio::select! {
        biased;
        outcome = &mut connection => outcome,
        () = on_standby(tidy_until_drained(gate, handler)) => {
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            (&mut connection).await
        }
    };
    let parts = connection.into_parts();
    let mut stream = parts.io.into_inner().into_inner();
    stream.put_back(&parts.read_buf);
    if let Err(error) = outcome {
        close_after_error(stream, error, handler).await;
        return None;
    }
    Some(stream)
}

async fn respond_over_http1(
    handler: &Handler,
    request: Request<Incoming>,
    interim: &Interim,
    backlog: &Backlog,
    in_flight: TaskTrackerToken,
) -> Result<Response<Download>, Infallible> {
    let awaits_continue =
        !request.body().is_end_stream() && fields::expects_continue(request.headers());
    // HTTP/1.0 has no interim responses.
    let takes_interim = request.version() == Version::HTTP_11;
    let mut response = handler
        .respond(request, takes_interim.then_some(interim))
        .await;
    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if awaits_continue && !interim.has_continued() && !is_upgrade {
        // The client may never send the body, and its next request would then be taken for it.
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(CONNECTION, close);
    }
    interim.enter(Phase::FinalResponse);
    Ok(response.map(|content| Download::new(content, Some(backlog.clone()), in_flight)))
}

async fn close_after_error(stream: Stream, error: hyper::Error, handler: &Handler) {
    if error.is_parse() {
        let refusal = if error.is_parse_too_large() {
            Fault::HeadTooLarge.into()
        } else if handler.is_inside_tunnel() {
            INVALID_HTTP
        } else {
            Fault::BadRequest.because(error)
        };
        let reply = reply::refuse(handler.visit(), refusal).to_bytes();
        stream.finish(&reply).await;
    } else if error.is_timeout() {
        // If no request was begun, the connection was merely idle.
        if !stream.unread.is_empty() {
            let reply = reply::refuse(handler.visit(), Fault::HeadTimeout.into()).to_bytes();
            stream.finish(&reply).await;
        }
    } else {
        // A body with no stated length ends when the connection does. After a clean close, the
        // client would take a part of it for the whole.
        stream.reset_on_close();
    }
}

async fn serve_http2(gate: &Gate, stream: Stream, handler: Arc<Handler>) {
    let batch = Batch::new(stream);
    let service = service_fn(|request| {
        let handler = handler.clone();
        let in_flight = handler.in_flight.token();
        async move {
            // hyper neither reports nor sends interim responses over HTTP/2.
            let response = handler.respond(request, None).await;
            Ok::<_, Infallible>(response.map(|content| Download::new(content, None, in_flight)))
        }
    });
    let mut connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(UPLOAD_WINDOW)
        .initial_connection_window_size(UPLOAD_WINDOW * MAX_STREAMS)
        .max_send_buf_size(SEND_BUFFER)
        .max_header_list_size(MAX_HEAD as u32)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(&batch), service);
    tokio::select! {
        biased;
        () = batch.drive(&mut connection) => return,
        () = on_standby(tidy_until_drained(gate, &handler)) => {
            std::pin::Pin::new(&mut connection).graceful_shutdown();
        }
        // HTTP/2 has no idle deadline, and a refusal cannot tell its client to connect again.
        () = on_standby(gate.reassigned()) => {
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            let _ = tokio::time::timeout(REASSIGNED_GRACE, batch.drive(connection)).await;
            return;
        }
    }
    batch.drive(connection).await;
}

/// Retires idle origin connections, until a drain calls for the client's connection to end.
async fn tidy_until_drained(gate: &Gate, handler: &Handler) {
    tokio::select! {
        () = drain_grace_over(gate) => {}
        never = handler.pool.retire_idle_connections() => match never {},
    }
}

async fn drain_grace_over(gate: &Gate) {
    gate.shared.capacity.wait_until_draining().await;
    tokio::time::sleep(DRAIN_GRACE).await;
}
