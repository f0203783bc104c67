//! Tells the command's Unix sockets from the machine's, where Landlock cannot.
//!
//! seccomp holds each `connect` of the command, and a thread of init makes it instead. The kernel
//! never reads the command's arguments again, because another thread could have changed the address
//! or the descriptor by then. That is also why TCP comes through here.
//!
//! `listen` is only watched, in order to learn which socket files are the command's.

mod caller;
mod connect;
mod crew;
mod reachable;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::CapabilitySet;

use self::caller::Caller;
use self::connect::Connector;
use super::capabilities;
use crate::channel::Channel;
use crate::sys::notify;

/// The calls that seccomp holds for the supervisor.
pub(super) const CALLS: [libc::c_long; 2] = [libc::SYS_connect, libc::SYS_listen];

/// What init keeps, in its own user namespace. The first reaches into processes that have closed
/// themselves to tracing, as ssh does. The second finds the file of a socket.
pub(super) const CAPABILITIES: CapabilitySet =
    CapabilitySet::SYS_PTRACE.union(CapabilitySet::NET_ADMIN);

pub(super) struct Supervisor {
    connector: Connector,
    from_command: Channel,
    to_init: Channel,
}

impl Supervisor {
    /// `passed_in` are the machine's sockets that the command may connect to.
    pub(super) fn new(passed_in: &[PathBuf]) -> io::Result<Self> {
        let (from_command, to_init) = Channel::pair()?;
        Ok(Self {
            connector: Connector::new(passed_in),
            from_command,
            to_init,
        })
    }

    /// Gives init the `listener` of a filter. The command's process calls this.
    pub(super) fn hand_over(&self, listener: BorrowedFd<'_>) -> io::Result<()> {
        self.to_init.send_with(&(), Some(listener))
    }

    /// Starts answering. Init calls this once it has forked for the last time.
    pub(super) fn start(self) -> io::Result<()> {
        drop(self.to_init);
        let supervise = move || {
            // Without a listener, either the command failed to start or its calls fail.
            if let Ok(((), Some(listener))) = self.from_command.receive_with() {
                answer_calls(listener, self.connector);
            }
        };
        std::thread::Builder::new().spawn(supervise)?;
        Ok(())
    }
}

fn answer_calls(listener: OwnedFd, connector: Connector) {
    let _ = notify::wake_in_turns(listener.as_fd());
    // The crew's threads inherit this.
    let _ = use_capabilities(CapabilitySet::SYS_PTRACE);
    crew::run(move |shift| {
        let Some(call) = next_call(listener.as_fd()) else {
            return crew::Next::Stop;
        };
        shift.begin_task();
        // This fails only if the caller has been killed or interrupted.
        let _ = notify::respond(listener.as_fd(), &answer(&call, &connector));
        crew::Next::Continue
    });
}

/// Gives `None` once no process is left that could call.
fn next_call(listener: BorrowedFd<'_>) -> Option<libc::seccomp_notif> {
    loop {
        if let Ok(call) = notify::receive(listener) {
            return Some(call);
        }
        let mut watched = [PollFd::new(&listener, PollFlags::IN)];
        let _ = poll(&mut watched, Some(&Timespec::default()));
        if watched[0].revents().contains(PollFlags::HUP) {
            return None;
        }
    }
}

fn answer(call: &libc::seccomp_notif, connector: &Connector) -> libc::seccomp_notif_resp {
    let mut response = libc::seccomp_notif_resp {
        id: call.id,
        val: 0,
        error: 0,
        flags: 0,
    };
    // The kernel too ignores the high half of an `int`.
    let descriptor = call.data.args[0] as i32;
    let number = libc::c_long::from(call.data.nr);
    let caller = Caller::find(call.pid);

    if number == libc::SYS_connect {
        let address = call.data.args[1] as usize;
        let length = call.data.args[2] as u32 as usize;
        let outcome =
            caller.and_then(|caller| connector.connect(&caller, descriptor, address, length));
        if let Err(error) = outcome {
            response.error = -error.raw_os_error().unwrap_or(libc::EACCES);
        }
        return response;
    }

    // `listen` reaches nothing, so it may go ahead whatever its arguments have become.
    response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    if let Ok(caller) = caller {
        connector.reachable.add_own(&caller, descriptor);
    }
    response
}

/// Makes just these of init's capabilities effective, in this thread.
fn use_capabilities(effective: CapabilitySet) -> io::Result<()> {
    Ok(capabilities::set(CAPABILITIES, effective)?)
}
