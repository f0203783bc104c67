//! The thread whose call is being held: its descriptors, its memory, and its view of the files.
//!
//! A thread's number can pass to another meanwhile. That does no harm, because every process in the
//! sandbox may reach the same sockets.

use std::io::{self, IoSliceMut};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// Programs get around the length limit of a socket's path through these.
const DESCRIPTOR_FOLDERS: [&str; 3] = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];
/// A lookup of a path with `..` fails if anything on the machine is renamed meanwhile.
const MAX_LOOKUPS: usize = 100;
const ONLY_THE_PLACE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub(super) struct Caller {
    pub(super) thread: Pid,
    pidfd: OwnedFd,
}

impl Caller {
    pub(super) fn find(thread: u32) -> io::Result<Self> {
        let thread = Pid::from_raw(thread.cast_signed()).ok_or(Errno::SRCH)?;
        let any_thread = PidfdFlags::from_bits_retain(libc::PIDFD_THREAD);
        // Before Linux 6.9, only the first thread of a process can be opened.
        let opened =
            pidfd_open(thread, any_thread).or_else(|_| pidfd_open(thread, PidfdFlags::empty()));
        let pidfd = match opened {
            Ok(pidfd) => pidfd,
            Err(_) => pidfd_open(process_of(thread)?, PidfdFlags::empty())?,
        };
        Ok(Self { thread, pidfd })
    }

    /// A copy of one of the caller's descriptors.
    pub(super) fn descriptor(&self, number: i32) -> io::Result<OwnedFd> {
        Ok(pidfd_getfd(&self.pidfd, number, PidfdGetfdFlags::empty())?)
    }

    /// Fills `buffer` from the caller's memory.
    pub(super) fn read(&self, address: usize, buffer: &mut [u8]) -> io::Result<()> {
        let wanted = RemoteIoVec {
            base: address,
            len: buffer.len(),
        };
        let thread = nix::unistd::Pid::from_raw(self.thread.as_raw_pid());
        let copied = process_vm_readv(thread, &mut [IoSliceMut::new(buffer)], &[wanted])?;
        if copied < wanted.len {
            return Err(Errno::FAULT.into());
        }
        Ok(())
    }

    /// Opens what `path` leads to for the caller, with `O_PATH`.
    pub(super) fn pin(&self, path: &Path) -> io::Result<OwnedFd> {
        // The links in /proc would lead to init's own descriptors.
        let mut how = ResolveFlags::NO_MAGICLINKS;
        let mut rest = path;
        let start = if let Some((number, under)) = split_descriptor_path(path) {
            rest = under;
            self.descriptor(number)?
        } else if path.is_absolute() {
            how |= ResolveFlags::IN_ROOT;
            self.folder("root")?
        } else {
            self.folder("cwd")?
        };
        if rest.as_os_str().is_empty() {
            return Ok(start);
        }
        for _ in 0..MAX_LOOKUPS {
            match rustix::fs::openat2(&start, rest, ONLY_THE_PLACE, Mode::empty(), how) {
                Err(Errno::AGAIN) => {}
                outcome => return Ok(outcome?),
            }
        }
        Err(Errno::AGAIN.into())
    }

    fn folder(&self, name: &str) -> io::Result<OwnedFd> {
        let link = format!("/proc/{}/{name}", self.thread.as_raw_pid());
        Ok(rustix::fs::open(link, ONLY_THE_PLACE, Mode::empty())?)
    }
}

/// Splits a path such as `/dev/fd/3/name` into the descriptor and the rest.
fn split_descriptor_path(path: &Path) -> Option<(i32, &Path)> {
    let mut folders = DESCRIPTOR_FOLDERS.iter();
    let mut steps = folders
        .find_map(|folder| path.strip_prefix(folder).ok())?
        .iter();
    let number = steps.next()?.to_str()?.parse().ok()?;
    Some((number, steps.as_path()))
}

fn process_of(thread: Pid) -> io::Result<Pid> {
    // The file also holds the thread's name, which need not be text.
    let status = std::fs::read(format!("/proc/{}/status", thread.as_raw_pid()))?;
    let number = String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
    Ok(number.and_then(Pid::from_raw).ok_or(Errno::SRCH)?)
}
