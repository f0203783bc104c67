//! Opens the other end of the command's own pseudo-terminals, in a sandbox that shares `/dev/pts`.
//!
//! Landlock keeps that folder closed, because it also holds the user's other terminals.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::call::{Call, Reply};
use super::caller::Caller;

/// Answers `TIOCGPTPEER`, which is how `openpty` asks.
pub(super) fn open_peer(call: &Call<'_>) -> io::Result<Reply> {
    let caller = call.caller()?;
    let descriptor = call.int(0);
    let flags = call.int(2);
    let number = terminal_number(&caller, descriptor)?;

    let wanted =
        OFlags::from_bits_retain(flags.cast_unsigned()) & (OFlags::RWMODE | OFlags::NONBLOCK);
    let how = wanted | OFlags::NOCTTY | OFlags::CLOEXEC;
    let peer = rustix::fs::open(format!("/dev/pts/{number}"), how, Mode::empty())?;
    // The command could have closed its end, and the number could have passed to another terminal.
    if terminal_number(&caller, descriptor)? != number {
        return Err(Errno::IO.into());
    }
    call.give(peer.as_fd(), flags)
}

/// The kernel shows this only for the controlling end of a pseudo-terminal.
fn terminal_number(caller: &Caller, descriptor: i32) -> io::Result<u32> {
    let path = format!("/proc/{}/fdinfo/{descriptor}", caller.thread.as_raw_pid());
    let details = std::fs::read_to_string(path)?;
    let mut lines = details.lines();
    let number = lines.find_map(|line| line.strip_prefix("tty-index:")?.trim().parse().ok());
    Ok(number.ok_or(Errno::NOTTY)?)
}
