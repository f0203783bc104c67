//! The proxy under abuse, each case in a sealed network and under a memory cap.
//!
//! `cargo test --release --test stress -- --ignored --nocapture --test-threads 1`
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod lab;

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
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
const ECHO: &str = "www.example.com:7";
const DOWNLOAD: &str = "www.example.com:7003";

#[test]
#[ignore = "stress"]
fn as_many_tunnels_as_descriptors_allow() {
    stress(MAX_DESCRIPTORS, "", |_, proxy, _| {
        let mut tunnels = Vec::new();
        let refusal = (0..MAX_DESCRIPTORS).find_map(|_| match Client::connect(proxy.port, ECHO) {
            (head, _) if status(&head) != 200 => Some(status(&head)),
            (_, tunnel) => {
                tunnels.push(tunnel);
                None
            }
        });
        assert!(
            refusal == Some(503) && tunnels.len() >= 5000,
            "{refusal:?} after {}",
            tunnels.len()
        );
        assert!(tunnels.iter_mut().all(Client::echoes));
        format!(
            "{} tunnels open in {} KiB, then 503",
            tunnels.len(),
            proxy.resident_kib()
        )
    });
}

#[test]
#[ignore = "stress"]
fn ten_times_the_connection_limit() {
    const LIMIT: usize = 500;
    stress(
        MAX_DESCRIPTORS,
        &format!("--max-connections {LIMIT}"),
        |_, proxy, _| {
            let mut clients = Vec::from_iter((0..10 * LIMIT).map(|_| knock(proxy, ECHO)));
            let replies = Vec::from_iter(clients.iter_mut().map(|client| status(&client.head())));
            let count = |code| replies.iter().filter(|&&reply| reply == code).count();
            // The well-behaved client holds one place.
            assert_eq!((count(200), count(503)), (LIMIT - 1, 9 * LIMIT + 1));
            assert!(
                clients
                    .iter_mut()
                    .zip(&replies)
                    .all(|(client, &reply)| reply != 200 || client.echoes())
            );
            format!(
                "{} knocked on a limit of {LIMIT}: {} served, {} got 503",
                replies.len(),
                count(200),
                count(503)
            )
        },
    );
}

#[test]
#[ignore = "stress"]
fn slow_heads() {
    stress(MAX_DESCRIPTORS, "", |_, proxy, _| {
        let (began, mut clients) = (
            Instant::now(),
            Vec::from_iter((0..2000).map(|_| Client::to(proxy.port))),
        );
        for byte in b"CONNECT w" {
            clients
                .iter_mut()
                .for_each(|client| drop(client.0.write(&[*byte])));
            assert!(Client::tunnel(proxy.port, ECHO).echoes());
            thread::sleep(Duration::from_millis(900));
        }
        assert!(
            clients
                .iter_mut()
                .all(|client| status(&client.head()) == 408)
        );
        format!(
            "{} dripping heads all got 408 within {:.1?}",
            clients.len(),
            began.elapsed()
        )
    });
}

#[test]
#[ignore = "stress"]
fn clients_and_origins_die_in_mid_transfer() {
    stress(MAX_DESCRIPTORS, "", |_, proxy, _| {
        let cuts = parallel(32, 640, |n| {
            let origin = TcpListener::bind((PUBLIC, 0)).unwrap();
            let client = Client::tunnel(
                proxy.port,
                &format!("www.example.com:{}", origin.local_addr().unwrap().port()),
            );
            let origin = Client(origin.accept().unwrap().0);
            let (mut sender, mut receiver) = if n % 2 == 0 {
                (origin, client)
            } else {
                (client, origin)
            };
            sender
                .0
                .set_write_timeout(Some(Duration::from_secs(30)))
                .unwrap();
            receiver
                .0
                .set_read_timeout(Some(Duration::from_secs(30)))
                .unwrap();
            let (length, sender_dies) = (100_000 + n * 3001, n % 4 < 2);
            thread::scope(|scope| {
                scope.spawn(move || {
                    if sender_dies {
                        sender.send(&pattern()[..length]);
                        return die(sender);
                    }
                    let error = (0..64)
                        .find_map(|_| sender.0.write_all(pattern()).err())
                        .unwrap();
                    assert_ne!(
                        error.kind(),
                        ErrorKind::WouldBlock,
                        "the sender was never told"
                    );
                });
                assert!(receiver.take(1) == pattern()[..1]);
                if sender_dies {
                    let mut bytes = Vec::new();
                    let ended = receiver
                        .0
                        .read_to_end(&mut bytes)
                        .map_err(|error| error.kind());
                    assert_eq!(
                        ended,
                        Err(ErrorKind::ConnectionReset),
                        "a cut must not look like an end"
                    );
                    assert!(pattern()[1..].starts_with(&bytes));
                } else {
                    assert!(receiver.take(length) == pattern()[1..=length]);
                    die(receiver);
                }
            });
        });
        format!(
            "{cuts} transfers reset by either end, in either direction, and each survivor was told"
        )
    });
}

#[test]
#[ignore = "stress"]
fn descriptors_run_out() {
    const LIMIT: usize = 256;
    stress(LIMIT as u64, "--max-connections 10000", |_, proxy, _| {
        let mut held = Vec::from_iter((0..50).map(|_| Client::tunnel(proxy.port, ECHO)));
        let silent = Vec::from_iter((0..2 * LIMIT).map(|_| Client::to(proxy.port)));
        eventually("no descriptor is left", || proxy.descriptors() >= LIMIT - 2);
        let mut waiting = knock(proxy, ECHO);
        held.iter_mut()
            .for_each(|tunnel| (0..8).for_each(|n| exchange(tunnel, n)));
        drop(silent);
        let (began, reply) = (Instant::now(), status(&waiting.head()));
        assert!(matches!(reply, 200 | 502 | 503), "{reply}");
        eventually("service returns", || {
            status(&Client::connect(proxy.port, ECHO).0) == 200
        });
        format!(
            "{} tunnels went on with all {LIMIT} descriptors taken, back in {:.0?}",
            held.len(),
            began.elapsed()
        )
    });
}

#[test]
#[ignore = "stress"]
fn pipes_run_out() {
    stress(MAX_DESCRIPTORS, "", |_, proxy, _| {
        let before = proxy.descriptors();
        let mut stalled = Vec::from_iter((0..64).map(|_| Client::tunnel(proxy.port, DOWNLOAD)));
        thread::sleep(Duration::from_secs(1));
        let pipes = proxy
            .descriptors()
            .saturating_sub(before + 2 * stalled.len())
            / 2;
        assert!((1..stalled.len()).contains(&pipes), "{pipes} pipes");
        assert!(Client::tunnel(proxy.port, DOWNLOAD).take(BIG) == pattern());
        assert!(
            stalled
                .iter_mut()
                .all(|tunnel| tunnel.take(BIG) == pattern())
        );
        format!(
            "{} stalled downloads shared {pipes} pipes, and all arrived whole",
            stalled.len()
        )
    });
}

#[test]
#[ignore = "stress"]
fn dns_goes_down_and_comes_back() {
    stress(MAX_DESCRIPTORS, "", |lab, proxy, round| {
        let names = Vec::from_iter((0..9000).map(|n| format!("n{n}-{round}.example.com:7")));
        lab.dns_down.store(true, Relaxed);
        let (began, mut clients) = (
            Instant::now(),
            Vec::from_iter(names.iter().map(|name| knock(proxy, name))),
        );
        assert!(Client::tunnel(proxy.port, "hostsfile.test:7").echoes());
        for head in clients.iter_mut().map(Client::head) {
            assert!(matches!(status(&head), 502 | 504), "{head}");
        }
        let failed = began.elapsed();
        lab.dns_down.store(false, Relaxed);
        assert!(
            names
                .iter()
                .all(|name| Client::tunnel(proxy.port, name).echoes())
        );
        format!(
            "{} lookups failed within {failed:.1?}, and each worked at once afterwards",
            names.len()
        )
    });
}

#[test]
#[ignore = "stress"]
fn a_hundred_thousand_names() {
    stress(
        MAX_DESCRIPTORS,
        "--log /dev/null --admin 127.0.0.1:9128",
        |_, proxy, round| {
            let began = Instant::now();
            let names = parallel(8, 100_000_usize.div_ceil(ROUNDS), |n| {
                let (domain, wanted) = if n % 2 == 0 {
                    ("com", 200)
                } else {
                    ("org", 403)
                };
                let (head, _) =
                    Client::connect(proxy.port, &format!("n{n}-{round}.example.{domain}:7"));
                assert_eq!(status(&head), wanted, "{head}");
            });
            format!(
                "{} distinct names, half of them denied, {names} in {:.1?}",
                names * ROUNDS,
                began.elapsed()
            )
        },
    );
}

#[test]
#[ignore = "stress"]
fn fifty_sandboxes_at_once() {
    stress(MAX_DESCRIPTORS, "", |_, proxy, _| {
        write("big", pattern());
        let traces = || {
            (
                sh("ls -d /proc/[0-9]*/").out.lines().count(),
                read("/proc/self/mounts"),
            )
        };
        let (before, began) = (traces(), Instant::now());
        let words = format!(
            "run --allow www.example.com --upstream-proxy http://127.0.0.1:{} -- sh -c",
            proxy.port
        );
        let script = "echo && ! read _ && curl -sS https://www.example.com/big | cmp - big";
        let start = |_| {
            capped(MAX_DESCRIPTORS, &words)
                .arg(script)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
        };
        let mut sandboxes = Vec::from_iter((0..50).map(start).map(Result::unwrap));
        sandboxes.iter_mut().for_each(|sandbox| {
            sandbox
                .stdout
                .as_mut()
                .unwrap()
                .read_exact(&mut [0])
                .unwrap()
        });
        let up = began.elapsed();
        sandboxes
            .iter_mut()
            .for_each(|sandbox| drop(sandbox.stdin.take()));
        assert!(
            sandboxes
                .iter_mut()
                .all(|sandbox| sandbox.wait().unwrap().success())
        );
        eventually("no process or mount is left", || traces() == before);
        format!(
            "{} sandboxes up in {up:.1?}, and each fetched 16 MiB intact",
            sandboxes.len()
        )
    });
}

/// Runs `case` for each round beside a well-behaved client, and checks that the proxy comes to rest.
fn stress(descriptors: u64, flags: &str, case: impl Fn(&Lab, &Server, usize) -> String) {
    test(|lab| {
        // Closed connections would otherwise use up the lab's ports.
        write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0");
        let words = format!(
            "serve --listen 127.0.0.1:0 --allow *.example.com --allow hostsfile.test {flags}"
        );
        let mut proxy = Server::of(&mut capped(descriptors, &words));
        let (resting, mut resident) = (proxy.descriptors(), vec![proxy.resident_kib()]);
        let (mut figures, mut checked) = (String::new(), 0);
        for round in 0..ROUNDS {
            let (tunnel, (running, stopped)) = (Client::tunnel(proxy.port, ECHO), mpsc::channel());
            let witness = thread::spawn(move || behave(tunnel, &stopped));
            let outcome = catch_unwind(AssertUnwindSafe(|| case(lab, &proxy, round)));
            figures = outcome.unwrap_or_else(|_| panic!("the proxy said:\n{}", proxy.said()));
            drop(running);
            checked += witness.join().unwrap();
            eventually("descriptors return to rest", || {
                proxy.descriptors() == resting
            });
            eventually("memory returns to rest", || {
                proxy.resident_kib() <= resident[0] + WARM_KIB
            });
            resident.push(proxy.resident_kib());
        }
        let checked = checked >> 20;
        println!(
            "measured: {figures}; {checked} MiB checked; {resting} descriptors at rest; KiB at rest {resident:?}"
        );
        proxy.stop();
    });
}

fn capped(descriptors: u64, words: &str) -> Command {
    let descriptors = descriptors.min(getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX));
    let mut command = Command::new("prlimit");
    command.args([
        format!("--data={MEMORY_CAP}"),
        format!("--nofile={descriptors}"),
    ]);
    command.arg(binary()).args(words.split_whitespace());
    command
}

const EXCHANGE: usize = 128 << 10;

/// Checks echoes until told to stop, and returns how many bytes they held.
fn behave(mut tunnel: Client, stopped: &Receiver<()>) -> usize {
    let mut count = 0;
    loop {
        exchange(&mut tunnel, count);
        count += 1;
        if stopped.recv_timeout(Duration::from_millis(5)) != Err(RecvTimeoutError::Timeout) {
            return count * EXCHANGE;
        }
    }
}

fn exchange(tunnel: &mut Client, n: usize) {
    let bytes = &pattern()[n * EXCHANGE % BIG..][..EXCHANGE];
    assert!(
        tunnel.send(bytes).take(EXCHANGE) == bytes,
        "the echo differs"
    );
}

/// Sends a CONNECT without waiting for the reply.
fn knock(proxy: &Server, target: &str) -> Client {
    let mut client = Client::to(proxy.port);
    client.send(format!("CONNECT {target} HTTP/1.1\r\n\r\n"));
    client
}

/// Resets the connection, as the kernel does for a process killed with bytes unread.
fn die(end: Client) {
    socket2::SockRef::from(&end.0)
        .set_linger(Some(Duration::ZERO))
        .unwrap();
}

/// Shares the numbers below `count` among threads, and returns it.
fn parallel(threads: usize, count: usize, job: impl Fn(usize) + Sync) -> usize {
    thread::scope(|scope| {
        for first in 0..threads {
            let job = &job;
            scope.spawn(move || (first..count).step_by(threads).for_each(job));
        }
    });
    count
}
