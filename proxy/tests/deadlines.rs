//! The proxy's deadlines, tested on tokio's paused clock.
//!
//! Left alone, a paused clock jumps ahead whenever the runtime is idle, even if it is only waiting
//! for a socket. These tests hold it still, so that time passes only when a test says so.
#![cfg(test)]

use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use outgate_proxy::matcher::{Options, Policy, Rule};
use outgate_proxy::{Listener, Proxy, Record};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};

/// How long a client has for a request head, or for a hello that it has begun.
const DEADLINE_SECONDS: u64 = 10;
/// How long an origin may be silent once its client has stopped sending.
const SILENCE_SECONDS: u64 = 5;
/// How long an origin connection is kept without a request, at most.
const MAX_IDLE_SECONDS: u64 = 30;
/// A test that takes this much real time is waiting for something that will never happen.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// Far more turns of the runtime than the proxy needs to act on what it was sent.
const TURNS_TO_SETTLE: usize = 100;

/// The start of a TLS record that announces a hello of 200 bytes.
const HALF_A_HELLO: &[u8] = &[0x16, 3, 1, 0, 200, 1, 0, 0];
const EMPTY_RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

#[test]
fn a_slow_request_head_gets_408() {
    with_still_clock(async {
        let bench = Bench::start(Options::default()).await;
        let mut client = bench.send(b"GET http://example.com/ HTTP/1.1\r\n").await;

        bench
            .expect_record_after(DEADLINE_SECONDS, "head-timeout")
            .await;
        assert!(read_head(&mut client).await.starts_with("HTTP/1.1 408"));
    });
}

#[test]
fn a_slow_head_after_a_whole_request_gets_408() {
    with_still_clock(async {
        let bench = Bench::start(Options::default()).await;
        let mut client = bench
            .send(b"GET http://example.com/ HTTP/1.1\r\n\r\n")
            .await;
        assert!(read_head(&mut client).await.starts_with("HTTP/1.1 403"));
        bench.reasons.lock().clear();
        client
            .write_all(b"GET http://example.com/ HTTP/1.1\r\n")
            .await
            .unwrap();

        bench
            .expect_record_after(DEADLINE_SECONDS, "head-timeout")
            .await;
        assert!(read_head(&mut client).await.contains("HTTP/1.1 408"));
    });
}

#[test]
fn a_hello_that_stalls_is_closed_and_never_reaches_the_origin() {
    with_still_clock(async {
        let bench = Bench::start(Options::default()).await;
        let (mut client, mut origin) = bench.open_tunnel().await;
        client.write_all(HALF_A_HELLO).await.unwrap();

        bench
            .expect_record_after(DEADLINE_SECONDS, "unreadable-hello")
            .await;
        assert_closed(&mut client).await;
        assert_closed(&mut origin).await;
    });
}

#[test]
fn an_inspected_tunnel_that_stalls_in_its_method_is_closed() {
    with_still_clock(async {
        let bench = Bench::start(inspecting()).await;
        let (mut client, mut origin) = bench.open_tunnel().await;
        client.write_all(b"GE").await.unwrap();

        bench
            .expect_record_after(DEADLINE_SECONDS, "not-inspectable")
            .await;
        assert_closed(&mut client).await;
        assert_closed(&mut origin).await;
    });
}

#[test]
fn a_quiet_tunnel_outlives_the_deadlines() {
    with_still_clock(async {
        let bench = Bench::start(Options::default()).await;
        let (mut client, mut origin) = bench.open_tunnel().await;

        // The tunnel is quiet once before its first bytes, and once after them.
        for _ in 0..2 {
            pass_seconds(3 * DEADLINE_SECONDS).await;
            client.write_u8(b'a').await.unwrap();
            assert_eq!(origin.read_u8().await.unwrap(), b'a');
            origin.write_u8(b'b').await.unwrap();
            assert_eq!(client.read_u8().await.unwrap(), b'b');
        }
    });
}

#[test]
fn a_quiet_inspected_tunnel_outlives_the_deadlines() {
    with_still_clock(async {
        let bench = Bench::start(inspecting()).await;
        let (mut client, mut origin) = bench.open_tunnel().await;
        pass_seconds(3 * DEADLINE_SECONDS).await;

        client
            .write_all(b"GET /late HTTP/1.1\r\n\r\n")
            .await
            .unwrap();
        let request = read_head(&mut origin).await;
        // The proxy adds this field, which shows that the request was inspected.
        assert!(request.starts_with("GET /late HTTP/1.1\r\nhost: 127.0.0.1:"));
        origin.write_all(EMPTY_RESPONSE).await.unwrap();
        assert!(read_head(&mut client).await.starts_with("HTTP/1.1 200"));
    });
}

#[test]
fn a_client_that_leaves_a_silent_origin_stops_counting_against_the_limit() {
    with_still_clock(async {
        let bench = Bench::start(Options::default()).await;
        let address = bench.origin.local_addr().unwrap();
        let request = format!("GET http://{address}/ HTTP/1.1\r\n\r\n");
        let client = bench.send(request.as_bytes()).await;
        let (mut origin, _) = bench.origin.accept().await.unwrap();
        read_head(&mut origin).await;

        // The proxy waits for a silent origin for as long as the client does.
        pass_seconds(3 * DEADLINE_SECONDS).await;
        assert_eq!(bench.proxy.stats().open, 1);

        drop(client);
        bench
            .expect_record_after(SILENCE_SECONDS, "allowlist")
            .await;
        assert_eq!(bench.proxy.stats().open, 0);
        assert_closed(&mut origin).await;
    });
}

#[test]
fn an_idle_origin_connection_is_closed_while_its_client_stays_busy() {
    with_still_clock(async {
        let bench = Bench::start(Options::default()).await;
        let address = bench.origin.local_addr().unwrap();
        let request = format!("GET http://{address}/ HTTP/1.1\r\n\r\n");
        let mut client = bench.send(request.as_bytes()).await;
        let (mut origin, _) = bench.origin.accept().await.unwrap();
        read_head(&mut origin).await;
        origin.write_all(EMPTY_RESPONSE).await.unwrap();
        read_head(&mut client).await;

        for _ in 0..=MAX_IDLE_SECONDS {
            let denied = b"HEAD http://example.com/ HTTP/1.1\r\n\r\n";
            client.write_all(denied).await.unwrap();
            assert!(read_head(&mut client).await.starts_with("HTTP/1.1 403"));
            pass_seconds(1).await;
        }
        assert_closed(&mut origin).await;
        assert_eq!(bench.proxy.stats().open, 1);
    });
}

#[test]
fn a_refused_upload_that_never_ends_is_cut_off() {
    with_still_clock(async {
        let bench = Bench::start(Options::default()).await;
        let head = b"PUT http://example.com/ HTTP/1.1\r\ncontent-length: 999\r\n\r\n";
        let mut client = bench.send(head).await;
        assert!(read_head(&mut client).await.starts_with("HTTP/1.1 403"));

        let mut seconds = 0;
        while client.write_u8(b'x').await.is_ok() {
            pass_seconds(1).await;
            seconds += 1;
            assert!(seconds < 2 * DEADLINE_SECONDS);
        }
        assert!(seconds >= DEADLINE_SECONDS);
    });
}

/// A proxy that allows one origin on loopback. Clients reach it over a Unix socket, where a write
/// has arrived by the time it returns.
struct Bench {
    proxy: Proxy,
    origin: TcpListener,
    /// The reason of each record that has been written.
    reasons: Arc<Mutex<Vec<&'static str>>>,
    socket_path: PathBuf,
    _folder: TempDir,
}

impl Bench {
    async fn start(options: Options) -> Self {
        let origin = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let rule = Rule::allow(&origin.local_addr().unwrap().to_string()).unwrap();
        let reasons = Arc::new(Mutex::new(Vec::new()));
        let sink = reasons.clone();
        let proxy = Proxy::builder(Policy::new([rule], options).unwrap())
            .audit(move |record: &Record| sink.lock().push(record.reason()))
            .build();

        let folder = tempfile::tempdir().unwrap();
        let socket_path = folder.path().join("proxy");
        let listener = UnixListener::bind(&socket_path).unwrap();
        tokio::spawn(proxy.serve(Listener::unix(listener)));
        Self {
            proxy,
            origin,
            reasons,
            socket_path,
            _folder: folder,
        }
    }

    /// Connects a new client, which sends `bytes`.
    async fn send(&self, bytes: &[u8]) -> UnixStream {
        let mut client = UnixStream::connect(&self.socket_path).await.unwrap();
        client.write_all(bytes).await.unwrap();
        client
    }

    /// Returns the client's end of a new tunnel, and the origin's.
    async fn open_tunnel(&self) -> (UnixStream, TcpStream) {
        let address = self.origin.local_addr().unwrap();
        let request = format!("CONNECT {address} HTTP/1.1\r\n\r\n");
        let mut client = self.send(request.as_bytes()).await;
        assert!(read_head(&mut client).await.starts_with("HTTP/1.1 200"));
        let (origin, _) = self.origin.accept().await.unwrap();
        (client, origin)
    }

    /// Checks that there is no record a second before the time is up, and one a second after.
    async fn expect_record_after(&self, seconds: u64, reason: &str) {
        pass_seconds(seconds - 1).await;
        assert!(self.reasons.lock().is_empty());
        pass_seconds(2).await;
        assert_eq!(*self.reasons.lock(), [reason]);
    }
}

/// Under a download-only policy, every tunnel is inspected.
fn inspecting() -> Options {
    let mut options = Options::default();
    options.download_only = true;
    options
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn with_still_clock(test: impl Future<Output = ()>) {
    // tokio does not move a paused clock by itself while a blocking task runs. This task ends when
    // the sender is dropped with the test, or else when the test is stuck.
    let (_running, finished) = mpsc::channel::<()>();
    let watchdog = tokio::task::spawn_blocking(move || finished.recv_timeout(STUCK_AFTER));
    tokio::select! {
        biased;
        _ = watchdog => panic!("the test is stuck"),
        () = test => {}
    }
}

/// Moves the clock a second at a time, and lets the proxy act before and after each step.
async fn pass_seconds(seconds: u64) {
    settle().await;
    for _ in 0..seconds {
        tokio::time::advance(Duration::from_secs(1)).await;
        settle().await;
    }
}

/// On each turn, the runtime polls its sockets and runs every task that is ready.
async fn settle() {
    for _ in 0..TURNS_TO_SETTLE {
        tokio::task::yield_now().await;
    }
}

/// Reads up to and including the next empty line.
async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

/// Checks that the connection ends, cleanly or by a reset, with no further byte.
async fn assert_closed(stream: &mut (impl AsyncRead + Unpin)) {
    assert!(stream.read_u8().await.is_err());
}
