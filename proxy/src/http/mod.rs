//! Serves a client's HTTP connection, either to the proxy or inside an inspected tunnel.

mod body;
mod client_body;
mod fields;
mod half_close;
mod handler;
mod judge;
mod origin;
mod pool;
mod route;
mod target;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio_util::task::TaskTracker;

use self::half_close::HalfCloseStream;
use self::handler::{Handler, NextProtocol};
use crate::gate::{Gate, Upstream};
use crate::limits::{HEAD_DEADLINE, MAX_HEAD};
use crate::stream::Stream;
use crate::tunnel::Tunnel;
use crate::{Client, Fault, Refusal, reply};

/// How many requests an HTTP/2 client may have under way at once.
const MAX_STREAMS: u32 = 100;
/// When the proxy drains, a busy client learns of it from its next response. A client that sends
/// nothing for this long is closed.
const DRAIN_GRACE: Duration = Duration::from_millis(500);

const INVALID_HTTP: Refusal =
    Refusal::Inspection("its requests are limited, and this is not valid HTTP");

/// Serves requests until the connection ends or turns into a tunnel. In the second case, it returns
/// the client's stream and the tunnel.
///
/// Inside an inspected tunnel, `inspected` is the connection that was dialled for it.
pub(crate) async fn serve(
    gate: &Arc<Gate>,
    stream: Stream,
    client: Client,
    inspected: Option<Upstream>,
) -> Option<(Stream, Tunnel)> {
    let handler = Handler::new(gate.clone(), client, stream.transport(), inspected);
    if stream.is_h2() {
        // The box keeps HTTP/2's large future out of every HTTP/1 connection.
        Box::pin(serve_http2(gate, stream, Arc::new(handler))).await;
        return None;
    }
    let stream = serve_http1(gate, stream, &handler).await?;
    match handler.take_next_protocol() {
        Some(NextProtocol::Connect(tunnel)) => Some((stream, tunnel)),
        Some(NextProtocol::Upgrade {
            origin,
            lease,
            visit,
        }) => {
            let Some(origin) = origin::upgraded_stream(origin).await else {
                stream.reset_on_close();
                return None;
            };
            Some((stream, Tunnel::upgraded(origin, lease, visit)))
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
    let in_flight = TaskTracker::new();
    let io = TokioIo::new(HalfCloseStream::new(stream, &in_flight));
    let service = service_fn(|request| {
        // hyper looks for the end of input before it first polls the response, so the request must
        // count as in flight from this call on.
        let token = in_flight.token();
        Box::pin(async { Ok::<_, Infallible>(handler.respond(request, Some(token)).await) })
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
        () = drain_grace_over(gate) => {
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

async fn close_after_error(stream: Stream, error: hyper::Error, handler: &Handler) {
    if error.is_parse() {
        let refusal = if error.is_parse_too_large() {
            Fault::HeadTooLarge.into()
        } else if handler.is_inside_tunnel() {
            INVALID_HTTP
        } else {
            Fault::BadRequest.because(error)
        };
        // hyper has sent the reply itself, so only the record is missing.
        handler.visit().refuse(refusal);
        stream.finish(b"").await;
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
    let service = service_fn(move |request| {
        let handler = handler.clone();
        async move { Ok::<_, Infallible>(handler.respond(request, None).await) }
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
        () = drain_grace_over(gate) => std::pin::Pin::new(&mut connection).graceful_shutdown(),
    }
    let _ = connection.await;
}

async fn drain_grace_over(gate: &Gate) {
    gate.shared.capacity.wait_until_draining().await;
    tokio::time::sleep(DRAIN_GRACE).await;
}
