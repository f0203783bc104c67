//! Makes a `connect` for the command, from copies of its descriptor and its address.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use rustix::process::Pid;

use super::caller::Caller;
use super::reachable::{Reachable, SocketFile};
use crate::sys::notify;

const MAX_ADDRESS_BYTES: usize = size_of::<libc::sockaddr_storage>();
const MAX_REMEMBERED: usize = 64;

pub(super) struct Connector {
    pub(super) reachable: Reachable,
    /// A signal can make the kernel repeat a call that was already made. These are the last calls
    /// that succeeded.
    succeeded: Mutex<VecDeque<Call>>,
}

#[derive(PartialEq, Eq)]
struct Call {
    thread: Pid,
    descriptor: i32,
    address: Vec<u8>,
}

impl Connector {
    pub(super) fn new(passed_in: &[PathBuf]) -> Self {
        Self {
            reachable: Reachable::new(passed_in),
            succeeded: Mutex::default(),
        }
    }

    /// `pointer` and `length` say where the address is in the caller's memory.
    pub(super) fn connect(
        &self,
        caller: &Caller,
        descriptor: i32,
        pointer: usize,
        length: usize,
    ) -> io::Result<()> {
        let socket = caller.descriptor(descriptor)?;
        if length > MAX_ADDRESS_BYTES {
            return Err(Errno::INVAL.into());
        }
        let mut address = vec![0; length];
        caller.read(pointer, &mut address)?;

        let outcome = match socket_path(&address) {
            Some(_) if length > size_of::<libc::sockaddr_un>() => Err(Errno::INVAL.into()),
            Some(path) => self.connect_to_file(socket.as_fd(), caller, path),
            // The network namespace confines every other address, abstract ones included.
            None => notify::connect(socket.as_fd(), &address),
        };
        let call = Call {
            thread: caller.thread,
            descriptor,
            address,
        };
        self.allow_for_repetition(call, outcome)
    }

    fn connect_to_file(
        &self,
        socket: BorrowedFd<'_>,
        caller: &Caller,
        path: &Path,
    ) -> io::Result<()> {
        let wanted = SocketFile::new(caller.pin(path)?)?;
        let Some(held) = self.reachable.find(&wanted) else {
            if is_stale(&wanted) || is_about_to_listen(path) {
                return Err(Errno::CONNREFUSED.into());
            }
            return Err(Errno::ACCESS.into());
        };
        let address = SocketAddrUnix::new(path_of(&held))?;
        Ok(rustix::net::connect(socket, &address)?)
    }

    fn allow_for_repetition(&self, call: Call, outcome: io::Result<()>) -> io::Result<()> {
        let mut succeeded = self.succeeded.lock();
        match &outcome {
            Ok(()) => {
                succeeded.push_front(call);
                succeeded.truncate(MAX_REMEMBERED);
            }
            Err(error) => {
                if error.raw_os_error() == Some(libc::EISCONN) && succeeded.contains(&call) {
                    return Ok(());
                }
            }
        }
        outcome
    }
}

/// The path in a Unix socket's address, as the kernel would read it.
fn socket_path(address: &[u8]) -> Option<&Path> {
    let family = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
    let name = address.strip_prefix(&family)?;
    let path = name.split(|&byte| byte == 0).next()?;
    (!path.is_empty()).then(|| Path::new(OsStr::from_bytes(path)))
}

/// A server that finds a stale socket file removes it, but only after "connection refused".
///
/// Connecting a datagram socket shows whether anything is bound to the file, and reaches nothing.
fn is_stale(file: &SocketFile) -> bool {
    let probed = UnixDatagram::unbound().and_then(|probe| probe.connect(path_of(file)));
    probed.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// Whether one of the sandbox's sockets has this file's name, and neither listens nor is connected.
///
/// A client that waits for its server to start tries again only after "connection refused". The
/// answer chooses between two errors, so a name is enough to go by.
fn is_about_to_listen(path: &Path) -> bool {
    const NOT_LISTENING: &str = "00000000";
    const NOT_CONNECTED: &str = "01";
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    String::from_utf8_lossy(&table).lines().any(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, _, _, NOT_LISTENING, _, NOT_CONNECTED, _, .., bound] = fields[..] else {
            return false;
        };
        Path::new(bound).file_name() == path.file_name()
    })
}

fn path_of(file: &SocketFile) -> String {
    format!("/proc/self/fd/{}", file.opened.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(family: i32, name: &[u8]) -> Vec<u8> {
        [&(family as libc::sa_family_t).to_ne_bytes(), name].concat()
    }

    #[test]
    fn a_path_ends_at_its_first_zero_or_with_the_address() {
        for name in [&b"a/b"[..], b"a/b\0", b"a/b\0c"] {
            let address = address(libc::AF_UNIX, name);
            assert_eq!(socket_path(&address), Some(Path::new("a/b")));
        }
    }

    #[test]
    fn other_addresses_have_no_path() {
        assert_eq!(socket_path(&address(libc::AF_UNIX, b"\0abstract")), None);
        assert_eq!(socket_path(&address(libc::AF_UNIX, b"")), None);
        assert_eq!(socket_path(&address(libc::AF_INET, b"a/b")), None);
    }
}
