//! The system calls that would lead around the namespaces and Landlock.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;

use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::supervisor::{self, Supervisor};
use crate::error::During;
use crate::kernel::SocketGuard;
use crate::sys::notify;
use crate::{Error, Kernel, Stage};

const FORBIDDEN_CALLS: &[libc::c_long] = &[
    // io_uring does its work without passing this filter.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Keyrings are shared with the machine.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    // These are ways into the kernel that builds have no use for.
    libc::SYS_bpf,
    libc::SYS_userfaultfd,
    libc::SYS_open_by_handle_at,
    libc::SYS_syslog,
];
/// The `ioctl` requests by which a program could type into the user's terminal.
const TERMINAL_INJECTION: &[u64] = &[
    libc::TIOCSTI as _,   // Types a character.
    libc::TIOCLINUX as _, // Pastes on a console.
    libc::TIOCSETD as _,  // Changes the line discipline.
    // The rest redefine a console's keys.
    0x4b47, // KDSKBENT
    0x4b49, // KDSKBSENT
    0x4b4b, // KDSKBDIACR
    0x4b4d, // KDSETKEYCODE
    0x4bfb, // KDSKBDIACRUC
];
/// The socket families that a network namespace confines. vsock, for one, ignores it.
const NETWORK_FAMILIES: [i32; 3] = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
/// The bits of a socket's type that are not flags.
const SOCKET_TYPE_MASK: u64 = 0xf;
/// x32 calls have the same architecture word as native ones, and this bit in their number.
const X32_BIT: u32 = 0x4000_0000;

const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
const IF_EQUAL: u32 = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
const IF_AT_LEAST: u32 = libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K;
const IF_ANY_BIT: u32 = libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K;
const RETURN: u32 = libc::BPF_RET | libc::BPF_K;
/// Places in the kernel's `seccomp_data`. The low half of an argument comes first.
const NUMBER_OFFSET: u32 = 0;
const SECOND_ARGUMENT_OFFSET: u32 = 24;

pub(super) fn apply(kernel: Kernel, supervisor: Option<&Supervisor>) -> Result<(), Error> {
    if let Some(supervisor) = supervisor {
        notify::load_with_listener(&supervised_calls())
            .and_then(|listener| supervisor.hand_over(listener.as_fd()))
            .during(Stage::Seccomp, "put the command under its supervisor")?;
    }
    let filter = filter(kernel)
        .map_err(io::Error::other)
        .during(Stage::Seccomp, "build the seccomp filter")?;
    seccompiler::apply_filter(&filter)
        .map_err(io::Error::other)
        .during(Stage::Seccomp, "load the seccomp filter")
}

fn filter(kernel: Kernel) -> Result<BpfProgram, BackendError> {
    // A call with no rules is always refused. One with rules is refused if any of them matches.
    let mut refused: BTreeMap<libc::c_long, Vec<SeccompRule>> = BTreeMap::new();
    for &call in FORBIDDEN_CALLS {
        refused.insert(call, Vec::new());
    }
    let mut injections = Vec::new();
    for &request in TERMINAL_INJECTION {
        injections.push(SeccompRule::new(vec![argument(1, Eq, request)?])?);
    }
    refused.insert(libc::SYS_ioctl, injections);

    let with_unix = [&NETWORK_FAMILIES[..], &[libc::AF_UNIX]].concat();
    let mut pairs = vec![family_is_none_of(&with_unix)?];
    let mut sockets = pairs.clone();
    let guard = kernel.socket_guard();
    if guard != SocketGuard::Landlock {
        // A datagram socket can send to any path without `connect`, even as one end of a pair.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            let is_of_kind = argument(1, MaskedEq(SOCKET_TYPE_MASK), kind as u64)?;
            let is_unix = argument(0, Eq, libc::AF_UNIX as u64)?;
            let rule = SeccompRule::new(vec![is_unix, is_of_kind])?;
            sockets.push(rule.clone());
            pairs.push(rule);
        }
    }
    if matches!(guard, SocketGuard::OnlyPairs(_)) {
        sockets = vec![family_is_none_of(&NETWORK_FAMILIES)?];
    }
    refused.insert(libc::SYS_socket, sockets);
    refused.insert(libc::SYS_socketpair, pairs);

    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(refused, SeccompAction::Allow, refusal, architecture)?;
    let mut program = refuse_x32();
    program.extend(BpfProgram::try_from(filter)?);
    Ok(program)
}

fn family_is_none_of(families: &[i32]) -> Result<SeccompRule, BackendError> {
    let mut conditions = Vec::new();
    for &family in families {
        conditions.push(argument(0, Ne, family as u64)?);
    }
    SeccompRule::new(conditions)
}

/// Only the low half of an argument is compared, because the kernel ignores the high half too.
fn argument(
    position: u8,
    test: SeccompCmpOp,
    value: u64,
) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(position, SeccompCmpArgLen::Dword, test, value)
}

/// Holds some calls for the supervisor. A refusal by the other filter takes precedence, so this one
/// need not look at the architecture.
fn supervised_calls() -> BpfProgram {
    let mut program = vec![step(LOAD, 0, NUMBER_OFFSET)];
    for call in supervisor::CALLS {
        program.push(step(IF_EQUAL, 1, call as u32));
        program.push(step(RETURN, 0, libc::SECCOMP_RET_USER_NOTIF));
    }
    // If the supervisor died, the kernel would let the command add one that allows every call.
    let new_listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
    program.extend([
        step(IF_EQUAL, 3, libc::SYS_seccomp as u32),
        step(LOAD, 0, SECOND_ARGUMENT_OFFSET),
        step(IF_ANY_BIT, 1, new_listener),
        step(RETURN, 0, libc::SECCOMP_RET_ERRNO | libc::EBUSY as u32),
        step(RETURN, 0, libc::SECCOMP_RET_ALLOW),
    ]);
    program
}

fn step(code: u32, skip_if_false: u8, value: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k: value,
    }
}

/// seccompiler kills the calls of other architectures, but does not look at the x32 bit.
fn refuse_x32() -> BpfProgram {
    let refusal = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
    vec![
        step(LOAD, 0, NUMBER_OFFSET),
        step(IF_AT_LEAST, 1, X32_BIT),
        step(RETURN, 0, refusal),
    ]
}
