//! The clients. Each measure is one round long, and any wrong answer ends the benchmark.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::net::{RecvFlags, recv};

use crate::lab::client::{Client, status};

const ROUND: Duration = Duration::from_secs(1);
const CLIENTS: usize = 16;
const STREAMS: usize = 4;
const READ_BYTES: usize = 1 << 20;
pub(crate) const ECHO: &str = "www.example.com:7";

/// How much the `workers` do each second, in all. Each has a thread, and is called again and again.
///
/// A worker does one step of the work, and returns how much that was.
pub(crate) fn rate(workers: Vec<impl FnMut() -> usize + Send>) -> f64 {
    let began = Instant::now();
    let mut total = 0;
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for mut step in workers {
            threads.push(scope.spawn(move || {
                let mut done = 0;
                while began.elapsed() < ROUND {
                    done += step();
                }
                done
            }));
        }
        for thread in threads {
            total += thread.join().unwrap();
        }
    });
    total as f64 / began.elapsed().as_secs_f64()
}

/// Gigabytes received each second, on streams that `open` makes.
pub(crate) fn gigabytes(open: impl Fn() -> TcpStream) -> f64 {
    let mut workers = Vec::new();
    for _ in 0..STREAMS {
        let stream = open();
        let mut buffer = vec![0_u8; READ_BYTES];
        workers.push(move || {
            // The kernel discards the bytes uncopied, so that the client is not the bottleneck.
            let (_, count) = recv(&stream, &mut buffer[..], RecvFlags::TRUNC).unwrap();
            assert!(count > 0, "the stream ended");
            count
        });
    }
    rate(workers) / 1e9
}

/// Tunnels each second. Each is opened, carries one exchange, and is closed.
pub(crate) fn tunnels(port: u16) -> f64 {
    tunnels_with(port, "")
}

/// The same, with more header fields in each CONNECT.
pub(crate) fn tunnels_with(port: u16, fields: &str) -> f64 {
    let worker = || {
        assert!(tunnel_with(port, ECHO, fields).echoes());
        1
    };
    rate(vec![worker; CLIENTS])
}

/// Plain HTTP requests for 1 KiB each second. A client keeps its connection while the proxy does.
pub(crate) fn requests(port: u16) -> f64 {
    requests_with(port, "")
}

/// The same, with more header fields in each request.
pub(crate) fn requests_with(port: u16, fields: &str) -> f64 {
    let start = "GET http://www.example.com/small HTTP/1.1\r\nHost: www.example.com";
    let head = &format!("{start}\r\n{fields}\r\n");
    let open = move || BufReader::new(Client::to(port).0);
    let mut workers = Vec::new();
    for _ in 0..CLIENTS {
        let mut connection = open();
        workers.push(move || {
            if request(&mut connection, head).is_err() {
                connection = open();
                request(&mut connection, head).unwrap();
            }
            1
        });
    }
    rate(workers)
}

/// Opens a tunnel. It reads the reply in bulk, where the lab's client spends a system call on each byte.
pub(crate) fn tunnel(port: u16, target: &str) -> Client {
    tunnel_with(port, target, "")
}

pub(crate) fn tunnel_with(port: u16, target: &str, fields: &str) -> Client {
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{fields}\r\n");
    let mut client = Client::to(port);
    client.send(request);
    read_head(&mut BufReader::new(&client.0), 200).unwrap();
    client
}

fn request(connection: &mut BufReader<TcpStream>, head: &str) -> io::Result<()> {
    connection.get_mut().write_all(head.as_bytes())?;
    read_head(connection, 200)?;
    connection.read_exact(&mut [0; 1024])
}

pub(crate) fn read_head(reader: &mut impl BufRead, expected: u16) -> io::Result<()> {
    let mut head = String::with_capacity(512);
    while !head.ends_with("\r\n\r\n") {
        let count = reader.read_line(&mut head)?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    assert_eq!(status(&head), expected, "{head}");
    Ok(())
}
