//! `/healthz` and `/metrics`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use outgate_proxy::Proxy;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::{Log, Metrics};

const MAX_CLIENTS: usize = 32;
const CLIENT_DEADLINE: Duration = Duration::from_secs(5);

pub(crate) async fn serve(
    listener: TcpListener,
    clients: Vec<IpNet>,
    proxy: Proxy,
    metrics: Arc<Metrics>,
    log: Option<Arc<Log>>,
) {
    let respond = Arc::new(move |request: Request<Incoming>| {
        let (status, text) = match (request.method(), request.uri().path()) {
            (method, _) if method != Method::GET && method != Method::HEAD => {
                (StatusCode::METHOD_NOT_ALLOWED, "read-only\n".into())
            }
            (_, "/healthz") if proxy.stats().draining => {
                (StatusCode::SERVICE_UNAVAILABLE, "draining\n".into())
            }
            (_, "/healthz") => (StatusCode::OK, "ok\n".into()),
            (_, "/metrics") => (
                StatusCode::OK,
                metrics.render(proxy.stats(), log.as_ref().map_or(0, |log| log.lost())),
            ),
            _ => (StatusCode::NOT_FOUND, "try /healthz or /metrics\n".into()),
        };
        let mut response = Response::new(Full::new(Bytes::from(text)));
        *response.status_mut() = status;
        response.headers_mut().insert(
            CONTENT_TYPE,
            HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
        );
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let slots = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (peer, respond) = (peer.ip().to_canonical(), respond.clone());
        if peer.is_loopback() || clients.iter().any(|range| range.contains(&peer)) {
            let service = service_fn(move |request| respond(request));
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move {
                (
                    tokio::time::timeout(CLIENT_DEADLINE, connection)
                        .await
                        .is_ok(),
                    drop(slot),
                )
            });
        }
    }
}
