//! Reads the kernel's table of TCP listeners, the machine's included.
//!
//! The kernel writes it a page at a time, and finds its place again by counting. So the command could
//! make it skip one of the machine's listeners, by closing one of its own between two pages.

use std::io;
use std::path::Path;

use foldhash::HashSet;
use rustix::io::Errno;

use crate::tcp_table::{TcpServer, tcp_servers};

const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
/// So many lines of either table fit in its first page, with room to spare.
const LINES_IN_A_PAGE: usize = 16;
const MAX_READINGS: usize = 100;

/// The inodes' numbers of all listeners on `port`.
pub(super) fn listeners_on(port: u16) -> io::Result<HashSet<u64>> {
    let mut found = HashSet::default();
    for table in TABLES {
        for listener in read_whole(|| tcp_servers(Path::new(table), usize::MAX))? {
            if listener.address.port() == port {
                found.insert(listener.inode);
            }
        }
    }
    Ok(found)
}

/// If a reading has skipped a listener, it holds one that is gone by the next, or holds one twice.
fn read_whole(mut read: impl FnMut() -> io::Result<Vec<TcpServer>>) -> io::Result<Vec<TcpServer>> {
    let mut reading = read()?;
    for _ in 0..MAX_READINGS {
        if reading.len() <= LINES_IN_A_PAGE {
            return Ok(reading);
        }
        let next = read()?;
        let seen: HashSet<_> = reading.iter().collect();
        if seen.len() == reading.len() && seen.is_subset(&next.iter().collect()) {
            return Ok(reading);
        }
        reading = next;
    }
    Err(Errno::BUSY.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the `readings` in turn, each a list of inodes' numbers, and gives the one that counts.
    fn accepted(readings: Vec<Vec<u64>>) -> Vec<u64> {
        let mut readings = readings.into_iter();
        let read = || {
            let numbers = readings.next().unwrap().into_iter();
            let address = "127.0.0.1:1".parse().unwrap();
            Ok(numbers.map(|inode| TcpServer { address, inode }).collect())
        };
        let whole = read_whole(read).unwrap();
        whole.iter().map(|listener| listener.inode).collect()
    }

    #[test]
    fn a_short_table_is_read_once() {
        assert_eq!(accepted(vec![vec![1, 2]]), [1, 2]);
    }

    #[test]
    fn a_long_table_is_read_again_if_a_listener_was_closed_meanwhile() {
        let skipping: Vec<_> = (0..30).collect();
        let whole: Vec<_> = (1..31).collect();
        assert_eq!(
            accepted(vec![skipping, whole.clone(), whole.clone()]),
            whole
        );
    }

    #[test]
    fn a_long_table_is_read_again_if_it_repeats_a_listener() {
        let repeating: Vec<_> = (0..30).chain([29]).collect();
        let whole: Vec<_> = (0..31).collect();
        assert_eq!(
            accepted(vec![repeating, whole.clone(), whole.clone()]),
            whole
        );
    }
}
