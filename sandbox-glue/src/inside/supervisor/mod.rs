//! Makes some system calls for the command, where the kernel cannot judge them by itself.
//!
//! seccomp holds each such call, and a thread of init makes it instead. The kernel never reads an
//! address or a descriptor of the command again if that could reach anything, because another thread
//! could have changed either by then. If init dies, the calls fail.

mod call;
mod caller;
mod crew;
mod own_network;
mod pairs;
mod shared_network;
mod signals;
mod socket_files;
mod terminals;
mod watcher;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::call::{Call, Reply};
pub(super) use self::own_network::CAPABILITIES;
use self::own_network::OwnNetwork;
use self::shared_network::SharedNetwork;
use self::watcher::Watcher;
pub(super) use self::watcher::path_calls;
use crate::channel::Channel;
use crate::kernel::SocketGuard;
use crate::plan::Instructions;
use crate::sys::notify;

pub(super) struct Supervisor {
    duty: Duty,
    watcher: Option<Watcher>,
    from_command: Channel,
    to_init: Channel,
}

enum Duty {
    /// Landlock judges every call, and the command makes each itself. They are only watched.
    None,
    /// The sandbox has namespaces, so only Unix sockets need telling apart.
    OwnNetwork(OwnNetwork),
    /// It has none, so every socket, and some signals and terminals, come through here.
    SharedNetwork(Box<SharedNetwork>),
}

impl Supervisor {
    pub(super) fn in_own_network(
        instructions: &Instructions,
        launcher: &Channel,
    ) -> io::Result<Self> {
        let duty = match instructions.socket_guard() {
            SocketGuard::Landlock => Duty::None,
            _ => Duty::OwnNetwork(OwnNetwork::new(&instructions.sockets)),
        };
        Self::new(duty, instructions, launcher)
    }

    /// The `launcher` is sent the channel on which it will get the command's connections.
    pub(super) fn in_shared_network(
        instructions: &Instructions,
        launcher: &Channel,
    ) -> io::Result<Self> {
        let network = SharedNetwork::new(instructions, launcher)?;
        Self::new(
            Duty::SharedNetwork(Box::new(network)),
            instructions,
            launcher,
        )
    }

    fn new(duty: Duty, instructions: &Instructions, launcher: &Channel) -> io::Result<Self> {
        let mut watcher = None;
        if let Some(watch) = &instructions.watch {
            watcher = Some(Watcher::new(watch, instructions, launcher)?);
        }
        let (from_command, to_init) = Channel::pair()?;
        Ok(Self {
            duty,
            watcher,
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
        if let Duty::SharedNetwork(network) = &self.duty {
            network.start()?;
        }
        let supervise = move || {
            // Without a listener, either the command failed to start or its calls fail.
            if let Ok(((), Some(listener))) = self.from_command.receive_with() {
                answer_calls(listener, self.duty, self.watcher);
            }
        };
        std::thread::Builder::new().spawn(supervise)?;
        Ok(())
    }
}

fn answer_calls(listener: OwnedFd, duty: Duty, watcher: Option<Watcher>) {
    let _ = notify::wake_in_turns(listener.as_fd());
    if let Duty::None | Duty::OwnNetwork(_) = duty {
        // The crew's threads inherit this.
        let _ = own_network::reach_into_processes();
    }
    crew::run(move |shift| {
        let Some(call) = next_call(listener.as_fd()) else {
            return crew::Next::Stop;
        };
        shift.begin_task();
        if let Some(watcher) = &watcher {
            // A call that cannot be read goes unexplained.
            let _ = watcher.note(&call);
            if duty.only_watches(call.number()) {
                call.respond(Ok(Reply::GoAhead));
                return crew::Next::Continue;
            }
        }
        call.respond(duty.answer(&call));
        crew::Next::Continue
    });
}

/// Gives `None` once no process is left that could call.
fn next_call(listener: BorrowedFd<'_>) -> Option<Call<'_>> {
    loop {
        if let Ok(call) = Call::receive(listener) {
            return Some(call);
        }
        // Receiving also fails if just that one caller has been killed or interrupted.
        let mut watched = [PollFd::new(&listener, PollFlags::IN)];
        let _ = poll(&mut watched, Some(&Timespec::default()));
        if watched[0].revents().contains(PollFlags::HUP) {
            return None;
        }
    }
}

impl Duty {
    /// Whether the call would not have been held if the command were not watched.
    fn only_watches(&self, number: libc::c_long) -> bool {
        match self {
            Self::None => true,
            Self::OwnNetwork(_) if number == libc::SYS_bind => true,
            _ => path_calls().any(|watched| watched == number),
        }
    }

    fn answer(&self, call: &Call<'_>) -> io::Result<Reply> {
        let network = match self {
            Self::None => return Ok(Reply::GoAhead),
            Self::OwnNetwork(network) => return network.answer(call),
            Self::SharedNetwork(network) => network,
        };
        match call.number() {
            libc::SYS_socket => network.socket(call),
            libc::SYS_bind => Ok(network.bind(call)),
            libc::SYS_listen => network.listen(call),
            libc::SYS_connect => network.connect(call),
            libc::SYS_ioctl => terminals::open_peer(call),
            libc::SYS_setpgid => signals::judge_joining(call),
            _ => signals::judge(call),
        }
    }
}
