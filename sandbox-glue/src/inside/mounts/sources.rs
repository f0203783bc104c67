//! Makes the files, folders and file systems that are the sandbox's own.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::mount::MountAttrFlags;

use super::calls::MountOption::Value;
use super::calls::{
    INERT, READ_ONLY, attach, copy_restricted, copy_tree, new_file_system, open, open_in,
};
use crate::sys;

/// The staging folder is mounted here, where the sandbox's own `/dev` will then cover it.
const STAGING: &str = "/dev";

/// One tmpfs in which all of the sandbox's own files and folders are made.
pub(super) struct Staging {
    tmpfs: OwnedFd,
    made: usize,
}

impl Staging {
    pub(super) fn open() -> io::Result<Self> {
        let tmpfs = new_file_system("tmpfs", &[Value("mode", "755")], INERT)?;
        attach(&tmpfs, &open(Path::new(STAGING))?)?;
        Ok(Self { tmpfs, made: 0 })
    }

    /// Making the whole machine read-only has done the same to the staging folder.
    pub(super) fn make_writable_again(&self) -> io::Result<()> {
        sys::make_mount_writable(self.tmpfs.as_fd())
    }

    pub(super) fn folder(&mut self, mode: u32) -> io::Result<OwnedFd> {
        let name = self.unused_name();
        fs::mkdirat(&self.tmpfs, &name, Mode::RWXU)?;
        // The umask has no say this way.
        fs::chmodat(
            &self.tmpfs,
            &name,
            Mode::from_raw_mode(mode),
            AtFlags::empty(),
        )?;
        copy_tree(&open_in(&self.tmpfs, name)?)
    }

    pub(super) fn read_only_file(&mut self, content: &[u8], mode: u32) -> io::Result<OwnedFd> {
        let name = self.unused_name();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&self.tmpfs, &name, flags, Mode::RUSR)?);
        file.write_all(content)?;
        fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        copy_restricted(&file.into(), READ_ONLY)
    }

    /// A place for layers that are to stay in memory. The path works until `/dev` is mounted.
    pub(super) fn slot_in_memory(&mut self) -> PathBuf {
        Path::new(STAGING).join(self.unused_name())
    }

    fn unused_name(&mut self) -> String {
        self.made += 1;
        self.made.to_string()
    }
}

pub(super) fn terminals() -> io::Result<OwnedFd> {
    let options = [Value("ptmxmode", "666"), Value("mode", "620")];
    new_file_system("devpts", &options, MountAttrFlags::MOUNT_ATTR_NOSUID)
}

pub(super) fn proc() -> io::Result<OwnedFd> {
    let mut attributes = INERT | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    // Root owns the files that control the kernel, and needs no capability to write them.
    if rustix::process::geteuid().is_root() {
        attributes |= READ_ONLY;
    }
    new_file_system("proc", &[], attributes)
}
