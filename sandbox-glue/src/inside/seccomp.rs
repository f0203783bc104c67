//! The system calls that would lead around the namespaces and Landlock.

use std::collections::BTreeMap;
use std::io;

use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use crate::error::During;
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

pub(super) fn apply(kernel: Kernel) -> Result<(), Error> {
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
    if kernel.separates_unix_sockets() {
        refused.insert(libc::SYS_socket, vec![family_is_none_of(&with_unix)?]);
    } else {
        // Landlock cannot tell the command's Unix sockets from the machine's, so only connected
        // pairs are allowed. A datagram pair is not, because it can still send to any path.
        refused.insert(
            libc::SYS_socket,
            vec![family_is_none_of(&NETWORK_FAMILIES)?],
        );
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            let is_of_kind = argument(1, MaskedEq(SOCKET_TYPE_MASK), kind as u64)?;
            pairs.push(SeccompRule::new(vec![is_of_kind])?);
        }
    }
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

/// seccompiler kills the calls of other architectures, but does not look at the x32 bit.
fn refuse_x32() -> BpfProgram {
    let step = |code: u32, skip_if_false: u8, value: u32| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k: value,
    };
    let refusal = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
    vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_BIT),
        step(libc::BPF_RET | libc::BPF_K, 0, refusal),
    ]
}
