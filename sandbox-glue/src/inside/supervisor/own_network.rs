//! Tells the command's Unix sockets from the machine's, in a sandbox that has a network namespace.
//!
//! Every `connect` is made from copies of its descriptor and its address, even one for TCP, since
//! either could become another. `listen` is only watched, to learn which socket files are the command's.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::CapabilitySet;

use super::call::{Call, Reply};
use super::caller::{Caller, socket_path};
use super::pairs;
use super::socket_files::{ReachableFiles, SocketFile};
use crate::inside::capabilities;
use crate::sys::sockets;

/// What init keeps, in its own user namespace. The first reaches into processes that have closed
/// themselves to tracing, as ssh-agent does. The second finds the file of a socket.
pub(in crate::inside) const CAPABILITIES: CapabilitySet =
    CapabilitySet::SYS_PTRACE.union(CapabilitySet::NET_ADMIN);
const MAX_REMEMBERED: usize = 64;

pub(super) struct OwnNetwork {
    reachable: ReachableFiles,
    /// A signal can make the kernel repeat a call that was already made. These are the last calls
    /// that succeeded.
    succeeded: Mutex<VecDeque<Connect>>,
}

#[derive(PartialEq, Eq)]
struct Connect {
    thread: Pid,
    descriptor: i32,
    address: Vec<u8>,
}

impl OwnNetwork {
    /// `passed_in` are the machine's sockets that the command may connect to.
    pub(super) fn new(passed_in: &[PathBuf]) -> Self {
        Self {
            reachable: ReachableFiles::new(passed_in),
            succeeded: Mutex::default(),
        }
    }

    pub(super) fn answer(&self, call: &Call<'_>) -> io::Result<Reply> {
        if call.number() == libc::SYS_socketpair {
            return pairs::make(call);
        }
        let caller = call.caller().and_then(Caller::with_descriptors);
        if call.number() == libc::SYS_connect {
            self.connect(call, &caller?)?;
            return Ok(Reply::Done);
        }
        if let Ok(file) = caller.and_then(|caller| bound_file(&caller, call.int(0))) {
            self.reachable.add_own(file);
        }
        // `listen` reaches nothing, whatever its arguments have become.
        Ok(Reply::GoAhead)
    }

    fn connect(&self, call: &Call<'_>, caller: &Caller) -> io::Result<()> {
        let descriptor = call.int(0);
        let socket = caller.descriptor(descriptor)?;
        let address = call.address(caller)?;
        let outcome = match socket_path(&address) {
            Some(_) if address.len() > size_of::<libc::sockaddr_un>() => Err(Errno::INVAL.into()),
            Some(path) => self.reachable.connect(socket.as_fd(), caller, path),
            // The network namespace confines every other address, abstract ones included.
            None => sockets::connect(socket.as_fd(), &address),
        };
        let connect = Connect {
            thread: caller.thread,
            descriptor,
            address,
        };
        self.allow_for_repetition(connect, outcome)
    }

    fn allow_for_repetition(&self, connect: Connect, outcome: io::Result<()>) -> io::Result<()> {
        let mut succeeded = self.succeeded.lock();
        match &outcome {
            Ok(()) => {
                succeeded.push_front(connect);
                succeeded.truncate(MAX_REMEMBERED);
            }
            Err(error) => {
                if error.raw_os_error() == Some(libc::EISCONN) && succeeded.contains(&connect) {
                    return Ok(());
                }
            }
        }
        outcome
    }
}

/// The kernel gives the file only for a socket that was made inside the sandbox.
fn bound_file(caller: &Caller, descriptor: i32) -> io::Result<SocketFile> {
    let socket = caller.descriptor(descriptor)?;
    capabilities::set(CAPABILITIES, CAPABILITIES)?;
    let opened = sockets::bound_file(socket.as_fd());
    reach_into_processes()?;
    SocketFile::new(opened?)
}

/// Makes just that one of init's capabilities effective, in this thread.
pub(super) fn reach_into_processes() -> io::Result<()> {
    Ok(capabilities::set(CAPABILITIES, CapabilitySet::SYS_PTRACE)?)
}
