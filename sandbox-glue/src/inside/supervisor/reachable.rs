//! The socket files that the command may connect to: its own, and those that were passed in.
//!
//! Each is held open. So its inode's number cannot pass to one of the machine's sockets, and a
//! connection is made through the held descriptor, wherever the file's path leads by then.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::thread::CapabilitySet;

use super::caller::Caller;
use super::{CAPABILITIES, use_capabilities};
use crate::sys::notify;

/// Past this many socket files that still exist, the oldest can no longer be reached.
const MAX_OWN: usize = 1000;

pub(super) struct Reachable {
    passed_in: Vec<Arc<SocketFile>>,
    own: Mutex<VecDeque<Arc<SocketFile>>>,
}

pub(super) struct SocketFile {
    pub(super) opened: OwnedFd,
    device: u64,
    inode: u64,
}

impl Reachable {
    /// A socket that cannot be opened stays closed.
    pub(super) fn new(passed_in: &[PathBuf]) -> Self {
        let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let open = |path| SocketFile::new(rustix::fs::open(path, flags, Mode::empty())?);
        Self {
            passed_in: passed_in.iter().flat_map(open).map(Arc::new).collect(),
            own: Mutex::default(),
        }
    }

    /// Adds the file of one of the caller's sockets, if it has one.
    ///
    /// The kernel gives the file only for a socket that was made inside the sandbox.
    pub(super) fn add_own(&self, caller: &Caller, descriptor: i32) {
        let Ok(file) = bound_file(caller, descriptor) else {
            return;
        };
        let mut own = self.own.lock();
        if own.iter().any(|known| known.is_same_as(&file)) {
            return;
        }
        own.retain(|known| known.still_exists());
        own.push_front(Arc::new(file));
        own.truncate(MAX_OWN);
    }

    /// The held file that is the same as `wanted`.
    pub(super) fn find(&self, wanted: &SocketFile) -> Option<Arc<SocketFile>> {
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

    fn is_same_as(&self, other: &Self) -> bool {
        self.device == other.device && self.inode == other.inode
    }

    fn still_exists(&self) -> bool {
        rustix::fs::fstat(&self.opened).is_ok_and(|stat| stat.st_nlink > 0)
    }
}

fn bound_file(caller: &Caller, descriptor: i32) -> io::Result<SocketFile> {
    let socket = caller.descriptor(descriptor)?;
    use_capabilities(CAPABILITIES)?;
    let opened = notify::bound_file(socket.as_fd());
    use_capabilities(CapabilitySet::SYS_PTRACE)?;
    SocketFile::new(opened?)
}
