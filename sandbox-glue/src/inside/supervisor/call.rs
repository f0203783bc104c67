//! One system call that seccomp holds, and the answer to it.

use std::io;
use std::os::fd::BorrowedFd;

use super::caller::Caller;
use crate::sys::notify;

pub(super) struct Call<'a> {
    listener: BorrowedFd<'a>,
    held: libc::seccomp_notif,
}

pub(super) enum Reply {
    /// The supervisor has made the call, and it gives 0.
    Done,
    /// The kernel makes the call, with whatever its arguments lead to by then.
    GoAhead,
    /// [`Call::give`] has answered already.
    Given,
}

impl<'a> Call<'a> {
    pub(super) fn receive(listener: BorrowedFd<'a>) -> io::Result<Self> {
        let held = notify::receive(listener)?;
        Ok(Self { listener, held })
    }

    pub(super) fn number(&self) -> libc::c_long {
        self.held.data.nr.into()
    }

    pub(super) fn caller(&self) -> io::Result<Caller> {
        Caller::new(self.held.pid)
    }

    /// The kernel too ignores the high half of an `int`.
    pub(super) fn int(&self, position: usize) -> i32 {
        self.held.data.args[position] as i32
    }

    pub(super) fn pointer(&self, position: usize) -> usize {
        self.held.data.args[position] as usize
    }

    /// A copy of the address that was given to `connect` or `bind`.
    pub(super) fn address(&self, caller: &Caller) -> io::Result<Vec<u8>> {
        caller.address(self.pointer(1), self.int(2).cast_unsigned() as usize)
    }

    /// Gives the caller a copy of `descriptor`, and says its number. The call is still held.
    pub(super) fn add_descriptor(&self, descriptor: BorrowedFd<'_>, flags: i32) -> io::Result<i32> {
        let closes_on_exec = flags & libc::O_CLOEXEC != 0;
        notify::add_descriptor(self.listener, self.held.id, descriptor, closes_on_exec)
    }

    /// Answers with a copy of `descriptor`. Of the `flags`, only `O_CLOEXEC` counts.
    pub(super) fn give(&self, descriptor: BorrowedFd<'_>, flags: i32) -> io::Result<Reply> {
        let closes_on_exec = flags & libc::O_CLOEXEC != 0;
        notify::respond_with_descriptor(self.listener, self.held.id, descriptor, closes_on_exec)?;
        Ok(Reply::Given)
    }

    pub(super) fn respond(&self, outcome: io::Result<Reply>) {
        let mut response = libc::seccomp_notif_resp {
            id: self.held.id,
            val: 0,
            error: 0,
            flags: 0,
        };
        match outcome {
            Ok(Reply::Given) => return,
            Ok(Reply::Done) => {}
            Ok(Reply::GoAhead) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Err(error) => response.error = -error.raw_os_error().unwrap_or(libc::EACCES),
        }
        // This fails only if the caller has been killed or interrupted.
        let _ = notify::respond(self.listener, &response);
    }
}
