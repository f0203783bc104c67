//! Two origins for bulk transfers, beside the lab's.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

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
    let config = Arc::new(lab::tls::server_config());
    listen(7011, move |stream| download(stream, config.clone()));
}

pub(crate) fn listen(
    port: u16,
    serve: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static,
) {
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
    let connection = ServerConnection::new(config).map_err(io::Error::other)?;
    let mut stream = StreamOwned::new(connection, stream);
    // The request's head ends with an empty line.
    for line in BufReader::new(&mut stream).lines() {
        if line?.is_empty() {
            break;
        }
    }
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {DOWNLOAD_BYTES}\r\n\r\n");
    stream.write_all(head.as_bytes())?;
    for _ in 0..DOWNLOAD_BYTES / BIG {
        stream.write_all(pattern())?;
    }
    stream.flush()
}

/// Asks a connection to [`FLOOD`] to begin.
pub(crate) fn begin(mut stream: TcpStream) -> TcpStream {
    stream.write_all(b"g").unwrap();
    stream
}
