//! The last steps before the command: no capabilities, Landlock, seccomp, exec.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use landlock::{RulesetCreated, RulesetStatus};
use nix::sys::signal::SigSet;
use rustix::process::{self, Resource, Rlimit};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::landlock::UNIX_SOCKET_ABI;
use crate::diagnosis::During;
use crate::{Error, Plan, Stage};

/// io_uring does its work without passing this filter. Keyrings are shared with the machine. The
/// rest are ways into the kernel that builds have no use for.
const FORBIDDEN: &[libc::c_long] = &[
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_userfaultfd,
    libc::SYS_open_by_handle_at,
    libc::SYS_syslog,
];
/// Typing into the terminal, pasting on a console, changing its line discipline, and the console's
/// KDSKBENT, KDSKBSENT, KDSKBDIACR, KDSETKEYCODE and KDSKBDIACRUC, which redefine keys.
const TERMINAL_INJECTION: &[u64] = &[
    libc::TIOCSTI as _,
    libc::TIOCLINUX as _,
    libc::TIOCSETD as _,
    0x4b47,
    0x4b49,
    0x4b4b,
    0x4b4d,
    0x4bfb,
];
/// The families that the namespaces confine. vsock, for one, ignores them.
const FAMILIES: &[i32] = &[
    libc::AF_UNIX,
    libc::AF_INET,
    libc::AF_INET6,
    libc::AF_NETLINK,
];
/// x32 calls have the same architecture word as native ones, and this bit in their number.
const X32_BIT: u32 = 0x4000_0000;

pub(super) fn drop_capabilities() -> Result<(), Error> {
    let none = CapabilitySet::empty();
    let dropping = || {
        // Otherwise root would get them all back on exec.
        thread::set_capabilities_secure_bits(
            CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED,
        )?;
        for bit in 0..u64::BITS {
            match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(
                1 << bit,
            )) {
                Err(rustix::io::Errno::INVAL) => break,
                outcome => outcome?,
            }
        }
        thread::set_capabilities(
            None,
            CapabilitySets {
                effective: none,
                permitted: none,
                inheritable: none,
            },
        )?;
        thread::set_no_new_privs(true)
    };
    dropping().during(Stage::Seccomp, "drop capabilities")
}

/// Runs in the command's own process.
pub(super) fn exec(
    plan: &Plan,
    ruleset: RulesetCreated,
    terminal: Option<OwnedFd>,
) -> Result<Infallible, Error> {
    if let Some(terminal) = terminal {
        // The kernel will not stop a group whose parents are all in other sessions, as init's are.
        let leading = process::setpgid(None, None)
            .and_then(|()| rustix::termios::tcsetpgrp(terminal, process::getpid()));
        leading.during(Stage::Launch, "take the terminal")?;
    }
    let limit = Rlimit {
        current: plan.descriptor_limit,
        ..process::getrlimit(Resource::Nofile)
    };
    process::setrlimit(Resource::Nofile, limit)
        .during(Stage::Launch, "restore the descriptor limit")?;
    if ruleset
        .restrict_self()
        .during(Stage::Landlock, "apply Landlock")?
        .ruleset
        != RulesetStatus::FullyEnforced
    {
        return Err(Error::new(
            Stage::Landlock,
            "apply Landlock",
            "the kernel enforces only part of the rules",
        ));
    }
    let filter = filter(plan.landlock_abi >= UNIX_SOCKET_ABI)
        .during(Stage::Seccomp, "build the seccomp filter")?;
    seccompiler::apply_filter(&filter).during(Stage::Seccomp, "load the seccomp filter")?;
    SigSet::empty()
        .thread_set_mask()
        .during(Stage::Launch, "let signals through")?;

    let Some((program, arguments)) = plan.command.split_first() else {
        std::process::exit(0)
    };
    let error = Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(plan.environment.iter().cloned())
        .exec();
    eprintln!("outgate: cannot run {program:?}: {error}");
    std::process::exit(if error.kind() == io::ErrorKind::NotFound {
        127
    } else {
        126
    })
}

/// Unless Landlock tells the command's Unix sockets from the machine's, only connected pairs are
/// allowed. Not datagram pairs, which can still send to any path.
fn filter(unix_sockets: bool) -> Result<BpfProgram, BackendError> {
    let argument = |place, test: SeccompCmpOp, value| {
        SeccompCondition::new(place, SeccompCmpArgLen::Dword, test, value)
    };
    let all_of = |conditions: Vec<Result<_, _>>| {
        SeccompRule::new(conditions.into_iter().collect::<Result<_, _>>()?)
    };
    let other_family = |unix: bool| {
        let allowed = FAMILIES
            .iter()
            .filter(|&&family| unix || family != libc::AF_UNIX);
        all_of(
            allowed
                .map(|&family| argument(0, Ne, family as u64))
                .collect(),
        )
    };
    let mut rules: BTreeMap<_, _> = FORBIDDEN.iter().map(|&call| (call, Vec::new())).collect();
    let injections = TERMINAL_INJECTION
        .iter()
        .map(|&request| all_of(vec![argument(1, Eq, request)]));
    rules.insert(libc::SYS_ioctl, injections.collect::<Result<_, _>>()?);
    rules.insert(libc::SYS_socket, vec![other_family(unix_sockets)?]);
    let mut pairs = vec![other_family(true)?];
    for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW]
        .into_iter()
        .filter(|_| !unix_sockets)
    {
        pairs.push(all_of(vec![argument(1, MaskedEq(0xf), kind as u64)])?);
    }
    rules.insert(libc::SYS_socketpair, pairs);
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        refuse,
        std::env::consts::ARCH.try_into()?,
    )?;

    // seccompiler kills calls of other architectures, but does not look at the x32 bit.
    let step = |code: u32, jf, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let no_x32 = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_BIT),
        step(
            libc::BPF_RET | libc::BPF_K,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
    ];
    Ok(no_x32
        .into_iter()
        .chain(BpfProgram::try_from(filter)?)
        .collect())
}
