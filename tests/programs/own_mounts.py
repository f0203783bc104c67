"""Mount calls for the tests of a command that has a mount namespace of its own.

No user is mapped, so that this works for root too. The capabilities last until the next exec.
"""

import ctypes
import os
import platform

NEW_MOUNTS, NEW_CGROUPS, NEW_USER = 0x20000, 0x2000000, 0x10000000
READ_ONLY, REMOUNT, BIND, MOVE, RECURSIVE = 1, 0x20, 0x1000, 0x2000, 0x4000
NO_SUID, NO_DEVICES = 2, 4
DETACH = 2
SYS_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}[platform.machine()]

libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def unshare(flags):
    check(libc.unshare(flags))


def mount(source, target, flags, kind="", options=""):
    words = source.encode(), target.encode(), kind.encode()
    check(libc.mount(*words, ctypes.c_ulong(flags), options.encode()))


def unmount(target):
    check(libc.umount2(target.encode(), DETACH))


def make_writable(target):
    mount("", target, REMOUNT | BIND | NO_SUID | NO_DEVICES)


def drop_every_mount():
    """Moves to an empty root, and lets go of the old one with all that is mounted under it."""
    mount("empty", "/tmp", 0, "tmpfs")
    os.chdir("/tmp")
    check(libc.syscall(SYS_PIVOT_ROOT, b".", b"."))
    unmount(".")
