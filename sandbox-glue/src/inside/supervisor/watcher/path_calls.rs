//! The system calls that take a path, and what each wants of it.

use std::io;

use libc::c_long;

use crate::Purpose;
use crate::inside::supervisor::call::Call;
use crate::inside::supervisor::caller::Caller;

const SYS_FCHMODAT2: c_long = 452;
/// The name that stands for a file which `O_TMPFILE` makes.
pub(super) const UNNAMED: &str = "(unnamed)";

/// One path among a call's arguments.
pub(super) struct PathArgument {
    pub(super) call: c_long,
    /// The position of the folder at which a relative path starts, if the call has one.
    pub(super) folder: Option<usize>,
    pub(super) path: usize,
    decoding: Decoding,
}

/// How a call's arguments tell its [`PathUse`]. Each number is an argument's position.
#[derive(Clone, Copy)]
enum Decoding {
    Always(Purpose),
    /// The call is about a link itself.
    OnLink(Purpose),
    /// The call is about a link itself if these flags have `AT_SYMLINK_NOFOLLOW`.
    WithFlags(Purpose, usize),
    OpenFlags(usize),
    /// The flags are the first member of the structure here.
    OpenHow(usize),
    AccessMode(usize),
}

/// What one call wants of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PathUse {
    /// It is about what the path leads to.
    Followed(Purpose),
    /// It is about the path's last name, even if that is a link.
    Entry(Purpose),
    /// It makes a file with no name in that folder.
    UnnamedFile,
}

/// A path at the position `path`, which starts at the current folder if it is relative.
const fn plain(call: c_long, path: usize, decoding: Decoding) -> PathArgument {
    PathArgument {
        call,
        folder: None,
        path,
        decoding,
    }
}

/// A folder's descriptor at the position `folder`, followed by a path.
const fn at(call: c_long, folder: usize, decoding: Decoding) -> PathArgument {
    PathArgument {
        call,
        folder: Some(folder),
        path: folder + 1,
        decoding,
    }
}

const LOOK: Decoding = Decoding::Always(Purpose::Look);
const LOOK_AT_LINK: Decoding = Decoding::OnLink(Purpose::Look);
const CREATE: Decoding = Decoding::OnLink(Purpose::Create);
const REMOVE: Decoding = Decoding::OnLink(Purpose::Remove);
const REPLACE: Decoding = Decoding::OnLink(Purpose::Replace);
const CHANGE: Decoding = Decoding::Always(Purpose::ChangeAttributes);

const COMMON: &[PathArgument] = &[
    at(libc::SYS_openat, 0, Decoding::OpenFlags(2)),
    at(libc::SYS_openat2, 0, Decoding::OpenHow(2)),
    plain(libc::SYS_execve, 0, Decoding::Always(Purpose::Read)),
    plain(libc::SYS_chdir, 0, LOOK),
    at(
        libc::SYS_newfstatat,
        0,
        Decoding::WithFlags(Purpose::Look, 3),
    ),
    at(libc::SYS_statx, 0, Decoding::WithFlags(Purpose::Look, 2)),
    at(libc::SYS_readlinkat, 0, LOOK_AT_LINK),
    at(libc::SYS_faccessat, 0, Decoding::AccessMode(2)),
    at(libc::SYS_faccessat2, 0, Decoding::AccessMode(2)),
    at(libc::SYS_mkdirat, 0, CREATE),
    at(libc::SYS_mknodat, 0, CREATE),
    at(libc::SYS_symlinkat, 1, CREATE),
    at(libc::SYS_linkat, 2, CREATE),
    at(libc::SYS_unlinkat, 0, REMOVE),
    at(libc::SYS_renameat, 0, REMOVE),
    at(libc::SYS_renameat, 2, REPLACE),
    at(libc::SYS_renameat2, 0, REMOVE),
    at(libc::SYS_renameat2, 2, REPLACE),
    plain(libc::SYS_truncate, 0, Decoding::Always(Purpose::Modify)),
    at(libc::SYS_fchmodat, 0, CHANGE),
    at(
        SYS_FCHMODAT2,
        0,
        Decoding::WithFlags(Purpose::ChangeAttributes, 3),
    ),
    at(
        libc::SYS_fchownat,
        0,
        Decoding::WithFlags(Purpose::ChangeAttributes, 4),
    ),
    at(
        libc::SYS_utimensat,
        0,
        Decoding::WithFlags(Purpose::ChangeAttributes, 3),
    ),
    plain(libc::SYS_setxattr, 0, CHANGE),
    plain(libc::SYS_removexattr, 0, CHANGE),
];

/// Newer architectures have only the calls that start at a folder.
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[PathArgument] = &[];
#[cfg(target_arch = "x86_64")]
const OLDER: &[PathArgument] = &[
    plain(libc::SYS_open, 0, Decoding::OpenFlags(1)),
    plain(
        libc::SYS_creat,
        0,
        Decoding::Always(Purpose::ModifyOrCreate),
    ),
    plain(libc::SYS_stat, 0, LOOK),
    plain(libc::SYS_lstat, 0, LOOK_AT_LINK),
    plain(libc::SYS_readlink, 0, LOOK_AT_LINK),
    plain(libc::SYS_access, 0, Decoding::AccessMode(1)),
    plain(libc::SYS_mkdir, 0, CREATE),
    plain(libc::SYS_mknod, 0, CREATE),
    plain(libc::SYS_symlink, 1, CREATE),
    plain(libc::SYS_link, 1, CREATE),
    plain(libc::SYS_unlink, 0, REMOVE),
    plain(libc::SYS_rmdir, 0, REMOVE),
    plain(libc::SYS_rename, 0, REMOVE),
    plain(libc::SYS_rename, 1, REPLACE),
    plain(libc::SYS_chmod, 0, CHANGE),
    plain(libc::SYS_chown, 0, CHANGE),
    plain(
        libc::SYS_lchown,
        0,
        Decoding::OnLink(Purpose::ChangeAttributes),
    ),
];

/// The numbers of all these calls. One with two paths comes twice.
pub(in crate::inside) fn path_calls() -> impl Iterator<Item = c_long> {
    COMMON.iter().chain(OLDER).map(|argument| argument.call)
}

pub(super) fn arguments_of(call: c_long) -> impl Iterator<Item = &'static PathArgument> {
    let all = COMMON.iter().chain(OLDER);
    all.filter(move |argument| argument.call == call)
}

impl PathArgument {
    pub(super) fn path_use(&self, call: &Call<'_>, caller: &Caller) -> io::Result<PathUse> {
        Ok(match self.decoding {
            Decoding::Always(purpose) => PathUse::Followed(purpose),
            Decoding::OnLink(purpose) => PathUse::Entry(purpose),
            Decoding::WithFlags(purpose, flags) => {
                match call.int(flags) & libc::AT_SYMLINK_NOFOLLOW {
                    0 => PathUse::Followed(purpose),
                    _ => PathUse::Entry(purpose),
                }
            }
            Decoding::OpenFlags(flags) => use_by_open(call.int(flags)),
            Decoding::OpenHow(how) => {
                let mut flags = [0; size_of::<u64>()];
                caller.read(call.pointer(how), &mut flags)?;
                use_by_open(u64::from_ne_bytes(flags) as i32)
            }
            Decoding::AccessMode(mode) => match call.int(mode) & libc::W_OK {
                0 => PathUse::Followed(Purpose::Look),
                _ => PathUse::Followed(Purpose::AskToWrite),
            },
        })
    }
}

fn use_by_open(flags: i32) -> PathUse {
    let has = |wanted: i32| flags & wanted == wanted;
    let writes = flags & libc::O_ACCMODE != libc::O_RDONLY || has(libc::O_TRUNC);
    let purpose = if has(libc::O_PATH) {
        Purpose::Look
    } else if has(libc::O_TMPFILE) {
        return PathUse::UnnamedFile;
    } else if has(libc::O_CREAT | libc::O_EXCL) {
        return PathUse::Entry(Purpose::Create);
    } else if has(libc::O_CREAT) && writes {
        Purpose::ModifyOrCreate
    } else if has(libc::O_CREAT) {
        // flock(1) opens its file like this, and needs no right to write one that exists.
        Purpose::Create
    } else if writes {
        Purpose::Modify
    } else {
        Purpose::Read
    };
    if has(libc::O_NOFOLLOW) {
        return PathUse::Entry(purpose);
    }
    PathUse::Followed(purpose)
}

#[cfg(test)]
mod tests {
    use libc::{O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_RDWR, O_TMPFILE, O_WRONLY};

    use super::*;

    #[test]
    fn the_flags_of_open_say_what_it_wants() {
        for (flags, path_use) in [
            (O_DIRECTORY, PathUse::Followed(Purpose::Read)),
            (O_PATH | O_NOFOLLOW, PathUse::Entry(Purpose::Look)),
            (O_RDWR, PathUse::Followed(Purpose::Modify)),
            (
                O_WRONLY | O_CREAT,
                PathUse::Followed(Purpose::ModifyOrCreate),
            ),
            (O_WRONLY | O_CREAT | O_EXCL, PathUse::Entry(Purpose::Create)),
            (O_CREAT, PathUse::Followed(Purpose::Create)),
            (O_RDWR | O_TMPFILE, PathUse::UnnamedFile),
        ] {
            assert_eq!(use_by_open(flags), path_use, "{flags:o}");
        }
    }
}
