//! Serves `/healthz` and `/metrics`.

use std::convert::Infallible;
use std::net::IpAddr;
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
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::log::Log;
use super::metrics::Metrics;

const MAX_CLIENTS: usize = 32;
const CLIENT_DEADLINE: Duration = Duration::from_secs(5);
/// The wait after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// The type that Prometheus expects.
const TEXT: HeaderValue = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");

pub(crate) struct Admin {
    /// Who may ask, beside clients on loopback.
    pub(crate) clients: Vec<IpNet>,
    pub(crate) proxy: Proxy,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) log: Option<Arc<Log>>,
}

impl Admin {
    pub(crate) async fn serve(self, listener: TcpListener) {
        let admin = Arc::new(self);
        let turns = Arc::new(Semaphore::new(MAX_CLIENTS));
        while let Ok(turn) = turns.clone().acquire_owned().await {
            let Ok((stream, peer)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_BACKOFF).await;
                continue;
            };
            if admin.admits(peer.ip().to_canonical()) {
                tokio::spawn(admin.clone().serve_client(stream, turn));
            }
        }
    }

    fn admits(&self, peer: IpAddr) -> bool {
        peer.is_loopback() || self.clients.iter().any(|range| range.contains(&peer))
    }

    async fn serve_client(self: Arc<Self>, stream: TcpStream, _turn: OwnedSemaphorePermit) {
        let service =
            service_fn(|request| std::future::ready(Ok::<_, Infallible>(self.respond(&request))));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        let _ = tokio::time::timeout(CLIENT_DEADLINE, connection).await;
    }

    fn respond(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        if request.method() != Method::GET && request.method() != Method::HEAD {
            return text(StatusCode::METHOD_NOT_ALLOWED, "read-only\n");
        }
        let stats = self.proxy.stats();
        match request.uri().path() {
            "/healthz" if stats.draining => text(StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
            "/healthz" => text(StatusCode::OK, "ok\n"),
            "/metrics" => {
                let records_lost = self.log.as_ref().map_or(0, |log| log.lost());
                let open_by_client = self.proxy.open_by_client();
                text(
                    StatusCode::OK,
                    self.metrics.render(stats, &open_by_client, records_lost),
                )
            }
            _ => text(StatusCode::NOT_FOUND, "try /healthz or /metrics\n"),
        }
    }
}

fn text(status: StatusCode, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, TEXT);
    response
}
