//! PID 1: starts the command, reaps orphans, passes signals on, and ends everything at the end.

use std::convert::Infallible;
use std::os::fd::AsFd;

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, WaitOptions};
use socket2::{Domain, Socket, Type};

use crate::channel::{Channel, Order, Report};
use crate::diagnosis::During;
use crate::job::OWN_GROUP;
use crate::{Error, Stage, sys};

const EVERYONE: nix::unistd::Pid = nix::unistd::Pid::from_raw(-1);

pub(super) fn run(
    channel: &Channel,
    keeper: &Channel,
    sockets: Channel,
    exec: impl FnOnce() -> Result<Infallible, Error>,
) -> Result<(), Error> {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let signals =
        SignalFd::with_flags(&SigSet::all(), flags).during(Stage::Launch, "watch signals")?;
    let Ok((Order::Start, _)) = channel.receive() else {
        return Ok(());
    };
    let Some(command) = sys::fork().during(Stage::Launch, "start the command")? else {
        return exec().map(drop);
    };
    // Whoever reads the command's output must see its end when the command closes it.
    if let Ok(null) = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")
    {
        let _ = (
            rustix::stdio::dup2_stdin(&null),
            rustix::stdio::dup2_stdout(&null),
        );
    }
    let mut sockets = Some(sockets);
    let status = loop {
        let mut watched = vec![
            PollFd::new(channel, PollFlags::IN),
            PollFd::new(&signals, PollFlags::IN),
        ];
        watched.extend(
            sockets
                .as_ref()
                .map(|sockets| PollFd::new(sockets, PollFlags::IN)),
        );
        let _ = poll(&mut watched, None);
        let [ordered, asked] = [0, 2].map(|place| {
            watched
                .get(place)
                .is_some_and(|it| !it.revents().is_empty())
        });
        while let Ok(Some(info)) = signals.read_signal() {
            // No process can forge this code in a signal to another.
            if info.ssi_code == libc::SI_KERNEL {
                let _ = channel.send(&Report::FromTerminal(info.ssi_signo as i32));
            }
        }
        if let Some(status) = reap(command, channel) {
            break status;
        }
        match ordered.then(|| channel.receive()) {
            Some(Ok((
                Order::Signal {
                    signal,
                    whole_group,
                },
                _,
            ))) => pass_on(command, signal, whole_group),
            Some(_) => return Ok(()),
            None => {}
        }
        sockets = sockets.filter(|sockets| !asked || make_socket(sockets).is_ok());
    };
    while kill(EVERYONE, Signal::SIGKILL).is_ok() && process::wait(WaitOptions::empty()).is_ok() {}
    let _ = (keeper.send(&()), channel.send(&Report::Exited(status)));
    Ok(())
}

fn reap(command: Pid, channel: &Channel) -> Option<u8> {
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        match status.stopping_signal() {
            _ if pid != command => {}
            Some(signal) => drop(channel.send(&Report::Stopped(signal))),
            None => {
                return status
                    .exit_status()
                    .or(status.terminating_signal().map(|n| 128 + n))
                    .map(|n| n as u8);
            }
        }
    }
    None
}

fn pass_on(command: Pid, signal: i32, whole_group: bool) {
    let target = match process::getpgid(Some(command)).ok().filter(|_| whole_group) {
        // Group 1 cannot be written as -1, which means every process.
        Some(group) if group.is_init() => OWN_GROUP,
        Some(group) => nix::unistd::Pid::from_raw(-group.as_raw_pid()),
        None => nix::unistd::Pid::from_raw(command.as_raw_pid()),
    };
    let _ = kill(target, Signal::try_from(signal).ok());
}

fn make_socket(sockets: &Channel) -> std::io::Result<()> {
    let (ipv6, _) = sockets.receive()?;
    let socket = Socket::new(
        if ipv6 { Domain::IPV6 } else { Domain::IPV4 },
        Type::STREAM,
        None,
    )
    .ok();
    sockets.send_with(&(), socket.as_ref().map(AsFd::as_fd))
}
