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
    intent: Intent,
}

/// Where the purpose is found. Each number is an argument's position.
#[derive(Clone, Copy)]
enum Intent {
    Always(Purpose),
    /// The call is about a link itself.
    OnLink(Purpose),
    /// It is, if these flags have `AT_SYMLINK_NOFOLLOW`.
    WithFlags(Purpose, usize),
    OpenFlags(usize),
    /// The flags are the first member of the structure here.
    OpenHow(usize),
    AccessMode(usize),
}

/// What one call wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wish {
    /// It is about what the path leads to.
    Followed(Purpose),
    /// It is about the path's last name, even if that is a link.
    Entry(Purpose),
    /// It makes a file with no name in that folder.
    UnnamedFile,
}

const fn plain(call: c_long, path: usize, intent: Intent) -> PathArgument {
    PathArgument {
        call,
        folder: None,
        path,
        intent,
    }
}

const fn at(call: c_long, folder: usize, intent: Intent) -> PathArgument {
    PathArgument {
        call,
        folder: Some(folder),
        path: folder + 1,
        intent,
    }
}

const LOOK: Intent = Intent::Always(Purpose::Look);
const LOOK_AT_LINK: Intent = Intent::OnLink(Purpose::Look);
const CREATE: Intent = Intent::OnLink(Purpose::Create);
const REMOVE: Intent = Intent::OnLink(Purpose::Remove);
const REPLACE: Intent = Intent::OnLink(Purpose::Replace);
const CHANGE: Intent = Intent::Always(Purpose::ChangeAttributes);

const COMMON: &[PathArgument] = &[
    at(libc::SYS_openat, 0, Intent::OpenFlags(2)),
    at(libc::SYS_openat2, 0, Intent::OpenHow(2)),
    plain(libc::SYS_execve, 0, Intent::Always(Purpose::Read)),
    plain(libc::SYS_chdir, 0, LOOK),
    at(libc::SYS_newfstatat, 0, Intent::WithFlags(Purpose::Look, 3)),
    at(libc::SYS_statx, 0, Intent::WithFlags(Purpose::Look, 2)),
    at(libc::SYS_readlinkat, 0, LOOK_AT_LINK),
    at(libc::SYS_faccessat, 0, Intent::AccessMode(2)),
    at(libc::SYS_faccessat2, 0, Intent::AccessMode(2)),
    at(libc::SYS_mkdirat, 0, CREATE),
    at(libc::SYS_mknodat, 0, CREATE),
    at(libc::SYS_symlinkat, 1, CREATE),
    at(libc::SYS_linkat, 2, CREATE),
    at(libc::SYS_unlinkat, 0, REMOVE),
    at(libc::SYS_renameat, 0, REMOVE),
    at(libc::SYS_renameat, 2, REPLACE),
    at(libc::SYS_renameat2, 0, REMOVE),
    at(libc::SYS_renameat2, 2, REPLACE),
    plain(libc::SYS_truncate, 0, Intent::Always(Purpose::Modify)),
    at(libc::SYS_fchmodat, 0, CHANGE),
    at(
        SYS_FCHMODAT2,
        0,
        Intent::WithFlags(Purpose::ChangeAttributes, 3),
    ),
    at(
        libc::SYS_fchownat,
        0,
        Intent::WithFlags(Purpose::ChangeAttributes, 4),
    ),
    at(
        libc::SYS_utimensat,
        0,
        Intent::WithFlags(Purpose::ChangeAttributes, 3),
    ),
    plain(libc::SYS_setxattr, 0, CHANGE),
    plain(libc::SYS_removexattr, 0, CHANGE),
];

/// Newer architectures have only the calls that start at a folder.
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[PathArgument] = &[];
#[cfg(target_arch = "x86_64")]
const OLDER: &[PathArgument] = &[
    plain(libc::SYS_open, 0, Intent::OpenFlags(1)),
    plain(libc::SYS_creat, 0, Intent::Always(Purpose::ModifyOrCreate)),
    plain(libc::SYS_stat, 0, LOOK),
    plain(libc::SYS_lstat, 0, LOOK_AT_LINK),
    plain(libc::SYS_readlink, 0, LOOK_AT_LINK),
    plain(libc::SYS_access, 0, Intent::AccessMode(1)),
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
        Intent::OnLink(Purpose::ChangeAttributes),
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
    pub(super) fn wish(&self, call: &Call<'_>, caller: &Caller) -> io::Result<Wish> {
        Ok(match self.intent {
            Intent::Always(purpose) => Wish::Followed(purpose),
            Intent::OnLink(purpose) => Wish::Entry(purpose),
            Intent::WithFlags(purpose, flags) => {
                match call.int(flags) & libc::AT_SYMLINK_NOFOLLOW {
                    0 => Wish::Followed(purpose),
                    _ => Wish::Entry(purpose),
                }
            }
            Intent::OpenFlags(flags) => wish_of_open(call.int(flags)),
            Intent::OpenHow(how) => {
                let mut flags = [0; size_of::<u64>()];
                caller.read(call.pointer(how), &mut flags)?;
                wish_of_open(u64::from_ne_bytes(flags) as i32)
            }
            Intent::AccessMode(mode) => match call.int(mode) & libc::W_OK {
                0 => Wish::Followed(Purpose::Look),
                _ => Wish::Followed(Purpose::AskToWrite),
            },
        })
    }
}

fn wish_of_open(flags: i32) -> Wish {
    let has = |wanted: i32| flags & wanted == wanted;
    let writes = flags & libc::O_ACCMODE != libc::O_RDONLY || has(libc::O_TRUNC);
    let purpose = if has(libc::O_PATH) {
        Purpose::Look
    } else if has(libc::O_TMPFILE) {
        return Wish::UnnamedFile;
    } else if has(libc::O_CREAT | libc::O_EXCL) {
        return Wish::Entry(Purpose::Create);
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
        return Wish::Entry(purpose);
    }
    Wish::Followed(purpose)
}

#[cfg(test)]
mod tests {
    use libc::{O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_RDWR, O_TMPFILE, O_WRONLY};

    use super::*;

    #[test]
    fn the_flags_of_open_say_what_it_wants() {
        for (flags, wish) in [
            (O_DIRECTORY, Wish::Followed(Purpose::Read)),
            (O_PATH | O_NOFOLLOW, Wish::Entry(Purpose::Look)),
            (O_RDWR, Wish::Followed(Purpose::Modify)),
            (O_WRONLY | O_CREAT, Wish::Followed(Purpose::ModifyOrCreate)),
            (O_WRONLY | O_CREAT | O_EXCL, Wish::Entry(Purpose::Create)),
            (O_CREAT, Wish::Followed(Purpose::Create)),
            (O_RDWR | O_TMPFILE, Wish::UnnamedFile),
        ] {
            assert_eq!(wish_of_open(flags), wish, "{flags:o}");
        }
    }
}
