//! The lab's servers. Each listens on every address, and [`SERVICES`] gives their ports.

use std::convert::Infallible;
use std::io;
use std::net::Ipv6Addr;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::tls;

/// The size of a large transfer, which no socket buffer or pipe can hold.
pub const BIG: usize = 16 << 20;
const SMALL: usize = 1024;
const BACKLOG: u32 = 4096;
/// How long `/slow` takes to answer.
const SLOW: Duration = Duration::from_millis(300);

const SERVICES: [(u16, Service); 9] = [
    (7, Service::Echo),
    (22, Service::BannerThenEcho),
    (80, Service::Http),
    (443, Service::Https),
    (7001, Service::Count),
    (7002, Service::Reset),
    (7003, Service::Download),
    (8080, Service::ShowHead),
    (8443, Service::HttpsWithoutHttp2),
];

#[derive(Clone, Copy)]
enum Service {
    /// Sends back whatever it gets.
    Echo,
    /// Speaks first, as an SSH server does, and then echoes.
    BannerThenEcho,
    /// Answers as [`respond`] says.
    Http,
    /// The same, over TLS.
    Https,
    /// The same, without offering HTTP/2.
    HttpsWithoutHttp2,
    /// Reads until the client half-closes, and then says how many bytes it got.
    Count,
    /// Sends `partial`, waits for one byte, and resets the connection.
    Reset,
    /// Sends [`pattern`], and closes.
    Download,
    /// Answers with the request's head as it arrived. It grants a WebSocket upgrade, and then echoes.
    ShowHead,
}

/// One line for each HTTP request.
pub(super) type Hits = Arc<Mutex<Vec<String>>>;

/// What the servers share.
struct Origins {
    hits: Hits,
    with_http2: TlsAcceptor,
    without_http2: TlsAcceptor,
}

/// [`BIG`] random bytes, in which a loss, a repeat or a swap shows.
pub fn pattern() -> &'static [u8] {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; BIG];
        // The first byte stays zero, so that the proxy never takes the bytes for TLS or HTTP.
        fastrand::Rng::with_seed(1).fill(&mut bytes[1..]);
        bytes
    });
    &PATTERN
}

/// Starts every server. They run until the process ends.
pub(super) fn start() -> Hits {
    tls::create_authority();
    let without_http2 = tls::server_config();
    let mut with_http2 = without_http2.clone();
    with_http2.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let origins = Arc::new(Origins {
        hits: Hits::default(),
        with_http2: Arc::new(with_http2).into(),
        without_http2: Arc::new(without_http2).into(),
    });

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let runtime = Box::leak(Box::new(runtime));
    let _context = runtime.enter();
    for (port, service) in SERVICES {
        let socket = TcpSocket::new_v6().unwrap();
        socket.bind((Ipv6Addr::UNSPECIFIED, port).into()).unwrap();
        let listener = socket.listen(BACKLOG).unwrap();
        runtime.spawn(accept(listener, service, origins.clone()));
    }
    origins.hits.clone()
}

async fn accept(listener: TcpListener, service: Service, origins: Arc<Origins>) {
    loop {
        if let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream, service, origins.clone()));
        }
    }
}

async fn serve(mut stream: TcpStream, service: Service, origins: Arc<Origins>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let hits = origins.hits.clone();
    match service {
        Service::Echo => echo(stream).await,
        Service::BannerThenEcho => {
            stream.write_all(b"SSH-2.0-lab\r\n").await?;
            echo(stream).await
        }
        Service::Http => {
            let ends = describe_ends(&stream)?;
            http(stream, ends, hits).await
        }
        // TLS needs a large future. Boxing it keeps thousands of idle echo connections small.
        Service::Https => Box::pin(https(stream, &origins.with_http2, hits)).await,
        Service::HttpsWithoutHttp2 => Box::pin(https(stream, &origins.without_http2, hits)).await,
        Service::Count => {
            let count = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            stream.write_all(count.to_string().as_bytes()).await
        }
        Service::Reset => {
            stream.write_all(b"partial").await?;
            stream.read_u8().await?;
            socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))
        }
        Service::Download => stream.write_all(pattern()).await,
        Service::ShowHead => show_head(stream).await,
    }
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    let (mut input, mut output) = stream.split();
    tokio::io::copy(&mut input, &mut output).await?;
    Ok(())
}

async fn show_head(mut stream: TcpStream) -> io::Result<()> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await?);
    }
    let head = String::from_utf8_lossy(&head);
    if head.contains("Upgrade: websocket") {
        // The new protocol's first bytes share a packet with the head, where a proxy could lose them.
        let reply = "HTTP/1.1 101 Switching Protocols\r\n\
            Connection: Upgrade\r\n\
            Upgrade: websocket\r\n\
            \r\n\
            early";
        stream.write_all(reply.as_bytes()).await?;
        return echo(stream).await;
    }
    let reply = format!("HTTP/1.0 200 OK\r\n\r\n{head}");
    stream.write_all(reply.as_bytes()).await
}

async fn https(stream: TcpStream, acceptor: &TlsAcceptor, hits: Hits) -> io::Result<()> {
    let ends = describe_ends(&stream)?;
    let stream = acceptor.accept(stream).await?;
    http(stream, ends, hits).await
}

/// Names the address that was dialled, and the client's port, which tells connections apart.
fn describe_ends(stream: &TcpStream) -> io::Result<String> {
    let address = stream.local_addr()?.ip().to_canonical();
    let client_port = stream.peer_addr()?.port();
    Ok(format!("at={address} from={client_port}"))
}

async fn http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ends: String,
    hits: Hits,
) -> io::Result<()> {
    let service = service_fn(move |request| respond(request, ends.clone(), hits.clone()));
    auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

/// `/small` and `/big` give bytes of [`pattern`]. Any other request is recorded as a hit, and is
/// answered with `reached` and a description of itself: late for `/slow`, and never for `/silent`.
async fn respond(
    request: Request<Incoming>,
    ends: String,
    hits: Hits,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    match head.uri.path() {
        "/small" => return Ok(Response::new(pattern()[..SMALL].into())),
        "/big" => return Ok(Response::new(pattern().into())),
        _ => {}
    }

    // A request whose body is cut short has still reached the origin.
    let length = match body.collect().await {
        Ok(body) => body.to_bytes().len(),
        Err(_) => 0,
    };
    let host = field(&head, "host");
    // A request can name another field to be noted and given back as its credential.
    let authorization = match field(&head, "x-note") {
        "" => field(&head, "authorization"),
        name => field(&head, name),
    };
    let request_line = format!("{} {} {:?}", head.method, head.uri, head.version);
    let description = format!("{request_line} host={host} {ends} body={length}");
    let hit = format!("{description} auth={authorization}");
    hits.lock().unwrap().push(hit);

    match head.uri.path() {
        "/silent" => std::future::pending().await,
        "/slow" => tokio::time::sleep(SLOW).await,
        _ => {}
    }
    // Like a careless server, this one gives the client's token back.
    let response = Response::builder()
        .header("x-reflected", authorization)
        .body(format!("reached {description}\n").into());
    Ok(response.unwrap())
}

fn field<'a>(head: &'a Parts, name: &str) -> &'a str {
    match head.headers.get(name) {
        Some(value) => value.to_str().unwrap(),
        None => "",
    }
}
