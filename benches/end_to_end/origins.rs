//! Two origins for bulk transfers, beside the lab's.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rcgen::{CertificateParams, Issuer, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::lab::{self, BIG, PUBLIC, pattern};

/// Sends until the client leaves.
pub(crate) const FLOOD: &str = "www.example.com:7010";
/// One response of [`DOWNLOAD_BYTES`].
pub(crate) const DOWNLOAD: &str = "https://www.example.com:7011/";
pub(crate) const DOWNLOAD_BYTES: usize = 1 << 30;

pub(crate) fn start() {
    lab::write("/srv/flood", pattern());
    listen(7010, flood);
    let config = tls();
    listen(7011, move |stream| download(stream, config.clone()));
}

fn listen(port: u16, serve: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) {
    let listener = TcpListener::bind((PUBLIC, port)).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    });
}

/// Waits for a byte first, so that none arrives with the proxy's reply.
fn flood(stream: TcpStream) -> io::Result<()> {
    let file = File::open("/srv/flood")?;
    stream.peek(&mut [0])?;
    loop {
        rustix::fs::sendfile(&stream, &file, Some(&mut 0), BIG)?;
    }
}

fn download(stream: TcpStream, config: Arc<ServerConfig>) -> io::Result<()> {
    let mut stream = StreamOwned::new(
        ServerConnection::new(config).map_err(io::Error::other)?,
        stream,
    );
    BufReader::new(&mut stream)
        .lines()
        .map_while(Result::ok)
        .find(String::is_empty);
    write!(
        stream,
        "HTTP/1.1 200 OK\r\nContent-Length: {DOWNLOAD_BYTES}\r\n\r\n"
    )?;
    (0..DOWNLOAD_BYTES / BIG).try_for_each(|_| stream.write_all(pattern()))?;
    stream.flush()
}

fn tls() -> Arc<ServerConfig> {
    let authority_key = KeyPair::from_pem(&lab::read("/srv/ca.key")).unwrap();
    let authority = Issuer::from_ca_cert_pem(&lab::read("/srv/ca.pem"), authority_key).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["www.example.com".to_owned()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    let config = ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(
        vec![leaf.der().clone()],
        PrivateKeyDer::Pkcs8(key.serialize_der().into()),
    );
    Arc::new(config.unwrap())
}

/// Asks a connection to [`FLOOD`] to begin.
pub(crate) fn begin(mut stream: TcpStream) -> TcpStream {
    stream.write_all(b"g").unwrap();
    stream
}
