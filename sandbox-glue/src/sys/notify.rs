//! seccomp's user notification, by which a supervisor receives and answers a command's calls.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use seccompiler::sock_filter;

use super::{check, new_descriptor};

/// Loads a filter for this thread, and gives the descriptor on which its notifications arrive.
pub(crate) fn load_with_listener(filter: &[sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog {
        len: u16::try_from(filter.len()).map_err(io::Error::other)?,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    let load = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the kernel only reads `program` and the filter, which outlive the call. Both
        // crates' `sock_filter` have the kernel's layout.
        new_descriptor(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) })
    };
    // Since Linux 5.19, signal handlers can be made to wait until the supervisor has answered.
    match load(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => load(0),
        outcome => outcome,
    }
}

/// Has the kernel run the supervisor and the caller on one CPU, in turns. It can since Linux 6.6.
pub(crate) fn wake_in_turns(listener: BorrowedFd<'_>) -> io::Result<()> {
    const SYNC_WAKE_UP: u64 = 1;
    let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
    // SAFETY: this request takes its argument by value.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, SYNC_WAKE_UP) }.into())
}

/// Waits for the next call.
pub(crate) fn receive(listener: BorrowedFd<'_>) -> io::Result<libc::seccomp_notif> {
    // SAFETY: the structure holds only integers, and the kernel wants them all zero.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
    // SAFETY: the kernel writes one such structure, whose size is part of the request.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &mut call) }.into())?;
    Ok(call)
}

pub(crate) fn respond(
    listener: BorrowedFd<'_>,
    response: &libc::seccomp_notif_resp,
) -> io::Result<()> {
    let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
    // SAFETY: the kernel only reads the response.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, response) }.into())
}

/// Answers the call `id` with a copy of `descriptor`. The kernel can since Linux 5.14.
pub(crate) fn respond_with_descriptor(
    listener: BorrowedFd<'_>,
    id: u64,
    descriptor: BorrowedFd<'_>,
    closes_on_exec: bool,
) -> io::Result<()> {
    let flags = libc::SECCOMP_ADDFD_FLAG_SEND as u32;
    copy_to_caller(listener, id, descriptor, closes_on_exec, flags)?;
    Ok(())
}

/// Gives the maker of the call `id` a copy of `descriptor`, and says its number there.
pub(crate) fn add_descriptor(
    listener: BorrowedFd<'_>,
    id: u64,
    descriptor: BorrowedFd<'_>,
    closes_on_exec: bool,
) -> io::Result<i32> {
    copy_to_caller(listener, id, descriptor, closes_on_exec, 0)
}

fn copy_to_caller(
    listener: BorrowedFd<'_>,
    id: u64,
    descriptor: BorrowedFd<'_>,
    closes_on_exec: bool,
    flags: u32,
) -> io::Result<i32> {
    let addition = libc::seccomp_notif_addfd {
        id,
        flags,
        srcfd: descriptor.as_raw_fd().cast_unsigned(),
        newfd: 0,
        newfd_flags: if closes_on_exec {
            libc::O_CLOEXEC as u32
        } else {
            0
        },
    };
    let request = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
    // SAFETY: the kernel only reads the addition.
    let number = unsafe { libc::ioctl(listener.as_raw_fd(), request, &addition) };
    check(number.into())?;
    Ok(number)
}
