//! The filter that holds calls for the supervisor.
//!
//! A refusal by the other filter takes precedence, so this one need not look at the architecture.

use libc::{SECCOMP_RET_ALLOW as ALLOW, SECCOMP_RET_USER_NOTIF as HOLD};
use seccompiler::BpfProgram;

use super::cases::Argument::{HasAnyOf, Is};
use super::cases::{Cases, fail_with};
use crate::Level;
use crate::plan::Instructions;

/// Each of these names the process or thread to signal first.
const SIGNALLING_CALLS: [libc::c_long; 5] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

pub(super) fn filter(instructions: &Instructions) -> BpfProgram {
    let mut cases = Cases::default();
    cases.add(libc::SYS_connect, HOLD);
    cases.add(libc::SYS_listen, HOLD);
    // If the supervisor died, the kernel would let the command add one that allows every call.
    let new_listener = HasAnyOf(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32);
    cases.add_if(libc::SYS_seccomp, new_listener, fail_with(libc::EBUSY));
    if instructions.level != Level::Landlock {
        // Streams and packet sockets lack this bit.
        let datagrams = HasAnyOf(1, libc::SOCK_DGRAM as u32);
        cases.add_if(libc::SYS_socketpair, datagrams, HOLD);
        return cases.or_else_allow();
    }

    cases.add_if(libc::SYS_socket, Is(0, libc::AF_NETLINK as u32), ALLOW);
    cases.add(libc::SYS_socket, HOLD);
    cases.add(libc::SYS_bind, HOLD);
    cases.add_if(libc::SYS_ioctl, Is(1, libc::TIOCGPTPEER as u32), HOLD);
    cases.add_if(libc::SYS_setpgid, Is(1, 0), ALLOW);
    cases.add(libc::SYS_setpgid, HOLD);
    // The supervisor has no capability, and so cannot serve a process that is closed to tracing.
    let close_to_tracing = Is(0, libc::PR_SET_DUMPABLE as u32);
    cases.add_if(libc::SYS_prctl, close_to_tracing, fail_with(0));
    if !instructions.kernel.covers_signals() {
        for call in SIGNALLING_CALLS {
            cases.add(call, HOLD);
        }
        cases.add_if(libc::SYS_fcntl, Is(1, libc::F_SETOWN as u32), HOLD);
    }
    cases.or_else_allow()
}
