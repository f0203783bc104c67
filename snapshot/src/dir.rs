//! The only way into a project: one name at a time, from a descriptor, through no link.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use rustix::fs::{self, AtFlags, Mode, OFlags, RawDir, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use crate::clock::nanoseconds;
use crate::tree::{FileType, PERMISSIONS, Stat};

/// The owner's rights that listing a folder takes.
pub(crate) const TO_READ: u32 = 0o500;
/// The owner's rights that changing a folder takes.
pub(crate) const TO_CHANGE: u32 = 0o700;
/// The unit in which the kernel says how much of the disk a file takes.
pub(crate) const SECTOR_BYTES: u64 = 512;

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
const LISTING_BUFFER_BYTES: usize = 32 << 10;

/// An open folder. If its mode shut its owner out, it has the wider one only while it is open.
#[derive(Debug)]
pub(crate) struct Dir {
    fd: OwnedFd,
    mode_to_put_back: Option<u32>,
}

/// What lies at a name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Found {
    pub(crate) stat: Stat,
    pub(crate) allocated_bytes: u64,
    pub(crate) device: u64,
    pub(crate) is_mount_point: bool,
}

/// A descriptor that pins an inode without opening it.
pub(crate) struct Handle {
    fd: OwnedFd,
    pub(crate) stat: Stat,
}

impl Dir {
    /// Opens an absolute path. An earlier command may have put a link anywhere along it.
    pub(crate) fn open_path(path: &Path, rights: u32) -> io::Result<Self> {
        let step = OFlags::PATH | OFlags::DIRECTORY | NO_LINK;
        let mut parent = Self::plain(fs::open("/", step, Mode::empty())?);
        for component in path.parent().unwrap_or(path).components() {
            if let Component::Normal(name) = component {
                parent = Self::plain(fs::openat(&parent, name, step, Mode::empty())?);
            }
        }
        let name = path.file_name().map_or(&b"."[..], OsStrExt::as_bytes);
        let found = parent.look_at(name)?.ok_or(Errno::NOENT)?;
        parent.open_folder(name, &found.stat, rights)
    }

    fn plain(fd: OwnedFd) -> Self {
        Self {
            fd,
            mode_to_put_back: None,
        }
    }

    /// Opens a subfolder, of which `stat` is the last that was seen.
    pub(crate) fn open_folder(&self, name: &[u8], stat: &Stat, rights: u32) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | NO_LINK;
        if stat.mode & rights == rights || !is_ours(stat) {
            return Ok(Self::plain(fs::openat(self, name, flags, Mode::empty())?));
        }
        let handle = self.pin(name)?;
        if handle.stat.file_type() != FileType::Folder {
            return Err(Errno::NOTDIR.into());
        }
        let mode = handle.stat.permissions();
        handle.set_mode(mode | rights)?;
        match fs::openat(&handle.fd, ".", flags, Mode::empty()) {
            Ok(fd) => Ok(Self {
                fd,
                mode_to_put_back: Some(mode),
            }),
            Err(error) => {
                handle.set_mode(mode)?;
                Err(error.into())
            }
        }
    }

    /// Opens a regular file for reading. A FIFO that has taken its place does not block this.
    pub(crate) fn open_file(&self, name: &[u8]) -> io::Result<(File, Found)> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | NO_LINK;
        let file = match fs::openat(self, name, flags, Mode::empty()) {
            Err(Errno::ACCESS) => self.open_despite_mode(name)?,
            outcome => File::from(outcome?),
        };
        let found = look_at_open(&file)?;
        if found.stat.file_type() != FileType::File {
            return Err(Errno::STALE.into());
        }
        Ok((file, found))
    }

    fn open_despite_mode(&self, name: &[u8]) -> io::Result<File> {
        const OWNER_READS: u32 = 0o400;
        let handle = self.pin(name)?;
        if !handle.is_lone_file() {
            return Err(Errno::ACCESS.into());
        }
        let mode = handle.stat.permissions();
        handle.set_mode(mode | OWNER_READS)?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = fs::open(path_of(&handle.fd), flags, Mode::empty());
        handle.set_mode(mode)?;
        Ok(opened?.into())
    }

    pub(crate) fn pin(&self, name: &[u8]) -> io::Result<Handle> {
        let fd = fs::openat(self, name, OFlags::PATH | NO_LINK, Mode::empty())?;
        let stat = look_at_open(&fd)?.stat;
        Ok(Handle { fd, stat })
    }

    /// Gives `None` if nothing has that name.
    pub(crate) fn look_at(&self, name: &[u8]) -> io::Result<Option<Found>> {
        match look(
            self,
            name,
            AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT,
        ) {
            Ok(found) => Ok(Some(found)),
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// What the folder itself is, with the mode that it has when it is not open.
    pub(crate) fn stat(&self) -> io::Result<Stat> {
        let mut stat = look_at_open(self)?.stat;
        if let Some(mode) = self.mode_to_put_back {
            stat.mode = (stat.mode & !PERMISSIONS) | mode;
        }
        Ok(stat)
    }

    pub(crate) fn read_link(&self, name: &[u8]) -> io::Result<Box<[u8]>> {
        let target = fs::readlinkat(self, name, Vec::new())?;
        Ok(target.into_bytes().into())
    }

    /// Calls `each` with every name. A descriptor can be listed once.
    pub(crate) fn list(&self, mut each: impl FnMut(&[u8])) -> io::Result<()> {
        let mut buffer = Vec::with_capacity(LISTING_BUFFER_BYTES);
        let mut listing = RawDir::new(self, buffer.spare_capacity_mut());
        while let Some(entry) = listing.next() {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                each(name);
            }
        }
        Ok(())
    }

    /// Gives the folder the mode that it keeps.
    pub(crate) fn set_mode(&mut self, mode: u32) -> io::Result<()> {
        fs::fchmod(&self.fd, Mode::from_raw_mode(mode))?;
        self.mode_to_put_back = None;
        Ok(())
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Dir {
    fn drop(&mut self) {
        if let Some(mode) = self.mode_to_put_back {
            // If this fails, the owner keeps rights that the owner could have taken anyway.
            let _ = self.set_mode(mode);
        }
    }
}

impl Handle {
    /// Whether its mode may be changed. A second hard link could lie outside the project.
    pub(crate) fn is_lone_file(&self) -> bool {
        self.stat.file_type() == FileType::File && self.stat.links == 1 && is_ours(&self.stat)
    }

    /// `fchmod` takes no such descriptor, and `fchmodat` follows links.
    pub(crate) fn set_mode(&self, mode: u32) -> io::Result<()> {
        if self.stat.file_type() == FileType::Link {
            return Err(Errno::LOOP.into());
        }
        Ok(fs::chmod(path_of(&self.fd), Mode::from_raw_mode(mode))?)
    }
}

/// A path that leads to the descriptor's own inode, whatever has happened to its name.
pub(crate) fn path_of(fd: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

pub(crate) fn look_at_open(fd: impl AsFd) -> io::Result<Found> {
    Ok(look(fd, b"", AtFlags::EMPTY_PATH)?)
}

fn is_ours(stat: &Stat) -> bool {
    stat.user == rustix::process::geteuid().as_raw()
}

fn look(folder: impl AsFd, name: &[u8], flags: AtFlags) -> Result<Found, Errno> {
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
    let raw = fs::statx(folder, name, flags, wanted)?;
    let time = |time: fs::StatxTimestamp| nanoseconds(time.tv_sec, time.tv_nsec.into());
    let mut stat = Stat {
        mode: raw.stx_mode.into(),
        user: raw.stx_uid,
        group: raw.stx_gid,
        inode: raw.stx_ino,
        ..Stat::default()
    };
    if raw.stx_mask & StatxFlags::BTIME.bits() != 0 {
        stat.born = time(raw.stx_btime);
    }
    // In a folder these change with every temporary file, and say nothing that its entries do not.
    if stat.file_type() != FileType::Folder {
        stat.links = raw.stx_nlink;
        stat.size = raw.stx_size;
        stat.modified = time(raw.stx_mtime);
        stat.changed = time(raw.stx_ctime);
    }
    Ok(Found {
        stat,
        allocated_bytes: raw.stx_blocks.saturating_mul(SECTOR_BYTES),
        device: fs::makedev(raw.stx_rdev_major, raw.stx_rdev_minor),
        is_mount_point: raw.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
    })
}
