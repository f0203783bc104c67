//! Reads the kernel's table of TCP listeners, the machine's included.
//!
//! The kernel writes it a page at a time, and finds its place again by counting. So the command could
//! make it skip one of the machine's listeners, by closing one of its own between two pages.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use foldhash::HashSet;
use rustix::io::Errno;

const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
/// So many lines of either table fit in its first page, with room to spare.
const LINES_IN_A_PAGE: usize = 16;
const MAX_READINGS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Listener {
    port: u16,
    /// The number of its inode.
    number: u64,
}

/// The inodes' numbers of all listeners on `port`.
pub(super) fn listeners_on(port: u16) -> io::Result<HashSet<u64>> {
    let mut found = HashSet::default();
    for table in TABLES {
        for listener in read_whole(|| read_once(table))? {
            if listener.port == port {
                found.insert(listener.number);
            }
        }
    }
    Ok(found)
}

/// If a reading has skipped a listener, it holds one that is gone by the next, or holds one twice.
fn read_whole(mut read: impl FnMut() -> io::Result<Vec<Listener>>) -> io::Result<Vec<Listener>> {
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

fn read_once(table: &str) -> io::Result<Vec<Listener>> {
    const LISTENING: &str = "0A";
    let mut listeners = Vec::new();
    let file = match File::open(table) {
        // The machine has no IPv6.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(listeners),
        opened => opened?,
    };
    for line in BufReader::new(file).lines().skip(1) {
        let line = line?;
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, local, _, state, _, _, _, _, _, number, ..] = fields[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        // A listener that is being closed is still among the others, in another state.
        if state != LISTENING && has_a_peer(fields[2]) {
            break;
        }
        let (_, port) = local.split_once(':').ok_or(io::ErrorKind::InvalidData)?;
        listeners.push(Listener {
            port: u16::from_str_radix(port, 16).map_err(io::Error::other)?,
            number: number.parse().map_err(io::Error::other)?,
        });
    }
    Ok(listeners)
}

/// Connections come after all listeners.
fn has_a_peer(remote: &str) -> bool {
    !remote.ends_with(":0000")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the `readings` in turn, each a list of inodes' numbers, and gives the one that counts.
    fn accepted(readings: Vec<Vec<u64>>) -> Vec<u64> {
        let mut readings = readings.into_iter();
        let read = || {
            let numbers = readings.next().unwrap().into_iter();
            Ok(numbers.map(|number| Listener { port: 1, number }).collect())
        };
        let whole = read_whole(read).unwrap();
        whole.iter().map(|listener| listener.number).collect()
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
