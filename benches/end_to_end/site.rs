//! An origin that serves files from memory over HTTP/1 and HTTP/2, among them a registry for npm.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA512, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::lab::{self, PUBLIC, pattern};
use crate::{delay, origins};

pub(crate) const HOST: &str = "www.example.com";
pub(crate) const NEAR: u16 = 7012;
/// The same site, behind [`delay`].
pub(crate) const FAR: u16 = 7013;
const PACKAGES: usize = 300;

/// Each path's contents.
type Files = HashMap<String, Bytes>;

/// Serves `/1KiB`, `/16MiB`, `/64MiB` and the packages, until the process ends.
pub(crate) fn start() {
    let mut files = Files::new();
    files.insert("/1KiB".into(), pattern()[..1024].into());
    files.insert("/16MiB".into(), pattern().into());
    files.insert("/64MiB".into(), pattern().repeat(4).into());
    for name in package_names() {
        publish(&name, &mut files);
    }
    // `--registry npm` fetches this one to learn the registry's hosts.
    publish("is-number", &mut files);

    let listener = std::net::TcpListener::bind((PUBLIC, NEAR)).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    std::thread::spawn(move || runtime.block_on(accept(listener, Arc::new(files))));
    origins::listen(FAR, |client| delay::relay(client, NEAR));
}

pub(crate) fn package_names() -> impl Iterator<Item = String> {
    (0..PACKAGES).map(|number| format!("part-{number}"))
}

/// Adds a package with one release, which is years old.
fn publish(name: &str, files: &mut Files) {
    let mut release = json!({ "name": name, "version": "1.0.0" });
    lab::write("/srv/pack/package/package.json", release.to_string());
    lab::write("/srv/pack/package/index.js", "module.exports = 42");
    lab::sh("tar -czf /srv/pack/archive -C /srv/pack package").ok();
    let archive = std::fs::read("/srv/pack/archive").unwrap();

    let path = format!("/{name}/-/{name}-1.0.0.tgz");
    let hash = BASE64_STANDARD.encode(digest(&SHA512, &archive));
    release["dist"] = json!({
        "tarball": format!("https://{HOST}:{NEAR}{path}"),
        "integrity": format!("sha512-{hash}"),
    });
    let listing = json!({
        "name": name,
        "dist-tags": { "latest": "1.0.0" },
        "versions": { "1.0.0": release },
        "time": { "1.0.0": "2020-01-01T00:00:00.000Z" },
    });
    files.insert(format!("/{name}"), listing.to_string().into());
    files.insert(path, archive.into());
}

async fn accept(listener: std::net::TcpListener, files: Arc<Files>) -> io::Result<()> {
    let mut config = lab::tls::server_config();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(serve(stream, acceptor.clone(), files.clone()));
    }
}

async fn serve(stream: TcpStream, acceptor: TlsAcceptor, files: Arc<Files>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = acceptor.accept(stream).await?;
    let service = service_fn(|request| {
        let response = respond(&request, &files);
        async { Ok::<_, Infallible>(response) }
    });
    auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

fn respond(request: &Request<Incoming>, files: &Files) -> Response<Full<Bytes>> {
    let path = request.uri().path();
    let Some(file) = files.get(path) else {
        let missing = Response::builder().status(StatusCode::NOT_FOUND);
        return missing.body(Full::default()).unwrap();
    };
    let mut response = Response::builder();
    if file.starts_with(b"{") {
        response = response.header("content-type", "application/json");
    }
    response.body(file.clone().into()).unwrap()
}
