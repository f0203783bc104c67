//! Reads the listeners from one of the kernel's tables of TCP sockets.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

const LISTENING: &str = "0A";
/// The kernel prints an address as 32-bit words, each in the machine's own byte order.
const WORD_DIGITS: usize = 8;

/// A TCP socket that listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TcpServer {
    /// Where it listens.
    pub address: SocketAddr,
    /// The number of its inode.
    pub inode: u64,
}

/// Reads at most `limit` listeners from `table`, which is `tcp` or `tcp6` in a `net` folder of `/proc`.
pub fn tcp_servers(table: &Path, limit: usize) -> io::Result<Vec<TcpServer>> {
    let mut servers = Vec::new();
    let file = match File::open(table) {
        // The machine has no IPv6.
        Err(error) if error.kind() == io::ErrorKind::NotFound && table.ends_with("tcp6") => {
            return Ok(servers);
        }
        opened => opened?,
    };
    for row in BufReader::new(file).lines().skip(1).take(limit) {
        match parse_row(&row?).ok_or(io::ErrorKind::InvalidData)? {
            Row::Server(server) => servers.push(server),
            // Connections come after all listeners.
            Row::Connection => break,
        }
    }
    Ok(servers)
}

#[derive(Debug, PartialEq, Eq)]
enum Row {
    Server(TcpServer),
    Connection,
}

fn parse_row(row: &str) -> Option<Row> {
    let fields: Vec<_> = row.split_whitespace().collect();
    let [_, local, remote, state, _, _, _, _, _, inode, ..] = fields[..] else {
        return None;
    };
    // A listener that is being closed is still among the others, in another state.
    if state != LISTENING && parse_address(remote)?.port() != 0 {
        return Some(Row::Connection);
    }
    Some(Row::Server(TcpServer {
        address: parse_address(local)?,
        inode: inode.parse().ok()?,
    }))
}

fn parse_address(text: &str) -> Option<SocketAddr> {
    let (digits, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for word in digits.as_bytes().chunks(WORD_DIGITS) {
        let word = u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?;
        bytes.extend(word.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?).to_canonical(),
    };
    let port = u16::from_str_radix(port, 16).ok()?;
    Some(SocketAddr::new(address, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_a_listener_a_connection_or_malformed() {
        let server = |address: &str| {
            let address = address.parse().unwrap();
            Some(Row::Server(TcpServer { address, inode: 77 }))
        };
        let any = "0".repeat(32);
        let loopback = format!("00000000000000000000000001000000:0050 {any}:0000 0A");
        for (start, expected) in [
            ("0100007F:1F40 00000000:0000 0A", server("127.0.0.1:8000")),
            ("00000000:0050 00000000:0000 07", server("0.0.0.0:80")),
            (&loopback, server("[::1]:80")),
            ("0100007F:1F40 0100007F:9000 01", Some(Row::Connection)),
            ("local_address rem_address st", None),
        ] {
            let row = format!("0: {start} 0:0 00:0 0 1000 0 77 1");
            assert_eq!(parse_row(&row), expected, "{row}");
        }
    }
}
