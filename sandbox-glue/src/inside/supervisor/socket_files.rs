//! The socket files that the command may connect to: its own, and those that were passed in.
//!
//! Each is held open. So its inode's number cannot pass to one of the machine's sockets, and a
//! connection is made through the held descriptor, wherever the file's path leads by then.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;

use super::caller::Caller;
use crate::descriptors::path_to;

/// Past this many socket files that still exist, the oldest can no longer be reached.
const MAX_OWN: usize = 1000;

pub(super) struct ReachableFiles {
    passed_in: Vec<Arc<SocketFile>>,
    own: Mutex<VecDeque<Arc<SocketFile>>>,
}

pub(super) struct SocketFile {
    opened: OwnedFd,
    device: u64,
    inode: u64,
}

impl ReachableFiles {
    /// A socket that cannot be opened stays closed.
    pub(super) fn new(passed_in: &[PathBuf]) -> Self {
        let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let open = |path| SocketFile::new(rustix::fs::open(path, flags, Mode::empty())?);
        Self {
            passed_in: passed_in.iter().flat_map(open).map(Arc::new).collect(),
            own: Mutex::default(),
        }
    }

    pub(super) fn add_own(&self, file: SocketFile) {
        let mut own = self.own.lock();
        if own.iter().any(|known| known.is_same_as(&file)) {
            return;
        }
        own.retain(|known| known.still_exists());
        own.push_front(Arc::new(file));
        own.truncate(MAX_OWN);
    }

    /// Connects `socket` to what `path` leads to for the `caller`, if that may be reached.
    pub(super) fn connect(
        &self,
        socket: BorrowedFd<'_>,
        caller: &Caller,
        path: &Path,
    ) -> io::Result<()> {
        let wanted = SocketFile::new(caller.open_path(path)?)?;
        match self.find(&wanted) {
            Some(held) => Ok(rustix::net::connect(socket, &held.address()?)?),
            None if wanted.is_stale() || is_about_to_listen(path) => Err(Errno::CONNREFUSED.into()),
            None => Err(Errno::ACCESS.into()),
        }
    }

    /// The held file that is the same as `wanted`.
    fn find(&self, wanted: &SocketFile) -> Option<Arc<SocketFile>> {
        let own = self.own.lock();
        let mut all = own.iter().chain(&self.passed_in);
        all.find(|known| known.is_same_as(wanted)).cloned()
    }
}

impl SocketFile {
    pub(super) fn new(opened: OwnedFd) -> io::Result<Self> {
        let stat = rustix::fs::fstat(&opened)?;
        Ok(Self {
            opened,
            device: stat.st_dev,
            inode: stat.st_ino,
        })
    }

    /// An address that leads to this very file, while it is held.
    pub(super) fn address(&self) -> io::Result<SocketAddrUnix> {
        Ok(SocketAddrUnix::new(path_to(&self.opened))?)
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.device == other.device && self.inode == other.inode
    }

    fn still_exists(&self) -> bool {
        rustix::fs::fstat(&self.opened).is_ok_and(|stat| stat.st_nlink > 0)
    }

    /// A server that finds a stale socket file removes it, but only after "connection refused".
    ///
    /// Connecting a datagram socket shows whether anything is bound to the file, and reaches nothing.
    fn is_stale(&self) -> bool {
        let probed = UnixDatagram::unbound().and_then(|probe| probe.connect(path_to(&self.opened)));
        probed.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

/// Whether a socket has this file's name, and neither listens nor is connected.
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
