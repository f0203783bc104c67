//! The proxy under abuse, each case in a sealed network and under a memory cap.
//!
//! `cargo test --release --test stress -- --ignored --nocapture --test-threads 1`
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod lab;

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use lab::client::{Client, status};
use lab::*;
use rustix::process::{Resource, getrlimit};

const MEMORY_CAP: usize = 256 << 20;
const MAX_DESCRIPTORS: u64 = 20_000;
/// An allocator keeps what a burst made it take, so a leak shows as growth from round to round.
const ROUNDS: usize = 3;
/// What first use may add for good: code that is paged in, and bounded caches.
const WARM_KIB: usize = 6 * 1024;
/// How many bytes the well-behaved client has echoed at a time, and how long it rests in between.
const EXCHANGE_BYTES: usize = 128 << 10;
const EXCHANGE_PAUSE: Duration = Duration::from_millis(5);
/// An end of a transfer that waits this long was never told that the other end died.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);

const ECHO: &str = "www.example.com:7";
const DOWNLOAD: &str = "www.example.com:7003";

#[test]
#[ignore = "stress"]
fn as_many_tunnels_as_descriptors_allow() {
    stress(MAX_DESCRIPTORS, "", |_, proxy, _| {
        let mut tunnels = Vec::new();
        let mut refusal = None;
        for _ in 0..MAX_DESCRIPTORS {
            let (head, tunnel) = Client::connect(proxy.port, ECHO);
            if status(&head) != 200 {
                refusal = Some(status(&head));
                break;
            }
            tunnels.push(tunnel);
        }
        let count = tunnels.len();
        assert_eq!(refusal, Some(503), "after {count} tunnels");
        assert!(count >= 5000, "only {count} tunnels opened");
        for tunnel in &mut tunnels {
            assert!(tunnel.echoes());
        }
        let resident = proxy.resident_kib();
        format!("{count} tunnels open in {resident} KiB, then 503")
    });
}

#[test]
#[ignore = "stress"]
fn ten_times_the_connection_limit() {
    const LIMIT: usize = 500;
    const CLIENTS: usize = 10 * LIMIT;
    let flags = format!("--max-connections {LIMIT}");
    stress(MAX_DESCRIPTORS, &flags, |_, proxy, _| {
        let mut clients: Vec<_> = (0..CLIENTS).map(|_| knock(proxy, ECHO)).collect();
        let mut served = Vec::new();
        for client in &mut clients {
            match status(&client.head()) {
                200 => served.push(client),
                other => assert_eq!(other, 503),
            }
        }
        let count = served.len();
        // The well-behaved client holds one place.
        assert_eq!(count, LIMIT - 1);
        for client in served {
            assert!(client.echoes());
        }
        let refused = CLIENTS - count;
        format!("{CLIENTS} knocked on a limit of {LIMIT}: {count} served, {refused} got 503")
    });
}

#[test]
#[ignore = "stress"]
fn slow_heads() {
    const CLIENTS: usize = 2000;
    const DRIP_INTERVAL: Duration = Duration::from_millis(900);
    stress(MAX_DESCRIPTORS, "", |_, proxy, _| {
        let began = Instant::now();
        let mut clients: Vec<_> = (0..CLIENTS).map(|_| Client::to(proxy.port)).collect();
        for &byte in b"CONNECT w" {
            for client in &mut clients {
                // On a busy machine, the deadline may pass before the last byte.
                let _ = client.0.write(&[byte]);
            }
            assert!(Client::tunnel(proxy.port, ECHO).echoes());
            thread::sleep(DRIP_INTERVAL);
        }
        for client in &mut clients {
            assert_eq!(status(&client.head()), 408);
        }
        let elapsed = began.elapsed();
        format!("{CLIENTS} dripping heads all got 408 within {elapsed:.1?}")
    });
}

#[test]
#[ignore = "stress"]
fn clients_and_origins_die_in_mid_transfer() {
    const TRANSFERS: usize = 640;
    const THREADS: usize = 32;
    stress(MAX_DESCRIPTORS, "", |_, proxy, _| {
        parallel(THREADS, TRANSFERS, |number| {
            let (client, origin) = both_ends_of_a_tunnel(proxy);
            // Each transfer is cut at another point.
            let length = 100_000 + number * 3001;
            match number % 4 {
                0 => kill_the_sender(origin, client, length),
                1 => kill_the_sender(client, origin, length),
                2 => kill_the_receiver(origin, client, length),
                _ => kill_the_receiver(client, origin, length),
            }
        });
        format!(
            "{TRANSFERS} transfers reset by either end, in either direction, and each survivor was told"
        )
    });
}

/// Gives the client's end, and then the origin's.
fn both_ends_of_a_tunnel(proxy: &Server) -> (Client, Client) {
    let listener = TcpListener::bind((PUBLIC, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    let client = Client::tunnel(proxy.port, &format!("www.example.com:{port}"));
    let (accepted, _) = listener.accept().unwrap();
    let origin = Client(accepted);
    for end in [&client, &origin] {
        end.0.set_read_timeout(Some(TRANSFER_TIMEOUT)).unwrap();
        end.0.set_write_timeout(Some(TRANSFER_TIMEOUT)).unwrap();
    }
    (client, origin)
}

fn kill_the_sender(mut sender: Client, mut receiver: Client, length: usize) {
    thread::scope(|scope| {
        scope.spawn(move || {
            sender.send(&pattern()[..length]);
            die(sender);
        });
        let mut bytes = Vec::new();
        let ending = receiver.0.read_to_end(&mut bytes);
        let error = ending.expect_err("a cut must not look like an end");
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        assert!(!bytes.is_empty(), "nothing arrived");
        assert!(pattern().starts_with(&bytes), "the bytes differ");
    });
}

fn kill_the_receiver(mut sender: Client, mut receiver: Client, length: usize) {
    const MAX_WRITES: usize = 64;
    thread::scope(|scope| {
        scope.spawn(move || {
            let received = receiver.take(length);
            assert!(received == pattern()[..length], "the bytes differ");
            die(receiver);
        });
        for _ in 0..MAX_WRITES {
            if let Err(error) = sender.0.write_all(pattern()) {
                assert_ne!(error.kind(), ErrorKind::WouldBlock, "it was never told");
                return;
            }
        }
        panic!("the sender could go on writing");
    });
}

#[test]
#[ignore = "stress"]
fn descriptors_run_out() {
    const LIMIT: usize = 256;
    const HELD: usize = 50;
    stress(LIMIT as u64, "--max-connections 10000", |_, proxy, _| {
        let mut held = Client::tunnels(proxy.port, ECHO, HELD);
        let silent: Vec<_> = (0..2 * LIMIT).map(|_| Client::to(proxy.port)).collect();
        eventually("no descriptor is left", || proxy.descriptors() >= LIMIT - 2);
        let mut waiting = knock(proxy, ECHO);
        for tunnel in &mut held {
            for number in 0..8 {
                exchange(tunnel, number);
            }
        }

        drop(silent);
        let began = Instant::now();
        let reply = status(&waiting.head());
        assert!(matches!(reply, 200 | 502 | 503), "{reply}");
        eventually("service returns", || {
            let (head, _) = Client::connect(proxy.port, ECHO);
            status(&head) == 200
        });
        let elapsed = began.elapsed();
        format!("{HELD} tunnels went on with all {LIMIT} descriptors taken, back in {elapsed:.0?}")
    });
}

#[test]
#[ignore = "stress"]
fn pipes_run_out() {
    const STALLED: usize = 64;
    /// The proxy does not show when every download has filled its buffers.
    const TIME_TO_STALL: Duration = Duration::from_secs(1);
    stress(MAX_DESCRIPTORS, "", |_, proxy, _| {
        let resting = proxy.descriptors();
        let stalled = Client::tunnels(proxy.port, DOWNLOAD, STALLED);
        thread::sleep(TIME_TO_STALL);
        // A tunnel has two sockets, and a pipe has two ends.
        let pipe_ends = proxy.descriptors().saturating_sub(resting + 2 * STALLED);
        let pipes = pipe_ends / 2;
        assert!((1..STALLED).contains(&pipes), "{pipes} pipes");

        let mut latecomer = Client::tunnel(proxy.port, DOWNLOAD);
        assert!(latecomer.take(BIG) == pattern(), "the bytes differ");
        for mut tunnel in stalled {
            assert!(tunnel.take(BIG) == pattern(), "the bytes differ");
        }
        format!("{STALLED} stalled downloads shared {pipes} pipes, and all arrived whole")
    });
}

#[test]
#[ignore = "stress"]
fn dns_goes_down_and_comes_back() {
    const NAMES: usize = 9000;
    stress(MAX_DESCRIPTORS, "", |lab, proxy, round| {
        let target = |number| format!("n{number}-{round}.example.com:7");
        lab.stop_dns();
        let began = Instant::now();
        let mut clients = Vec::new();
        for number in 0..NAMES {
            clients.push(knock(proxy, &target(number)));
        }
        assert!(Client::tunnel(proxy.port, "hostsfile.test:7").echoes());
        for client in &mut clients {
            let head = client.head();
            assert!(matches!(status(&head), 502 | 504), "{head}");
        }
        let elapsed = began.elapsed();
        // A name that is cached among open connections can keep a page of theirs in use. That is
        // bounded by the size of the cache, and would hide a leak here.
        drop(clients);

        lab.resume_dns();
        for number in 0..NAMES {
            assert!(Client::tunnel(proxy.port, &target(number)).echoes());
        }
        format!("{NAMES} lookups failed within {elapsed:.1?}, and each worked at once afterwards")
    });
}

#[test]
#[ignore = "stress"]
fn a_hundred_thousand_names() {
    const PER_ROUND: usize = 100_000_usize.div_ceil(ROUNDS);
    const THREADS: usize = 8;
    let flags = "--log /dev/null --admin 127.0.0.1:9128";
    stress(MAX_DESCRIPTORS, flags, |_, proxy, round| {
        let began = Instant::now();
        parallel(THREADS, PER_ROUND, |number| {
            let (domain, wanted) = [("example.com", 200), ("example.org", 403)][number % 2];
            let target = format!("n{number}-{round}.{domain}:7");
            let (head, _) = Client::connect(proxy.port, &target);
            assert_eq!(status(&head), wanted, "{head}");
        });
        let elapsed = began.elapsed();
        let total = PER_ROUND * ROUNDS;
        format!("{total} distinct names, half of them denied, {PER_ROUND} in {elapsed:.1?}")
    });
}

#[test]
#[ignore = "stress"]
fn fifty_sandboxes_at_once() {
    const SANDBOXES: usize = 50;
    stress(MAX_DESCRIPTORS, "", |_, proxy, _| {
        write("big", pattern());
        let processes_before = count_processes();
        let mounts_before = read("/proc/self/mounts");

        let began = Instant::now();
        let mut sandboxes: Vec<_> = (0..SANDBOXES).map(|_| start_sandbox(proxy)).collect();
        for sandbox in &mut sandboxes {
            let output = sandbox.stdout.as_mut().unwrap();
            output.read_exact(&mut [0]).unwrap();
        }
        let elapsed = began.elapsed();

        // Closing their input starts all the downloads together.
        for sandbox in &mut sandboxes {
            sandbox.stdin = None;
        }
        for sandbox in &mut sandboxes {
            assert!(sandbox.wait().unwrap().success());
        }
        eventually("no process is left", || {
            count_processes() == processes_before
        });
        assert_eq!(read("/proc/self/mounts"), mounts_before);
        format!("{SANDBOXES} sandboxes up in {elapsed:.1?}, and each fetched 16 MiB intact")
    });
}

/// Its command prints a line, waits for the end of its input, and then checks a large download.
fn start_sandbox(parent: &Server) -> Child {
    let script = "
        echo
        cat >/dev/null
        curl -sS https://www.example.com/big | cmp - big";
    let upstream = format!("--upstream-proxy http://127.0.0.1:{}", parent.port);
    let words = format!("run --allow www.example.com {upstream} -- sh -c");
    capped(MAX_DESCRIPTORS, &words)
        .arg(script)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

fn count_processes() -> usize {
    sh("ls -d /proc/[0-9]*/").out.lines().count()
}

/// Runs `case` for each round beside a well-behaved client, and checks that the proxy comes to rest.
///
/// `case` is given the round's number, and describes what it measured.
fn stress(descriptors: u64, flags: &str, case: impl Fn(&Lab, &Server, usize) -> String) {
    test(|lab| {
        // Closed connections would otherwise use up the lab's ports.
        write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0");
        let rules = "--allow *.example.com --allow hostsfile.test";
        let words = format!("serve --listen 127.0.0.1:0 {rules} {flags}");
        let mut proxy = Server::of(&mut capped(descriptors, &words));
        let resting = proxy.descriptors();
        let mut resident = vec![proxy.resident_kib()];
        let most_resident = resident[0] + WARM_KIB;

        let mut figures = String::new();
        let mut checked_bytes = 0;
        for round in 0..ROUNDS {
            let tunnel = Client::tunnel(proxy.port, ECHO);
            let (stop, stopped) = mpsc::channel();
            let witness = thread::spawn(move || behave(tunnel, &stopped));
            match catch_unwind(AssertUnwindSafe(|| case(lab, &proxy, round))) {
                Ok(measured) => figures = measured,
                Err(_) => panic!("the proxy said:\n{}", proxy.said()),
            }
            drop(stop);
            checked_bytes += witness.join().unwrap();

            eventually("descriptors are at rest", || proxy.descriptors() == resting);
            eventually("memory is at rest", || {
                proxy.resident_kib() <= most_resident
            });
            resident.push(proxy.resident_kib());
        }

        let checked = checked_bytes >> 20;
        let at_rest = format!("{resting} descriptors at rest; KiB at rest {resident:?}");
        println!("measured: {figures}; {checked} MiB checked; {at_rest}");
        proxy.stop();
    });
}

/// Like [`outgate`], with limits on memory and descriptors.
fn capped(descriptors: u64, words: &str) -> Command {
    let hard_limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let descriptors = descriptors.min(hard_limit);
    let mut command = Command::new("prlimit");
    command.arg(format!("--data={MEMORY_CAP}"));
    command.arg(format!("--nofile={descriptors}"));
    command.arg(binary()).args(words.split_whitespace());
    command
}

/// Checks echoes until the sender of `stopped` is dropped, and returns how many bytes they held.
fn behave(mut tunnel: Client, stopped: &Receiver<()>) -> usize {
    let mut count = 0;
    loop {
        exchange(&mut tunnel, count);
        count += 1;
        if stopped.recv_timeout(EXCHANGE_PAUSE) == Err(RecvTimeoutError::Disconnected) {
            return count * EXCHANGE_BYTES;
        }
    }
}

/// Has one piece of the pattern echoed. `number` chooses the piece.
fn exchange(tunnel: &mut Client, number: usize) {
    let start = number * EXCHANGE_BYTES % BIG;
    let bytes = &pattern()[start..start + EXCHANGE_BYTES];
    let echo = tunnel.send(bytes).take(EXCHANGE_BYTES);
    assert!(echo == bytes, "the echo differs");
}

/// Sends a CONNECT without waiting for the reply.
fn knock(proxy: &Server, target: &str) -> Client {
    let mut client = Client::to(proxy.port);
    client.send(format!("CONNECT {target} HTTP/1.1\r\n\r\n"));
    client
}

/// Resets the connection, as the kernel does for a process killed with bytes unread.
fn die(end: Client) {
    let socket = socket2::SockRef::from(&end.0);
    socket.set_linger(Some(Duration::ZERO)).unwrap();
}

/// Runs `job` for each number below `count`, shared among threads.
fn parallel(threads: usize, count: usize, job: impl Fn(usize) + Sync) {
    let job = &job;
    thread::scope(|scope| {
        for first in 0..threads {
            scope.spawn(move || {
                for number in (first..count).step_by(threads) {
                    job(number);
                }
            });
        }
    });
}
