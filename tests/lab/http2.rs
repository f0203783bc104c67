//! An HTTP/2 client and origin that control each stream.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use hyper::Request;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::checks::PATIENCE;
use super::{PUBLIC, client, tls};

/// The port of an [`Origin`].
pub const ORIGIN_PORT: u16 = 9443;
const HOST: &str = "www.example.com";
/// The client's own window must never be what stalls a stream.
const CONNECTION_WINDOW: u32 = 1 << 30;
const MAX_HEAD: u32 = 1 << 20;

/// One connection to `www.example.com`, through a proxy that inspects it with the lab's root.
pub struct Client {
    sender: SendRequest<Bytes>,
    port: u16,
}

/// A listener for `www.example.com` on [`ORIGIN_PORT`].
pub struct Origin(TcpListener);

/// A request that has reached an [`Origin`], and the way to answer it.
pub type Exchange = (Request<RecvStream>, SendResponse<Bytes>);

/// Runs `test`, and fails if it is stuck.
pub fn block_on<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let limited = async { tokio::time::timeout(PATIENCE * 2, test).await };
    runtime.block_on(limited).expect("the test is stuck")
}

/// Reads a whole body.
pub async fn read_body(mut body: RecvStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some(data) = body.data().await {
        let data = data.unwrap();
        body.flow_control().release_capacity(data.len()).unwrap();
        bytes.extend_from_slice(&data);
    }
    bytes
}

/// Sends `bytes` as fast as the peer's window allows, and returns once the last has been let in.
pub async fn send_body(stream: &mut SendStream<Bytes>, mut bytes: &'static [u8]) {
    while !bytes.is_empty() {
        stream.reserve_capacity(bytes.len());
        let room = poll_fn(|cx| stream.poll_capacity(cx)).await;
        let (now, later) = bytes.split_at(room.unwrap().unwrap().min(bytes.len()));
        stream.send_data(Bytes::from_static(now), false).unwrap();
        bytes = later;
    }
}

impl Client {
    /// Opens a tunnel to `port` through the proxy on `proxy_port`, and starts TLS and HTTP/2 in it.
    pub async fn connect(proxy_port: u16, port: u16) -> Self {
        let tunnel = client::Client::tunnel(proxy_port, &format!("{HOST}:{port}")).0;
        tunnel.set_nonblocking(true).unwrap();
        let tunnel = TcpStream::from_std(tunnel).unwrap();

        let mut config = tls::client_config(rustls::ALL_VERSIONS);
        config.alpn_protocols = vec![b"h2".into()];
        let name = ServerName::try_from(HOST).unwrap();
        let connector = TlsConnector::from(Arc::new(config));
        let stream = connector.connect(name, tunnel).await.unwrap();

        let handshake = h2::client::Builder::new()
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEAD)
            .handshake(stream);
        let (sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        Self { sender, port }
    }

    /// Sends a GET.
    pub fn get(&mut self, path: &str) -> ResponseFuture {
        let request = self.request("GET", path);
        let (response, _) = self.sender.send_request(request, true).unwrap();
        response
    }

    /// Sends the head of a POST, and leaves its body to the caller.
    pub fn post(&mut self, path: &str) -> (ResponseFuture, SendStream<Bytes>) {
        let request = self.request("POST", path);
        self.sender.send_request(request, false).unwrap()
    }

    /// Sends a POST with no body, and with this `Authorization`.
    pub fn post_as(&mut self, authorization: &str, path: &str) -> ResponseFuture {
        let mut request = self.request("POST", path);
        let value = authorization.parse().unwrap();
        request.headers_mut().insert("authorization", value);
        let (response, _) = self.sender.send_request(request, true).unwrap();
        response
    }

    fn request(&self, method: &str, path: &str) -> Request<()> {
        let url = format!("https://{HOST}:{}{path}", self.port);
        Request::builder().method(method).uri(url).body(()).unwrap()
    }
}

impl Origin {
    /// Starts listening.
    pub async fn start() -> Self {
        Self(TcpListener::bind((PUBLIC, ORIGIN_PORT)).await.unwrap())
    }

    /// Accepts the next connection, and gives its requests as they come.
    pub async fn accept(&self) -> tokio::sync::mpsc::UnboundedReceiver<Exchange> {
        let handshake = h2::server::Builder::new()
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(self.accept_tls().await);
        let mut connection = handshake.await.unwrap();
        let (sender, receiver) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(Ok(exchange)) = connection.accept().await {
                sender.send(exchange).unwrap();
            }
        });
        receiver
    }

    /// Accepts the next connection, waits for a request, and says with GOAWAY that it took none.
    /// h2 cannot be made to say that, so this writes the frames itself.
    pub async fn turn_away(&self) -> TlsStream<TcpStream> {
        const PREFACE_BYTES: usize = 24;
        const HEADERS: u8 = 1;
        const EMPTY_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
        const GOAWAY: [u8; 17] = [0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

        let mut stream = self.accept_tls().await;
        stream.write_all(&EMPTY_SETTINGS).await.unwrap();
        stream.read_exact(&mut [0; PREFACE_BYTES]).await.unwrap();
        loop {
            // A frame starts with its length in three bytes, and then its type.
            let mut head = [0; 9];
            stream.read_exact(&mut head).await.unwrap();
            let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
            let mut payload = vec![0; length as usize];
            stream.read_exact(&mut payload).await.unwrap();
            if head[3] == HEADERS {
                stream.write_all(&GOAWAY).await.unwrap();
                return stream;
            }
        }
    }

    async fn accept_tls(&self) -> TlsStream<TcpStream> {
        let mut config = tls::server_config();
        config.alpn_protocols = vec![b"h2".into()];
        let (stream, _) = self.0.accept().await.unwrap();
        let acceptor = TlsAcceptor::from(Arc::new(config));
        acceptor.accept(stream).await.unwrap()
    }
}
