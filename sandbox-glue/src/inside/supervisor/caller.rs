//! The thread whose call is being held: its descriptors, its memory, and its view of the files.
//!
//! A thread's number can pass to another meanwhile. That does no harm, because what is read here is
//! only a request, and every process in the sandbox may reach the same sockets.

use std::ffi::OsStr;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::descriptors::path_to;

/// Programs get around the length limit of a socket's path through these.
const DESCRIPTOR_FOLDERS: [&str; 3] = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];
/// A lookup of a path with `..` fails if anything on the machine is renamed meanwhile.
const MAX_LOOKUPS: usize = 100;
const ONLY_THE_PLACE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

const MAX_ADDRESS_BYTES: usize = size_of::<libc::sockaddr_storage>();

pub(super) struct Caller {
    pub(super) thread: Pid,
    /// Without this, the caller's descriptors can be looked at, but not copied.
    pidfd: Option<OwnedFd>,
}

impl Caller {
    pub(super) fn new(thread: u32) -> io::Result<Self> {
        let thread = Pid::from_raw(thread.cast_signed()).ok_or(Errno::SRCH)?;
        Ok(Self {
            thread,
            pidfd: None,
        })
    }

    pub(super) fn with_descriptors(mut self) -> io::Result<Self> {
        let any_thread = PidfdFlags::from_bits_retain(libc::PIDFD_THREAD);
        // Before Linux 6.9, only the first thread of a process can be opened.
        let opened = pidfd_open(self.thread, any_thread)
            .or_else(|_| pidfd_open(self.thread, PidfdFlags::empty()));
        self.pidfd = Some(match opened {
            Ok(pidfd) => pidfd,
            Err(_) => pidfd_open(process_of(self.thread)?, PidfdFlags::empty())?,
        });
        Ok(self)
    }

    /// A copy of one of the caller's descriptors, or else the place of its file.
    pub(super) fn descriptor(&self, number: i32) -> io::Result<OwnedFd> {
        match &self.pidfd {
            Some(pidfd) => Ok(pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty())?),
            None => self.follow(&format!("fd/{number}")),
        }
    }

    /// The inode's number of one of the caller's sockets.
    pub(super) fn socket_inode(&self, descriptor: i32) -> io::Result<u64> {
        let link = format!("/proc/{}/fd/{descriptor}", self.thread.as_raw_pid());
        match std::fs::read_link(link) {
            Ok(target) => Ok(socket_in_link(&target).ok_or(Errno::NOTSOCK)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Errno::BADF.into()),
            Err(error) => Err(error),
        }
    }

    /// Copies the socket address that the caller has at `pointer`.
    pub(super) fn address(&self, pointer: usize, length: usize) -> io::Result<Vec<u8>> {
        if length > MAX_ADDRESS_BYTES {
            return Err(Errno::INVAL.into());
        }
        let mut address = vec![0; length];
        self.read(pointer, &mut address)?;
        Ok(address)
    }

    /// Fills `buffer` from the caller's memory.
    pub(super) fn read(&self, address: usize, buffer: &mut [u8]) -> io::Result<()> {
        let wanted = RemoteIoVec {
            base: address,
            len: buffer.len(),
        };
        let thread = nix::unistd::Pid::from_raw(self.thread.as_raw_pid());
        let copied = match process_vm_readv(thread, &mut [IoSliceMut::new(buffer)], &[wanted]) {
            // Docker before version 23 refuses that call, and allows this slower way.
            Err(nix::Error::EPERM) => {
                let memory = std::fs::File::open(format!("/proc/{thread}/mem"))?;
                let copied = memory.read_at(buffer, address as u64);
                copied.map_err(|_| Errno::FAULT)?
            }
            copied => copied?,
        };
        if copied < wanted.len {
            return Err(Errno::FAULT.into());
        }
        Ok(())
    }

    /// Copies `bytes` into the caller's memory.
    ///
    /// Only in a PID namespace is that safe, because the thread's number can pass to another.
    pub(super) fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        let wanted = RemoteIoVec {
            base: address,
            len: bytes.len(),
        };
        let thread = nix::unistd::Pid::from_raw(self.thread.as_raw_pid());
        let copied = process_vm_writev(thread, &[IoSlice::new(bytes)], &[wanted])?;
        if copied < wanted.len {
            return Err(Errno::FAULT.into());
        }
        Ok(())
    }

    /// Opens what `path` leads to for the caller, with `O_PATH`.
    pub(super) fn open_path(&self, path: &Path) -> io::Result<OwnedFd> {
        if let Some((number, rest)) = split_descriptor_path(path) {
            return self.open_path_from(self.descriptor(number)?, rest);
        }
        if path.is_absolute() {
            return Ok(look_up(&self.follow("root")?, path, ResolveFlags::IN_ROOT)?);
        }
        self.open_path_from(self.follow("cwd")?, path)
    }

    fn open_path_from(&self, start: OwnedFd, path: &Path) -> io::Result<OwnedFd> {
        if path.as_os_str().is_empty() {
            return Ok(start);
        }
        match look_up(&start, path, ResolveFlags::BENEATH) {
            Err(Errno::XDEV) => {}
            outcome => return Ok(outcome?),
        }
        // The path leaves its folder, and an absolute link in it would start at init's root. In a
        // sandbox of the command's own, that would lead to sockets which the caller cannot see.
        let root = self.follow("root")?;
        let start = location_of(&start)?;
        let Ok(folder) = start.strip_prefix(location_of(&root)?) else {
            return Err(Errno::ACCESS.into());
        };
        Ok(look_up(&root, &folder.join(path), ResolveFlags::IN_ROOT)?)
    }

    fn follow(&self, name: &str) -> io::Result<OwnedFd> {
        let link = format!("/proc/{}/{name}", self.thread.as_raw_pid());
        Ok(rustix::fs::open(link, ONLY_THE_PLACE, Mode::empty())?)
    }
}

fn look_up(start: &OwnedFd, path: &Path, scope: ResolveFlags) -> rustix::io::Result<OwnedFd> {
    // The links in /proc would lead to init's own descriptors.
    let how = scope | ResolveFlags::NO_MAGICLINKS;
    for _ in 0..MAX_LOOKUPS {
        match rustix::fs::openat2(start, path, ONLY_THE_PLACE, Mode::empty(), how) {
            Err(Errno::AGAIN) => {}
            outcome => return outcome,
        }
    }
    Err(Errno::AGAIN)
}

/// Where `opened` is, from the top of the mount namespace that it is in.
fn location_of(opened: &OwnedFd) -> io::Result<PathBuf> {
    std::fs::read_link(path_to(opened))
}

/// Reads the link that /proc shows for a socket, such as `socket:[123]`.
pub(super) fn socket_in_link(target: &Path) -> Option<u64> {
    let number = target.to_str()?.strip_prefix("socket:[")?;
    number.strip_suffix(']')?.parse().ok()
}

/// The name in a Unix socket's address. An abstract one starts with a zero.
pub(super) fn unix_name(address: &[u8]) -> Option<&[u8]> {
    let family = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
    address.strip_prefix(&family)
}

/// The path in a Unix socket's address, as the kernel would read it.
pub(super) fn socket_path(address: &[u8]) -> Option<&Path> {
    let path = unix_name(address)?.split(|&byte| byte == 0).next()?;
    (!path.is_empty()).then(|| Path::new(OsStr::from_bytes(path)))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn address(family: i32, name: &[u8]) -> Vec<u8> {
        [&(family as libc::sa_family_t).to_ne_bytes(), name].concat()
    }

    #[test]
    fn a_path_ends_at_its_first_zero_or_with_the_address() {
        for name in [&b"a/b"[..], b"a/b\0", b"a/b\0c"] {
            let address = address(libc::AF_UNIX, name);
            assert_eq!(socket_path(&address), Some(Path::new("a/b")));
        }
    }

    #[test]
    fn other_addresses_have_no_path() {
        assert_eq!(socket_path(&address(libc::AF_UNIX, b"\0abstract")), None);
        assert_eq!(socket_path(&address(libc::AF_UNIX, b"")), None);
        assert_eq!(socket_path(&address(libc::AF_INET, b"a/b")), None);
    }
}
