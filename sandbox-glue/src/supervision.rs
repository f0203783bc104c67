//! Whether a supervisor can take system calls over from a command on this machine.

use std::io::{self, IoSliceMut};
use std::os::fd::AsRawFd;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use seccompiler::sock_filter;
use serde::{Deserialize, Serialize};

use crate::Level;
use crate::sys::notify;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Supervision {
    Possible,
    /// Reaching into another process takes a capability, which only a user namespace gives.
    OnlyInNamespaces,
    /// Descriptors cannot be copied from another process, or its memory can be read only through
    /// /proc, which only the `landlock` level can spare.
    OnlyWithoutNamespaces,
    /// A process can have only one supervisor, and this one has one already.
    Taken,
    /// The machine does not let one process reach into another.
    Forbidden,
}

impl Supervision {
    pub(crate) fn probe() -> Self {
        let scope = std::fs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        match (scope.trim_ascii(), Self::under_filters()) {
            // At this setting, not even a capability gives access to another process.
            (b"3", _) | (b"2", Self::OnlyWithoutNamespaces) => Self::Forbidden,
            (b"2", Self::Possible) => Self::OnlyInNamespaces,
            (_, found) => found,
        }
    }

    /// What this process's seccomp filters leave possible.
    fn under_filters() -> Self {
        if !crate::sys::has_seccomp_filter() {
            return Self::Possible;
        }
        // A filter cannot be removed, so it is tried on a thread that then ends.
        let outcome = std::thread::Builder::new()
            .spawn(try_the_calls)
            .map(std::thread::JoinHandle::join);
        match outcome {
            Ok(Ok(Ok(found))) => found,
            Ok(Ok(Err(error))) if error.kind() == io::ErrorKind::ResourceBusy => Self::Taken,
            _ => Self::Forbidden,
        }
    }

    /// Why there can be no supervisor at `level`, if that is so.
    pub(crate) fn obstacle(self, level: Level) -> Option<&'static str> {
        match (self, level) {
            (Self::Possible, _)
            | (Self::OnlyInNamespaces, Level::Full | Level::Namespaces)
            | (Self::OnlyWithoutNamespaces, Level::Landlock) => None,
            (Self::Taken, _) => Some(
                "another program already supervises this process's system calls, \
                 as an enclosing outgate or WSL2's mirrored networking does",
            ),
            _ => Some(
                "a seccomp filter or kernel.yama.ptrace_scope keeps outgate from supervising the command",
            ),
        }
    }
}

fn try_the_calls() -> io::Result<Supervision> {
    let allow_all = sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_ALLOW,
    };
    rustix::thread::set_no_new_privs(true)?;
    let listener = notify::load_with_listener(&[allow_all])?;

    let source = [0_u8];
    let wanted = RemoteIoVec {
        base: source.as_ptr().addr(),
        len: source.len(),
    };
    let mut copy = [0];
    let buffers = &mut [IoSliceMut::new(&mut copy)];
    match process_vm_readv(nix::unistd::getpid(), buffers, &[wanted]) {
        Err(nix::Error::EPERM) => return Ok(Supervision::OnlyWithoutNamespaces),
        outcome => outcome?,
    };

    let copied = pidfd_open(getpid(), PidfdFlags::empty())
        .and_then(|process| pidfd_getfd(process, listener.as_raw_fd(), PidfdGetfdFlags::empty()));
    Ok(match copied {
        Ok(_) => Supervision::Possible,
        Err(_) => Supervision::OnlyWithoutNamespaces,
    })
}
