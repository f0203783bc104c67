//! Keeps the user's name known inside, when it comes from a directory service such as LDAP.
//!
//! The C library reaches such a service through a Unix socket, which the sandbox closes. ssh, git
//! and many others then fail, so the user's own entries are added to the local files.

use std::os::unix::ffi::OsStrExt;

use nix::unistd::{Group, User, getgid, getuid};
use outgate_sandbox::{Effect, PathRules};

/// In both files, the third field of a line is the numeric id.
const ID_FIELD: usize = 2;

pub(super) fn add(paths: &mut PathRules) {
    let user = || Some(user_entry(&User::from_uid(getuid()).ok()??));
    let group = || Some(group_entry(&Group::from_gid(getgid()).ok()??));
    complete("/etc/passwd", getuid().as_raw(), user, paths);
    complete("/etc/group", getgid().as_raw(), group, paths);
}

/// A missing entry only costs the command its name, so a failure here stops nothing.
fn complete(file: &str, id: u32, find_entry: impl Fn() -> Option<Vec<u8>>, paths: &mut PathRules) {
    if let Ok(content) = std::fs::read(file)
        && !lists(&content, id)
        && let Some(entry) = find_entry()
    {
        paths.add(file, Effect::Replace([entry, content].concat()));
    }
}

fn lists(content: &[u8], id: u32) -> bool {
    let id = id.to_string();
    let mut lines = content.split(|&byte| byte == b'\n');
    lines.any(|line| line.split(|&byte| byte == b':').nth(ID_FIELD) == Some(id.as_bytes()))
}

fn user_entry(user: &User) -> Vec<u8> {
    line(&[
        user.name.as_bytes(),
        b"x",
        user.uid.to_string().as_bytes(),
        user.gid.to_string().as_bytes(),
        user.gecos.as_bytes(),
        user.dir.as_os_str().as_bytes(),
        user.shell.as_os_str().as_bytes(),
    ])
}

fn group_entry(group: &Group) -> Vec<u8> {
    line(&[
        group.name.as_bytes(),
        b"x",
        group.gid.to_string().as_bytes(),
        b"",
    ])
}

/// A directory's fields can hold what the files use as separators.
fn line(fields: &[&[u8]]) -> Vec<u8> {
    let plain = |byte: &u8| if b":\n".contains(byte) { b' ' } else { *byte };
    let fields: Vec<Vec<u8>> = fields
        .iter()
        .map(|field| field.iter().map(plain).collect())
        .collect();
    let mut line = fields.join(&b':');
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_id_field_counts() {
        let content = b"root:x:0:1000:caf\xe9:/root:/bin/sh\n";
        assert!(lists(content, 0));
        assert!(!lists(content, 1000));
    }

    #[test]
    fn a_field_cannot_add_a_field_or_a_line() {
        assert_eq!(line(&[b"me", b"Room: 1\nroot"]), b"me:Room  1 root\n");
    }
}
