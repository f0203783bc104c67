//! The times of files, in nanoseconds since 1970.

pub(crate) const SECOND: i64 = 1_000_000_000;

/// A command can set any mtime. Those are only compared for equality, so they may wrap.
pub(crate) fn nanoseconds(seconds: i64, nanoseconds: i64) -> i64 {
    seconds.wrapping_mul(SECOND).wrapping_add(nanoseconds)
}

/// The time by the clock that stamps files. No file that changes from now on gets an earlier stamp.
pub(crate) fn now() -> i64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    nanoseconds(now.tv_sec, now.tv_nsec)
}
