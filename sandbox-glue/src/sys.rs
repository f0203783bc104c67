//! The system calls that have no safe wrapper. All of this crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::signal::{SigHandler, Signal};
use rustix::mount::MountAttrFlags;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

/// Forks, and gives the parent the child's pid. Only the helper calls it, which never starts a thread.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, no lock can be held by a thread that the child lacks.
    check(unsafe { libc::fork() }.into()).map(|pid| Pid::from_raw(pid as i32))
}

pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table could break I/O safety, and that flag is removed.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// Takes the inherited descriptor `keep`, and closes every other one above standard error. Call it
/// once, before the process has opened anything.
pub(crate) fn keep_only(keep: RawFd) -> io::Result<OwnedFd> {
    let keep = u32::try_from(keep)
        .ok()
        .filter(|&keep| keep > 2)
        .ok_or(io::ErrorKind::InvalidInput)?;
    for (first, last) in [(3, keep - 1), (keep + 1, u32::MAX)]
        .into_iter()
        .filter(|(first, last)| first <= last)
    {
        // SAFETY: nothing in this process owns or borrows an inherited descriptor yet.
        check(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
    }
    // SAFETY: `fcntl` takes any number, and fails unless it is an open descriptor.
    check(unsafe { libc::fcntl(keep as RawFd, libc::F_SETFD, libc::FD_CLOEXEC) }.into())?;
    // SAFETY: it is open, as just shown, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(keep as RawFd) })
}

/// An inherited "ignore" would make the kernel discard children's exit statuses.
pub(crate) fn wait_for_children() -> io::Result<()> {
    // SAFETY: the default disposition runs no code of ours.
    unsafe { nix::sys::signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    Ok(())
}

/// Adds `attributes` to the mount that `mount` refers to, and with `recursive` to those under it.
pub(crate) fn restrict_mount(
    mount: BorrowedFd<'_>,
    attributes: MountAttrFlags,
    recursive: bool,
) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: attributes.bits().into(),
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (descriptor, size) = (mount.as_raw_fd(), size_of_val(&change));
    // SAFETY: the kernel only reads the empty string and `size` bytes of `change`, and both outlive the call.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            descriptor,
            c"".as_ptr(),
            flags,
            &change,
            size,
        )
    })
    .map(drop)
}

/// The kernel's Landlock version, or 0 if it has none. The `landlock` crate keeps its own private.
pub(crate) fn landlock_abi() -> u32 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the kernel takes a null pointer and touches no memory.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0usize,
            VERSION,
        )
    };
    version.try_into().unwrap_or(0)
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
