//! Tells the launcher what the command tried and may have been refused. It decides nothing.
//!
//! Each call is answered afterwards just as if it had not been watched. So a command that changes
//! its arguments meanwhile, or whose call cannot be read, only spoils its own explanation.

mod path_calls;
mod paths;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use parking_lot::Mutex;
use rustix::io::Errno;

pub(in crate::inside) use self::path_calls::path_calls;
use self::path_calls::{PathArgument, PathUse};
use self::paths::PathFilter;
use super::call::Call;
use super::caller::{Caller, socket_path, unix_name};
use super::shared_network::inet_address;
use crate::channel::{Channel, SocketUse};
use crate::paths::MAX_PATH_BYTES;
use crate::plan::{Instructions, Watch};
use crate::rules::DNS_PORT;
use crate::{Attempt, Purpose};

/// Past this many, the attempts that were sent are forgotten, and may be sent again.
const MAX_REMEMBERED: usize = 4096;
/// A server listens right after it has bound its socket.
const MAX_BOUND: usize = 256;
/// A path is read in pieces of this size, none of which can cross into a page that is not mapped.
const PIECE_BYTES: usize = 256;

pub(super) struct Watcher {
    paths: PathFilter,
    /// The loopback ports on which outgate itself answers.
    served_ports: Vec<u16>,
    /// The latest sockets that were bound, each as its inode's number and its port.
    bound: Mutex<VecDeque<(u64, u16)>>,
    outbox: Mutex<Outbox>,
}

struct Outbox {
    launcher: Channel,
    sent: HashSet<Attempt>,
}

impl Watcher {
    /// The `launcher` is sent the channel on which it will get the attempts.
    pub(super) fn new(
        watch: &Watch,
        instructions: &Instructions,
        launcher: &Channel,
    ) -> io::Result<Self> {
        let attempts = launcher.open_another(SocketUse::Attempts)?;
        let network = &instructions.network;
        let mut served_ports = vec![network.proxy_port, DNS_PORT];
        served_ports.extend(network.capture_port);
        served_ports.extend(&network.forwards);
        Ok(Self {
            paths: PathFilter::new(watch, instructions),
            served_ports,
            bound: Mutex::default(),
            outbox: Mutex::new(Outbox {
                launcher: attempts,
                sent: HashSet::default(),
            }),
        })
    }

    pub(super) fn note(&self, call: &Call<'_>) -> io::Result<()> {
        let caller = call.caller()?;
        match call.number() {
            libc::SYS_connect => self.note_connect(call, &caller),
            libc::SYS_bind => self.note_bind(call, &caller),
            libc::SYS_listen => self.note_listen(call, &caller),
            number => {
                for argument in path_calls::arguments_of(number) {
                    self.note_argument(argument, call, &caller)?;
                }
                Ok(())
            }
        }
    }

    fn note_argument(
        &self,
        argument: &PathArgument,
        call: &Call<'_>,
        caller: &Caller,
    ) -> io::Result<()> {
        let path = read_path(caller, call.pointer(argument.path))?;
        let folder = argument.folder.map(|position| call.int(position));
        let path_use = argument.path_use(call, caller)?;
        self.note_path(path_use, &path, folder.unwrap_or(libc::AT_FDCWD), caller)
    }

    fn note_path(
        &self,
        path_use: PathUse,
        path: &Path,
        folder: i32,
        caller: &Caller,
    ) -> io::Result<()> {
        // With an empty path, the call is about a descriptor.
        if path.as_os_str().is_empty() {
            return Ok(());
        }
        let mut absolute = PathBuf::new();
        if path.is_relative() {
            absolute = place_of(caller, folder)?;
        }
        absolute.push(path);
        match self.paths.attempt_for(path_use, &absolute) {
            Some(Attempt::Path { path, .. }) if is_own_terminal(caller, &path) => Ok(()),
            Some(attempt) => self.send(attempt),
            None => Ok(()),
        }
    }

    fn note_connect(&self, call: &Call<'_>, caller: &Caller) -> io::Result<()> {
        let address = call.address(caller)?;
        if let Some(path) = socket_path(&address) {
            let path_use = PathUse::Followed(Purpose::Connect);
            return self.note_path(path_use, path, libc::AT_FDCWD, caller);
        }
        if let Some([0, name @ ..]) = unix_name(&address) {
            return self.send(Attempt::AbstractSocket(name.to_vec()));
        }
        match local_tcp_port(&address, call, caller) {
            Some(port) if !self.served_ports.contains(&port) => self.send(Attempt::Port(port)),
            _ => Ok(()),
        }
    }

    fn note_bind(&self, call: &Call<'_>, caller: &Caller) -> io::Result<()> {
        let address = call.address(caller)?;
        if let Some(path) = socket_path(&address) {
            let path_use = PathUse::Entry(Purpose::Create);
            return self.note_path(path_use, path, libc::AT_FDCWD, caller);
        }
        if let Some(port) = local_tcp_port(&address, call, caller) {
            let socket = caller.socket_inode(call.int(0))?;
            let mut bound = self.bound.lock();
            bound.push_front((socket, port));
            bound.truncate(MAX_BOUND);
        }
        Ok(())
    }

    fn note_listen(&self, call: &Call<'_>, caller: &Caller) -> io::Result<()> {
        let socket = caller.socket_inode(call.int(0))?;
        let bound = self.bound.lock();
        let found = bound.iter().find(|(known, _)| *known == socket).copied();
        drop(bound);
        match found {
            // With 0, the kernel chose the port, and will choose another next time.
            None | Some((_, 0)) => Ok(()),
            Some((_, port)) => self.send(Attempt::Listened(port)),
        }
    }

    fn send(&self, attempt: Attempt) -> io::Result<()> {
        let mut outbox = self.outbox.lock();
        if outbox.sent.contains(&attempt) {
            return Ok(());
        }
        if outbox.sent.len() >= MAX_REMEMBERED {
            outbox.sent.clear();
        }
        outbox.launcher.send(&attempt)?;
        outbox.sent.insert(attempt);
        Ok(())
    }
}

fn read_path(caller: &Caller, pointer: usize) -> io::Result<PathBuf> {
    let mut bytes = Vec::new();
    let mut buffer = [0; PIECE_BYTES];
    while bytes.len() < MAX_PATH_BYTES {
        let next = pointer.wrapping_add(bytes.len());
        let piece = &mut buffer[..PIECE_BYTES - next % PIECE_BYTES];
        caller.read(next, piece)?;
        if let Some(end) = piece.iter().position(|&byte| byte == 0) {
            bytes.extend_from_slice(&piece[..end]);
            return Ok(OsString::from_vec(bytes).into());
        }
        bytes.extend_from_slice(piece);
    }
    Err(Errno::NAMETOOLONG.into())
}

/// The path of one of the caller's descriptors, or of its current folder.
fn place_of(caller: &Caller, descriptor: i32) -> io::Result<PathBuf> {
    let place = std::fs::read_link(link_to(caller, descriptor))?;
    if place.is_relative() {
        return Err(Errno::NOTDIR.into());
    }
    Ok(place)
}

fn link_to(caller: &Caller, descriptor: i32) -> String {
    let thread = caller.thread.as_raw_pid();
    match descriptor {
        libc::AT_FDCWD => format!("/proc/{thread}/cwd"),
        _ => format!("/proc/{thread}/fd/{descriptor}"),
    }
}

/// The terminal of a standard stream can be opened again, even where the others are closed.
fn is_own_terminal(caller: &Caller, path: &Path) -> bool {
    let is_it = |stream| place_of(caller, stream).is_ok_and(|place| place == path);
    path.starts_with("/dev/pts") && (0..=libc::STDERR_FILENO).any(is_it)
}

/// The port of an `address` on loopback, if the call's socket is for TCP.
fn local_tcp_port(address: &[u8], call: &Call<'_>, caller: &Caller) -> Option<u16> {
    let address: SocketAddr = inet_address(address)?;
    let host = address.ip().to_canonical();
    if !host.is_loopback() && !host.is_unspecified() {
        return None;
    }
    // This needs no copy of the socket, which a container forbids.
    let mut protocol = [0_u8; 32];
    let socket = link_to(caller, call.int(0));
    rustix::fs::getxattr(socket, "system.sockprotoname", &mut protocol).ok()?;
    protocol.starts_with(b"TCP").then_some(address.port())
}
