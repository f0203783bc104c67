//! The system calls that would lead around the namespaces and Landlock.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::cases::{Cases, fail_with};
use crate::kernel::SocketGuard;
use crate::plan::Instructions;
use crate::{Kernel, Level};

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
/// The `ioctl` requests that copy a btrfs subvolume, with the files that are hidden in it.
const SNAPSHOTS: [u64; 2] = [
    0x5000_9401, // BTRFS_IOC_SNAP_CREATE
    0x5000_9417, // BTRFS_IOC_SNAP_CREATE_V2
];
/// The `ioctl` requests that change a file or folder which is open only for reading. A read-only
/// mount stops them, and Landlock does not.
const CHANGES_BY_READERS: [u64; 7] = [
    0x5000_940e, // BTRFS_IOC_SUBVOL_CREATE
    0x5000_9418, // BTRFS_IOC_SUBVOL_CREATE_V2
    0x5000_940f, // BTRFS_IOC_SNAP_DESTROY
    0x5000_943f, // BTRFS_IOC_SNAP_DESTROY_V2
    0x4008_941a, // BTRFS_IOC_SUBVOL_SETFLAGS
    0x4080_6685, // FS_IOC_ENABLE_VERITY
    0x800c_6613, // FS_IOC_SET_ENCRYPTION_POLICY
];
/// The socket families that a network namespace confines. vsock, for one, ignores it.
const NETWORK_FAMILIES: [i32; 3] = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
/// The bits of a socket's type that are not flags.
const SOCKET_TYPE_MASK: u64 = 0xf;
/// x32 calls have the same architecture word as native ones, and this bit in their number.
const X32_BIT: u32 = 0x4000_0000;

const SYS_OPEN_TREE_ATTR: libc::c_long = 467;
/// Each call, the position of its flags, and the flag that gives a mount namespace which is no copy
/// of the sandbox's. In such a one, a protected path is no mount point and can be renamed.
const FRESH_MOUNT_NAMESPACES: [(libc::c_long, u8, u64); 4] = [
    (libc::SYS_unshare, 0, 0x0010_0000), // UNSHARE_EMPTY_MNTNS
    (libc::SYS_open_tree, 2, 2),         // OPEN_TREE_NAMESPACE
    (SYS_OPEN_TREE_ATTR, 2, 2),          // OPEN_TREE_NAMESPACE
    (libc::SYS_fsmount, 1, 2),           // FSMOUNT_NAMESPACE
];
/// The calls that can send with `MSG_FASTOPEN`, which connects, and the position of their flags.
const SENDING_CALLS: [(libc::c_long, u8); 3] = [
    (libc::SYS_sendto, 3),
    (libc::SYS_sendmsg, 2),
    (libc::SYS_sendmmsg, 3),
];
/// The socket options that put `connect` off, or send packets by way of other addresses.
const ROUTING_OPTIONS: [(i32, i32); 4] = [
    (libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT),
    (libc::IPPROTO_IP, libc::IP_OPTIONS),
    (libc::IPPROTO_IPV6, libc::IPV6_RTHDR),
    (libc::IPPROTO_IPV6, libc::IPV6_2292PKTOPTIONS),
];
/// The requests that choose who is signalled by an argument in memory, which could change.
const OWNER_REQUESTS: [(libc::c_long, u64); 3] = [
    (libc::SYS_fcntl, 15),     // F_SETOWN_EX
    (libc::SYS_ioctl, 0x8901), // FIOSETOWN
    (libc::SYS_ioctl, 0x8902), // SIOCSPGRP
];
const F_SETSIG: u64 = 10;
/// The calls that open a file, and the position of their flags.
const OPENING_CALLS: &[(libc::c_long, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
    (libc::SYS_openat, 2),
];

#[derive(Default)]
struct Refusals {
    /// These fail as if the kernel lacked them, so that programs fall back on older calls.
    missing: Vec<libc::c_long>,
    /// A call with no rules is always refused. One with rules is refused if any of them matches.
    forbidden: BTreeMap<libc::c_long, Vec<SeccompRule>>,
}

type Added = Result<(), BackendError>;

pub(super) fn filter(instructions: &Instructions) -> Result<BpfProgram, BackendError> {
    let mut refusals = Refusals::default();
    refusals.add_for_every_level()?;
    refusals.add_sockets(instructions.socket_guard(), instructions.level)?;
    if instructions.level == Level::Landlock {
        refusals.add_for_shared_network()?;
        refusals.add_for_shared_processes(instructions.kernel)?;
        refusals.add_for_shared_files(instructions.kernel)?;
    }

    let mut first = Cases::default();
    // seccompiler kills the calls of other architectures, but does not look at the x32 bit.
    first.add_all_from(X32_BIT, fail_with(libc::EPERM));
    for call in refusals.missing {
        first.add(call, fail_with(libc::ENOSYS));
    }
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(
        refusals.forbidden,
        SeccompAction::Allow,
        refusal,
        architecture,
    )?;
    Ok(first.followed_by(filter.try_into()?))
}

impl Refusals {
    fn add_for_every_level(&mut self) -> Added {
        for &call in FORBIDDEN_CALLS {
            self.forbidden.insert(call, Vec::new());
        }
        for &request in TERMINAL_INJECTION.iter().chain(&SNAPSHOTS) {
            self.forbid(libc::SYS_ioctl, [argument(1, Eq, request)?])?;
        }
        for (call, position, flag) in FRESH_MOUNT_NAMESPACES {
            self.forbid(call, [has_flag(position, flag)?])?;
        }
        // It has such a flag too, but in memory.
        self.missing.push(libc::SYS_clone3);
        Ok(())
    }

    fn add_sockets(&mut self, guard: SocketGuard, level: Level) -> Added {
        let with_unix = [&NETWORK_FAMILIES[..], &[libc::AF_UNIX]].concat();
        let for_sockets = match guard {
            SocketGuard::OnlyPairs(_) => &NETWORK_FAMILIES[..],
            SocketGuard::Landlock | SocketGuard::Supervisor => &with_unix,
        };
        self.forbid(libc::SYS_socket, family_is_none_of(for_sockets)?)?;
        self.forbid(libc::SYS_socketpair, family_is_none_of(&with_unix)?)?;
        if guard == SocketGuard::Landlock {
            return Ok(());
        }
        // A datagram socket can send to any path without `connect`, even as one end of a pair.
        self.forbid_unix(libc::SYS_socket, libc::SOCK_DGRAM)?;
        self.forbid_unix(libc::SYS_socket, libc::SOCK_RAW)?;
        self.forbid_unix(libc::SYS_socketpair, libc::SOCK_RAW)?;
        let pairs_are_replaced = guard == SocketGuard::Supervisor && level != Level::Landlock;
        if !pairs_are_replaced {
            self.forbid_unix(libc::SYS_socketpair, libc::SOCK_DGRAM)?;
        }
        Ok(())
    }

    fn forbid_unix(&mut self, call: libc::c_long, kind: i32) -> Added {
        let is_unix = argument(0, Eq, libc::AF_UNIX as u64)?;
        let is_of_kind = argument(1, MaskedEq(SOCKET_TYPE_MASK), kind as u64)?;
        self.forbid(call, [is_unix, is_of_kind])
    }

    /// The ways around a supervisor that takes `connect`.
    fn add_for_shared_network(&mut self) -> Added {
        for (call, position) in SENDING_CALLS {
            self.forbid(call, [has_flag(position, libc::MSG_FASTOPEN as u64)?])?;
        }
        for (level, name) in ROUTING_OPTIONS {
            let option = [
                argument(1, Eq, level as u64)?,
                argument(2, Eq, name as u64)?,
            ];
            self.forbid(libc::SYS_setsockopt, option)?;
        }
        // Programs list their addresses with this one. Others can reach the machine's processes.
        let is_netlink = argument(0, Eq, libc::AF_NETLINK as u64)?;
        let is_not_for_routes = argument(2, Ne, libc::NETLINK_ROUTE as u64)?;
        self.forbid(libc::SYS_socket, [is_netlink, is_not_for_routes])
    }

    /// The ways to end the user's other processes, outgate's own among them.
    fn add_for_shared_processes(&mut self, kernel: Kernel) -> Added {
        let is_for_another = argument(0, Ne, 0)?;
        let sets_a_limit = SeccompCondition::new(2, SeccompCmpArgLen::Qword, Ne, 0)?;
        self.forbid(libc::SYS_prlimit64, [is_for_another, sets_a_limit])?;
        if kernel.covers_signals() {
            return Ok(());
        }
        self.missing.push(libc::SYS_pidfd_send_signal);
        for (call, request) in OWNER_REQUESTS {
            self.forbid(call, [argument(1, Eq, request)?])?;
        }
        // A terminal makes its foreground job the owner by itself, and that job could be the keeper.
        self.forbid(libc::SYS_fcntl, [argument(1, Eq, F_SETSIG)?])
    }

    /// The ways to change a file or a device without opening it for writing.
    fn add_for_shared_files(&mut self, kernel: Kernel) -> Added {
        for request in CHANGES_BY_READERS {
            self.forbid(libc::SYS_ioctl, [argument(1, Eq, request)?])?;
        }
        if kernel.covers_devices() {
            return Ok(());
        }
        // Its flags are in memory.
        self.missing.push(libc::SYS_openat2);
        // With both bits, a file is opened only for `ioctl`, and Landlock lets that pass.
        let both = (libc::O_WRONLY | libc::O_RDWR) as u64;
        for &(call, position) in OPENING_CALLS {
            self.forbid(call, [has_flag(position, both)?])?;
        }
        if kernel.covers_truncation() {
            return Ok(());
        }
        self.forbidden.insert(libc::SYS_truncate, Vec::new());
        let truncate = libc::O_TRUNC as u64;
        for &(call, position) in OPENING_CALLS {
            let only_truncates = argument(position, MaskedEq(truncate | both), truncate)?;
            self.forbid(call, [only_truncates])?;
        }
        Ok(())
    }

    /// Refuses `call` if all of the `conditions` hold.
    fn forbid(
        &mut self,
        call: libc::c_long,
        conditions: impl Into<Vec<SeccompCondition>>,
    ) -> Added {
        let rule = SeccompRule::new(conditions.into())?;
        self.forbidden.entry(call).or_default().push(rule);
        Ok(())
    }
}

fn family_is_none_of(families: &[i32]) -> Result<Vec<SeccompCondition>, BackendError> {
    let differs = |&family: &i32| argument(0, Ne, family as u64);
    families.iter().map(differs).collect()
}

fn has_flag(position: u8, flag: u64) -> Result<SeccompCondition, BackendError> {
    argument(position, MaskedEq(flag), flag)
}

/// Only the low half of an argument is compared, because the kernel ignores the high half too.
fn argument(
    position: u8,
    test: SeccompCmpOp,
    value: u64,
) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(position, SeccompCmpArgLen::Dword, test, value)
}
