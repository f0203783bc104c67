//! System calls that would lead around the namespaces.

use nix::libc;

use crate::lab::*;

/// Makes the system call whose number and arguments it is given, and fails only on `EPERM`.
const PROBE: &str = "
import ctypes, errno, os, sys
libc = ctypes.CDLL(None, use_errno=True)
libc.syscall(*(ctypes.c_long(int(word)) for word in sys.argv[1:]))
if ctypes.get_errno() == errno.EPERM:
    sys.exit(os.strerror(errno.EPERM))
";

/// The arguments must make the call fail anyway. The control shows that this is not with `EPERM`.
#[track_caller]
pub(super) fn assert_filtered(call: i64, [first, second]: [i64; 2]) {
    write("probe.py", PROBE);
    let script = format!("python3 probe.py {call} {first} {second} 0");
    closed("", &script, Refused::NotPermitted);
}

#[test]
fn io_uring_is_closed() {
    at_each_level(|_| assert_filtered(libc::SYS_io_uring_enter, [-1, -1]));
}

#[test]
fn keyrings_are_closed() {
    at_each_level(|_| assert_filtered(libc::SYS_keyctl, [-1, -1]));
}

#[test]
fn vsock_is_closed() {
    at_each_level(|_| assert_filtered(libc::SYS_socket, [libc::AF_VSOCK.into(), -1]));
}

#[test]
fn the_x32_system_calls_are_closed() {
    const X32_CLOSE: i64 = 0x4000_0003;
    at_each_level(|_| assert_filtered(X32_CLOSE, [-1, -1]));
}

#[test]
fn terminal_injection_is_closed_whatever_the_requests_high_bits() {
    // The kernel ignores the upper half of the request, so the filter must ignore it too.
    let request = (1 << 32) | libc::TIOCSTI as i64;
    at_each_level(|_| assert_filtered(libc::SYS_ioctl, [0, request]));
}

#[test]
fn btrfs_snapshots_are_closed() {
    const SNAP_CREATE: i64 = 0x5000_9401;
    const SNAP_CREATE_V2: i64 = 0x5000_9417;
    at_each_level(|_| {
        assert_filtered(libc::SYS_ioctl, [-1, SNAP_CREATE]);
        assert_filtered(libc::SYS_ioctl, [-1, SNAP_CREATE_V2]);
    });
}
