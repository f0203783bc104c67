//! The clients. Each measure is one round long, and any wrong answer ends the benchmark.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::net::{RecvFlags, recv};

use crate::lab::client::{Client, status};

const ROUND: Duration = Duration::from_secs(1);
const CLIENTS: usize = 16;
const STREAMS: usize = 4;
pub(crate) const ECHO: &str = "www.example.com:7";

/// How much `step` does each second, summed over threads that each have a state from `start`.
pub(crate) fn rate<S: Send>(
    threads: usize,
    start: impl Fn() -> S,
    step: impl Fn(&mut S) -> usize + Sync,
) -> f64 {
    let (states, began) = (
        Vec::from_iter((0..threads).map(|_| start())),
        Instant::now(),
    );
    let work = |mut state| {
        std::iter::from_fn(|| (began.elapsed() < ROUND).then(|| step(&mut state))).sum::<usize>()
    };
    let done: usize = std::thread::scope(|scope| {
        let workers = Vec::from_iter(
            states
                .into_iter()
                .map(|state| scope.spawn(move || work(state))),
        );
        workers
            .into_iter()
            .map(|worker| worker.join().unwrap())
            .sum()
    });
    done as f64 / began.elapsed().as_secs_f64()
}

/// The kernel discards the bytes uncopied, so that the client is not the bottleneck.
pub(crate) fn gigabytes(open: impl Fn() -> TcpStream) -> f64 {
    let bytes = rate(
        STREAMS,
        || (open(), vec![0_u8; 1 << 20]),
        |(stream, buffer)| {
            let (_, count) = recv(&*stream, &mut buffer[..], RecvFlags::TRUNC).unwrap();
            assert!(count > 0, "the stream ended");
            count
        },
    );
    bytes / 1e9
}

/// Each tunnel is opened, carries one exchange, and is closed.
pub(crate) fn tunnels(port: u16) -> f64 {
    let step = |(): &mut ()| {
        assert!(tunnel(port, ECHO).echoes());
        1
    };
    rate(CLIENTS, || (), step)
}

/// Plain HTTP requests for 1 KiB, on one connection for as long as the proxy keeps it.
pub(crate) fn requests(port: u16) -> f64 {
    let open = || BufReader::new(Client::to(port).0);
    rate(CLIENTS, open, |connection| {
        if request(connection).is_none() {
            *connection = open();
            request(connection).unwrap();
        }
        1
    })
}

/// Reads the reply in bulk, where the lab's client spends a system call on each byte.
pub(crate) fn tunnel(port: u16, target: &str) -> Client {
    let mut client = Client::to(port);
    client.send(format!(
        "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n"
    ));
    read_head(&mut BufReader::new(&client.0)).unwrap();
    client
}

fn request(connection: &mut BufReader<TcpStream>) -> Option<()> {
    let head = b"GET http://www.example.com/small HTTP/1.1\r\nHost: www.example.com\r\n\r\n";
    connection.get_mut().write_all(head).ok()?;
    read_head(connection)?;
    connection.read_exact(&mut [0; 1024]).ok()
}

fn read_head(reader: &mut impl BufRead) -> Option<()> {
    let mut head = String::with_capacity(512);
    while !head.ends_with("\r\n\r\n") {
        reader
            .read_line(&mut head)
            .ok()
            .filter(|&count| count > 0)?;
    }
    assert_eq!(status(&head), 200, "{head}");
    Some(())
}
