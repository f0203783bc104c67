//! Keeps signals inside a sandbox that has no PID namespace, where Landlock cannot do that.
//!
//! These calls name their target by a number, which no other thread can change.

use std::io;

use rustix::io::Errno;
use rustix::process::{Pid, getpgid};

use super::call::{Call, Reply};
use crate::inside::family::{is_descendant, is_own_group, signal_descendants};

pub(super) fn judge(call: &Call<'_>) -> io::Result<Reply> {
    let target = match call.number() {
        libc::SYS_kill if call.int(0) <= 0 => return signal_many(call),
        // This is `F_SETOWN`, which chooses who is signalled when a descriptor is ready.
        libc::SYS_fcntl if call.int(2) == 0 => return Ok(Reply::GoAhead),
        libc::SYS_fcntl => call.int(2),
        _ => call.int(0),
    };
    if is_descendant(positive(target).ok_or(Errno::PERM)?)? {
        return Ok(Reply::GoAhead);
    }
    Err(Errno::PERM.into())
}

/// Answers `setpgid`. A member can make the kernel stop or hang up its whole group.
pub(super) fn judge_joining(call: &Call<'_>) -> io::Result<Reply> {
    if is_own_group(positive(call.int(1)).ok_or(Errno::INVAL)?) {
        return Ok(Reply::GoAhead);
    }
    Err(Errno::PERM.into())
}

/// A process group may have members outside, so the supervisor signals each one inside.
fn signal_many(call: &Call<'_>) -> io::Result<Reply> {
    let group = match call.int(0) {
        -1 => None,
        0 => Some(getpgid(Some(call.caller()?.thread))?),
        negated => Some(positive(negated.wrapping_neg()).ok_or(Errno::SRCH)?),
    };
    signal_descendants(group, call.int(1))?;
    Ok(Reply::Done)
}

fn positive(number: i32) -> Option<Pid> {
    Pid::from_raw(number.max(0))
}
