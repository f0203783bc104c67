//! The lab's servers, on every address.
//!
//! | Port | Serves |
//! |---|---|
//! | 80, 443, 8443 | HTTP; with TLS; with TLS and no HTTP/2 |
//! | 7, 22 | echo; a banner, then echo |
//! | 7001, 7002, 7003 | a count after half-close; a reset; [`BIG`] bytes and a close |
//! | 8080 | the request head as it arrived; echo after an upgrade |

use std::convert::Infallible;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

pub const BIG: usize = 16 << 20;
type Hits = Arc<Mutex<Vec<String>>>;

/// [`BIG`] bytes in which a loss, a repeat or a swap shows.
pub fn pattern() -> &'static [u8] {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; BIG];
        fastrand::Rng::with_seed(1).fill(&mut bytes[1..]);
        bytes
    });
    &PATTERN
}

pub fn start(hits: Hits) {
    let runtime = Box::leak(Box::new(
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap(),
    ));
    let (_context, [both, http1]) = (runtime.enter(), acceptors());
    for port in [80, 443, 8443, 7, 22, 7001, 7002, 7003, 8080] {
        let socket = TcpSocket::new_v6().unwrap();
        socket.bind((Ipv6Addr::UNSPECIFIED, port).into()).unwrap();
        let (listener, hits, tls) = (
            socket.listen(4096).unwrap(),
            hits.clone(),
            if port == 443 { &both } else { &http1 }.clone(),
        );
        runtime.spawn(async move {
            loop {
                if let Ok((stream, peer)) = listener.accept().await {
                    tokio::spawn(serve(port, stream, peer, tls.clone(), hits.clone()));
                }
            }
        });
    }
}

async fn serve(
    port: u16,
    mut stream: TcpStream,
    peer: SocketAddr,
    tls: TlsAcceptor,
    hits: Hits,
) -> io::Result<()> {
    let ends = format!(
        "at={} from={}",
        stream.local_addr()?.ip().to_canonical(),
        peer.port()
    );
    stream.set_nodelay(true)?;
    match port {
        80 => return http(stream, ends, hits).await,
        443 | 8443 => {
            return Box::pin(async { http(tls.accept(stream).await?, ends, hits).await }).await;
        }
        22 => stream.write_all(b"SSH-2.0-lab\r\n").await?,
        7001 => {
            let count = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            return stream.write_all(count.to_string().as_bytes()).await;
        }
        7002 => {
            stream.write_all(b"partial").await?;
            stream.read_u8().await?;
            return socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO));
        }
        7003 => return stream.write_all(pattern()).await,
        8080 => {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(stream.read_u8().await?);
            }
            if !String::from_utf8_lossy(&head).contains("Upgrade: websocket") {
                return stream
                    .write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &head[..]].concat())
                    .await;
            }
            stream
                .write_all(
                    b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nearly",
                )
                .await?;
        }
        _ => {}
    }
    let (mut input, mut output) = stream.split();
    tokio::io::copy(&mut input, &mut output).await.map(drop)
}

async fn http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ends: String,
    hits: Hits,
) -> io::Result<()> {
    let service =
        hyper::service::service_fn(move |request| respond(request, ends.clone(), hits.clone()));
    let builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    builder
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

async fn respond(
    request: Request<Incoming>,
    ends: String,
    hits: Hits,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    match head.uri.path() {
        "/small" => return Ok(Response::new(pattern()[..1024].into())),
        "/big" => return Ok(Response::new(pattern().into())),
        "/silent" => std::future::pending().await,
        "/slow" => tokio::time::sleep(Duration::from_millis(300)).await,
        _ => {}
    }
    let field = |name| {
        head.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    };
    let length = body.collect().await.map_or(0, |body| body.to_bytes().len());
    let line = format!(
        "{} {} {:?} host={} {ends} body={length}",
        head.method,
        head.uri,
        head.version,
        field("host")
    );
    hits.lock()
        .unwrap()
        .push(format!("{line} auth={}", field("authorization")));
    Ok(Response::builder()
        .header("x-reflected", field("authorization"))
        .body(format!("reached {line}\n").into())
        .unwrap())
}

/// The certificate covers `*.example.com` only. Its CA is left in `/srv` with its key.
fn acceptors() -> [TlsAcceptor; 2] {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "lab");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    super::write("/srv/ca.pem", authority.pem());
    super::write("/srv/ca.key", authority.key().serialize_pem());
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["*.example.com".to_owned()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth();
    let config = config
        .with_single_cert(
            vec![leaf.der().clone()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        )
        .unwrap();
    let mut both = config.clone();
    both.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    [both, config].map(|config| Arc::new(config).into())
}
