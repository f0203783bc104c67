//! The supervisor's copies of the command's sockets, kept until each is connected or listens.
//!
//! A container forbids copying a descriptor later. A socket is known again by its inode's number.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use rustix::io::Errno;
use socket2::{SockAddr, Socket};

use crate::inside::family::descendants;
use crate::inside::supervisor::caller::socket_in_link;

/// With this many that the command holds and has not used, it gets no more sockets.
const MAX_UNUSED: usize = 4000;
/// The command's descriptors are searched each time that this many more have gathered.
const SEARCH_INTERVAL: usize = 250;
const MAX_RECENT: usize = 256;

#[derive(Default)]
pub(super) struct UnusedSockets(Mutex<Table>);

#[derive(Default)]
struct Table {
    sockets: HashMap<u64, Arc<Socket>>,
    /// How many were left after the last search.
    searched: usize,
    recently_used: VecDeque<u64>,
}

impl UnusedSockets {
    /// `give` passes the socket to the command. No search can miss it in between.
    pub(super) fn add<T>(
        &self,
        socket: Socket,
        give: impl FnOnce(&Socket) -> io::Result<T>,
    ) -> io::Result<T> {
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        let mut table = self.0.lock();
        if table.sockets.len() >= (table.searched + SEARCH_INTERVAL).min(MAX_UNUSED) {
            table.drop_closed();
        }
        if table.sockets.len() >= MAX_UNUSED {
            return Err(Errno::NOBUFS.into());
        }
        let given = give(&socket)?;
        table.sockets.insert(inode, Arc::new(socket));
        Ok(given)
    }

    /// Only one call at a time gets a socket, because one could undo what another has checked.
    pub(super) fn borrow_alone(&self, inode: u64) -> io::Result<Option<Arc<Socket>>> {
        match self.0.lock().sockets.get(&inode) {
            Some(socket) if Arc::strong_count(socket) > 1 => Err(Errno::ALREADY.into()),
            found => Ok(found.cloned()),
        }
    }

    pub(super) fn mark_used(&self, inode: u64) {
        let mut table = self.0.lock();
        table.sockets.remove(&inode);
        table.recently_used.push_front(inode);
        table.recently_used.truncate(MAX_RECENT);
    }

    pub(super) fn was_recently_used(&self, inode: u64) -> bool {
        self.0.lock().recently_used.contains(&inode)
    }

    /// Drops those that the command has closed, if any socket's address `is_in_the_way`.
    pub(super) fn drop_closed_if_any(&self, is_in_the_way: impl Fn(&SockAddr) -> bool) {
        let mut table = self.0.lock();
        let mut addresses = table
            .sockets
            .values()
            .flat_map(|socket| socket.local_addr());
        if addresses.any(|address| is_in_the_way(&address)) {
            table.drop_closed();
        }
    }
}

impl Table {
    fn drop_closed(&mut self) {
        let held = held_by_the_command();
        self.sockets.retain(|inode, _| held.contains(inode));
        self.searched = self.sockets.len();
    }
}

/// A socket that this misses can no longer be connected, which opens nothing.
fn held_by_the_command() -> HashSet<u64> {
    let mut held = HashSet::default();
    for process in descendants() {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", process.as_raw_pid()));
        for descriptor in descriptors.into_iter().flatten().flatten() {
            if let Ok(target) = descriptor.path().read_link() {
                held.extend(socket_in_link(&target));
            }
        }
    }
    held
}
