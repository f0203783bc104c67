//! Init: starts the command, reaps orphans, passes signals on, and ends everything at the end.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, WaitOptions};
use socket2::{Domain, Socket, Type};

use super::command::PreparedCommand;
use super::family::Family;
use super::supervisor::Supervisor;
use crate::channel::{Channel, Event, IpVersion, Order};
use crate::error::During;
use crate::{Error, Stage, sys};

/// A shell adds this to the number of the signal that ended a command.
const SIGNALLED: i32 = 128;

/// Gives the command's status, if it has one, once every process has ended.
pub(super) fn run(
    family: Family,
    launcher: &Channel,
    socket_requests: Channel,
    supervisor: Option<Supervisor>,
    prepared: PreparedCommand<'_>,
) -> Result<Option<u8>, Error> {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let signals =
        SignalFd::with_flags(&SigSet::all(), flags).during(Stage::Launch, "watch signals")?;
    let Ok(Order::Start(attachment)) = launcher.receive() else {
        return Ok(None);
    };
    let Some(command) = sys::fork().during(Stage::Launch, "start the command")? else {
        let Err(error) = prepared.exec(attachment, supervisor.as_ref());
        return Err(error);
    };
    let_go_of_streams();
    if let Some(supervisor) = supervisor {
        supervisor
            .start()
            .during(Stage::Seccomp, "start the supervisor")?;
    }

    let status = wait_for_command(command, family, launcher, &signals, socket_requests);
    // In a namespace the kernel would end them too, but only after init had let go of its lock on
    // the layers.
    family.end_all();
    Ok(status)
}

/// Whoever reads the command's output must see its end as soon as the command closes it.
fn let_go_of_streams() {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null);
        let _ = rustix::stdio::dup2_stdout(&null);
    }
}

/// Serves the launcher until the command ends.
///
/// Gives the command's status, or `None` if the launcher goes away or cannot be heard.
fn wait_for_command(
    command: Pid,
    family: Family,
    launcher: &Channel,
    signals: &SignalFd,
    socket_requests: Channel,
) -> Option<u8> {
    let mut socket_requests = Some(socket_requests);
    loop {
        let mut watched = vec![
            PollFd::new(signals, PollFlags::IN),
            PollFd::new(launcher, PollFlags::IN),
        ];
        if let Some(requests) = &socket_requests {
            watched.push(PollFd::new(requests, PollFlags::IN));
        }
        // The command can make this fail by lowering init's limits, and must not outlive that.
        rustix::io::retry_on_intr(|| poll(&mut watched, None)).ok()?;
        let is_ready = |watch: &PollFd<'_>| !watch.revents().is_empty();
        let has_order = is_ready(&watched[1]);
        let has_request = watched.get(2).is_some_and(is_ready);

        report_terminal_signals(signals, launcher);
        if let Some(status) = reap(command, launcher) {
            return Some(status);
        }
        if has_order {
            let Ok(Order::Signal(signal, recipient)) = launcher.receive() else {
                return None;
            };
            family.pass_on(command, signal, recipient);
        }
        if has_request
            && let Some(requests) = &socket_requests
            && make_socket(requests).is_err()
        {
            socket_requests = None;
        }
    }
}

fn report_terminal_signals(signals: &SignalFd, launcher: &Channel) {
    while let Ok(Some(info)) = signals.read_signal() {
        // No process can forge this code in a signal to another.
        if info.ssi_code == libc::SI_KERNEL {
            let _ = launcher.send(&Event::FromTerminal(info.ssi_signo.cast_signed()));
        }
    }
}

/// Collects the children that have ended. Gives the command's status if it is among them.
fn reap(command: Pid, launcher: &Channel) -> Option<u8> {
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        if pid != command {
            continue;
        }
        if let Some(signal) = status.stopping_signal() {
            let _ = launcher.send(&Event::Stopped(signal));
            continue;
        }
        let code = match status.terminating_signal() {
            Some(signal) => SIGNALLED + signal,
            None => status.exit_status()?,
        };
        return Some(code as u8);
    }
    None
}

fn make_socket(requests: &Channel) -> io::Result<()> {
    let domain = match requests.receive()? {
        IpVersion::Four => Domain::IPV4,
        IpVersion::Six => Domain::IPV6,
    };
    // An answer with no descriptor says that the socket could not be made.
    let socket = Socket::new(domain, Type::STREAM, None).ok();
    requests.send_with(&(), socket.as_ref().map(AsFd::as_fd))
}
