//! The system calls that have no safe wrapper. All of this crate's `unsafe` is here.
#![allow(unsafe_code)]

pub(crate) mod notify;
pub(crate) mod sockets;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::sys::signal::{SigHandler, Signal};
use rustix::mount::MountAttrFlags;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

/// Which mounts a change applies to.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    OneMount,
    WholeTree,
}

/// Forks, and gives the parent the child's pid. Only a helper that has started no thread may call it.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, no lock can be held by a thread that the child lacks.
    let pid = unsafe { libc::fork() };
    check(pid.into())?;
    Ok(Pid::from_raw(pid))
}

pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table could break I/O safety, and that flag is removed.
    unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?;
    Ok(())
}

/// Closes every descriptor above standard error. Call it before the process has opened anything.
pub(crate) fn close_inherited_descriptors() -> io::Result<()> {
    // SAFETY: nothing in this process owns or borrows an inherited descriptor yet.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) })
}

/// Undoes an inherited "ignore" for `SIGCHLD`, under which the kernel discards exit statuses.
pub(crate) fn keep_childrens_statuses() -> io::Result<()> {
    restore_default_action(Signal::SIGCHLD)
}

pub(crate) fn restore_default_action(signal: Signal) -> io::Result<()> {
    // SAFETY: the default disposition runs no code of ours.
    unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }?;
    Ok(())
}

/// Sends any signal, real-time ones and 0 included, to one process.
pub(crate) fn send_signal(process: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: this call touches no memory.
    check(unsafe { libc::kill(process.as_raw_pid(), signal) }.into())
}

/// Signals the foreground job of the pseudo-terminal that `master` controls.
pub(crate) fn signal_foreground_job(master: BorrowedFd<'_>, signal: Signal) -> io::Result<()> {
    // SAFETY: this request takes the signal's number itself, and touches no memory.
    check(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSIG, signal as libc::c_ulong) }.into())
}

/// Adds `attributes` to the mount that `mount` refers to.
pub(crate) fn restrict_mount(
    mount: BorrowedFd<'_>,
    attributes: MountAttrFlags,
    reach: Reach,
) -> io::Result<()> {
    change_mount(mount, attributes, MountAttrFlags::empty(), reach)
}

/// Makes one mount writable again. The kernel allows that only for a mount that was made here.
pub(crate) fn make_mount_writable(mount: BorrowedFd<'_>) -> io::Result<()> {
    let read_only = MountAttrFlags::MOUNT_ATTR_RDONLY;
    change_mount(mount, MountAttrFlags::empty(), read_only, Reach::OneMount)
}

fn change_mount(
    mount: BorrowedFd<'_>,
    set: MountAttrFlags,
    clear: MountAttrFlags,
    reach: Reach,
) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: set.bits().into(),
        attr_clr: clear.bits().into(),
        propagation: 0,
        userns_fd: 0,
    };
    let flags = match reach {
        Reach::OneMount => libc::AT_EMPTY_PATH,
        Reach::WholeTree => libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
    };
    // SAFETY: the kernel only reads the empty string and `change`, and both outlive the call.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &change,
            size_of_val(&change),
        )
    })
}

/// The kernel's Landlock version, or 0 if it has none. The `landlock` crate keeps its own private.
pub(crate) fn landlock_abi() -> u32 {
    const ASK_VERSION: u32 = 1;
    let nothing = std::ptr::null::<u8>();
    // SAFETY: with this flag the kernel takes a null pointer and touches no memory.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            nothing,
            0usize,
            ASK_VERSION,
        )
    };
    version.try_into().unwrap_or(0)
}

/// Whether a seccomp filter applies to this thread, or keeps it from finding out.
pub(crate) fn has_seccomp_filter() -> bool {
    // SAFETY: this request takes no argument and changes nothing.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) != 0 }
}

/// Grants `rights` on the file or tree that `opened` refers to.
///
/// The `landlock` crate would first ask for the file's attributes, which never come from a FUSE or
/// network mount whose server is silent.
pub(crate) fn add_landlock_rule(
    ruleset: BorrowedFd<'_>,
    opened: BorrowedFd<'_>,
    rights: u64,
) -> io::Result<()> {
    const RULE_PATH_BENEATH: u32 = 1;
    #[repr(C, packed)]
    struct PathBeneath {
        allowed_access: u64,
        parent_fd: i32,
    }
    let rule = PathBeneath {
        allowed_access: rights,
        parent_fd: opened.as_raw_fd(),
    };
    // SAFETY: the kernel only reads `rule`, which has the layout that it expects and outlives the call.
    check(unsafe {
        libc::syscall(
            libc::SYS_landlock_add_rule,
            ruleset.as_raw_fd(),
            RULE_PATH_BENEATH,
            &rule,
            0,
        )
    })
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// `result` must come from a call that gives a new descriptor.
fn new_descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    check(result)?;
    let number = result.try_into().map_err(io::Error::other)?;
    // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}
