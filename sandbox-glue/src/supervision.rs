//! Whether a supervisor can take system calls over from a command on this machine.

use std::io::{self, IoSliceMut};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use seccompiler::sock_filter;
use serde::{Deserialize, Serialize};

use crate::sys::notify;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Supervision {
    Possible,
    /// A process can have only one supervisor, and this one has one already.
    Taken,
    /// The machine does not let one process reach into another.
    Forbidden,
}

impl Supervision {
    pub(crate) fn probe() -> Self {
        // At this setting, not even a capability gives access to another process.
        if std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope == b"3\n") {
            return Self::Forbidden;
        }
        if !crate::sys::has_seccomp_filter() {
            return Self::Possible;
        }
        // A filter cannot be removed, so it is tried on a thread that then ends.
        let outcome = std::thread::Builder::new()
            .spawn(try_the_calls)
            .map(std::thread::JoinHandle::join);
        match outcome {
            Ok(Ok(Ok(()))) => Self::Possible,
            Ok(Ok(Err(error))) if error.kind() == io::ErrorKind::ResourceBusy => Self::Taken,
            _ => Self::Forbidden,
        }
    }

    /// Why there can be no supervisor, if that is so.
    pub(crate) fn obstacle(self) -> Option<&'static str> {
        match self {
            Self::Possible => None,
            Self::Taken => Some(
                "another program already supervises this process's system calls, \
                 as an enclosing outgate or WSL2's mirrored networking does",
            ),
            Self::Forbidden => Some(
                "a seccomp filter or kernel.yama.ptrace_scope keeps outgate from supervising the command",
            ),
        }
    }
}

fn try_the_calls() -> io::Result<()> {
    let allow_all = sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_ALLOW,
    };
    rustix::thread::set_no_new_privs(true)?;
    let listener = notify::load_with_listener(&[allow_all])?;

    let this_process = pidfd_open(getpid(), PidfdFlags::empty())?;
    let number = std::os::fd::AsRawFd::as_raw_fd(&listener);
    pidfd_getfd(this_process, number, PidfdGetfdFlags::empty())?;

    let source = [0_u8];
    let wanted = RemoteIoVec {
        base: source.as_ptr().addr(),
        len: source.len(),
    };
    let mut copy = [0];
    let buffers = &mut [IoSliceMut::new(&mut copy)];
    process_vm_readv(nix::unistd::getpid(), buffers, &[wanted])?;
    Ok(())
}
