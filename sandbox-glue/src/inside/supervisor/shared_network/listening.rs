//! Makes the command's sockets listen, and tells its listeners from the machine's.
//!
//! A copy of a listener would keep it open after the command had closed it. So each is only put into
//! an epoll set, which the kernel takes it out of when it is closed.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::loopback;
use super::port_table::listeners_on;
use crate::inside::supervisor::caller::Caller;
use crate::inside::supervisor::socket_files::{ReachableFiles, SocketFile};

const MAX_LISTENERS: usize = 4000;

pub(super) struct Listening {
    pub(super) files: ReachableFiles,
    /// The epoll set, which holds the listeners that are still open.
    open: OwnedFd,
    /// Each by its inode's number. Some may have been closed.
    listeners: Mutex<HashMap<u64, Name>>,
}

#[derive(PartialEq, Eq)]
enum Name {
    Port(u16),
    /// Each type of socket has abstract names of its own.
    Abstract(Vec<u8>, Type),
    File,
}

impl Listening {
    pub(super) fn new(passed_in: &[PathBuf]) -> io::Result<Self> {
        Ok(Self {
            files: ReachableFiles::new(passed_in),
            open: epoll::create(CreateFlags::CLOEXEC)?,
            listeners: Mutex::default(),
        })
    }

    /// Makes `socket`, which has this `inode`, listen.
    pub(super) fn start(
        &self,
        socket: &Socket,
        inode: u64,
        backlog: i32,
        caller: &Caller,
    ) -> io::Result<()> {
        let mut listeners = self.listeners.lock();
        let open = self.still_open()?;
        listeners.retain(|inode, _| open.contains(inode));
        if listeners.len() >= MAX_LISTENERS {
            return Err(Errno::NOBUFS.into());
        }
        let address = socket.local_addr()?;
        let name = if address.as_socket().is_some() {
            Name::Port(listen_on_loopback(socket, backlog, &open)?)
        } else if let Some(name) = address.as_abstract_namespace() {
            socket.listen(backlog)?;
            Name::Abstract(name.to_vec(), socket.r#type()?)
        } else {
            let opened = caller.open_path(address.as_pathname().ok_or(Errno::INVAL)?);
            if let Some(file) = listen_on_file(socket, opened.ok(), backlog)? {
                self.files.add_own(file);
            }
            Name::File
        };
        epoll::add(
            &self.open,
            socket,
            EventData::new_u64(inode),
            EventFlags::empty(),
        )?;
        listeners.insert(inode, name);
        Ok(())
    }

    pub(super) fn includes(&self, inode: u64) -> bool {
        self.listeners.lock().contains_key(&inode)
    }

    /// While the command's listener is open, no other can have its name.
    pub(super) fn has_abstract(&self, name: &[u8], kind: Type) -> io::Result<bool> {
        let own = self.inodes_of(&Name::Abstract(name.to_vec(), kind));
        Ok(!own.is_disjoint(&self.still_open()?))
    }

    /// Whether the command listens on `port`, and nothing else does on any address.
    pub(super) fn has_port_to_itself(&self, port: u16) -> io::Result<bool> {
        let own = self.inodes_of(&Name::Port(port));
        if own.is_empty() {
            return Ok(false);
        }
        let all = listeners_on(port)?;
        Ok(!all.is_empty() && all.is_subset(&own))
    }

    fn inodes_of(&self, wanted: &Name) -> HashSet<u64> {
        let listeners = self.listeners.lock();
        let matching = listeners.iter().filter(|(_, name)| *name == wanted);
        matching.map(|(&inode, _)| inode).collect()
    }

    fn still_open(&self) -> io::Result<HashSet<u64>> {
        let path = format!("/proc/self/fdinfo/{}", self.open.as_raw_fd());
        let details = std::fs::read_to_string(path)?;
        let inode = |line: &str| {
            let data = line.split_once("data:")?.1.split_whitespace().next()?;
            u64::from_str_radix(data, 16).ok()
        };
        Ok(details.lines().filter_map(inode).collect())
    }
}

/// Gives the port.
fn listen_on_loopback(socket: &Socket, backlog: i32, own: &HashSet<u64>) -> io::Result<u16> {
    let bound = loopback::settle(socket)?;
    // With `SO_REUSEPORT`, the command could take clients away from one of the machine's servers.
    if !listeners_on(bound.port())?.is_subset(own) {
        return Err(Errno::ADDRINUSE.into());
    }
    socket.listen(backlog)?;
    Ok(bound.port())
}

/// Gives the `opened` file back if it is the socket's own. The command may have put one of the
/// machine's sockets at that path, and only a capability would make the kernel tell.
///
/// It is the socket's own if nothing listened there before, and this process does afterwards.
fn listen_on_file(
    socket: &Socket,
    opened: Option<OwnedFd>,
    backlog: i32,
) -> io::Result<Option<SocketFile>> {
    let kind = socket.r#type()?.nonblocking();
    let mut candidate = None;
    if let Some(opened) = opened {
        let file = SocketFile::new(opened)?;
        // A socket that is connected already reaches nobody, but learns whether anybody listens.
        let (connected, _peer) = Socket::pair(Domain::UNIX, kind, None)?;
        if rustix::net::connect(&connected, &file.address()?) == Err(Errno::CONNREFUSED) {
            candidate = Some(file);
        }
    }
    socket.listen(backlog)?;
    let Some(file) = candidate else {
        return Ok(None);
    };
    let probe = Socket::new(Domain::UNIX, kind, None)?;
    if rustix::net::connect(&probe, &file.address()?).is_err() || !leads_here(&probe) {
        return Ok(None);
    }
    // The command's server must not meet the probe.
    let _ = socket.accept();
    Ok(Some(file))
}

fn leads_here(probe: &Socket) -> bool {
    let peer = nix::sys::socket::getsockopt(probe, nix::sys::socket::sockopt::PeerCredentials);
    peer.is_ok_and(|peer| peer.pid() == rustix::process::getpid().as_raw_pid())
}
