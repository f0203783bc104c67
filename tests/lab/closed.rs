//! Shows that the sandbox, and nothing else, is what stops a script.

use super::{Level, Ran, run, sh};

/// How a script must fail in the sandbox. Most are told by the error that the script prints.
#[derive(Clone, Copy, Debug)]
pub enum Refused {
    /// `EROFS`: a read-only mount covers the path.
    ReadOnly,
    /// `EACCES`: Landlock or a file's mode forbids it.
    PermissionDenied,
    /// `EPERM`: seccomp forbids it, or it needs a capability.
    NotPermitted,
    /// `ENOENT`: the path does not exist in the sandbox.
    NotFound,
    /// `EBUSY`: the path is a mount point, which cannot be moved or removed.
    Busy,
    /// `grep` read its files without an error, and the text was not in them.
    Hidden,
    /// curl could not connect, because nothing listens there or no route leads there.
    NoConnection,
    /// The proxy cut the connection. The summary shows that, since the client's own error varies.
    Blocked,
    /// `ENETUNREACH`: no route leads to the address.
    Unreachable,
    /// The proxy answered `curl --fail` with a 403.
    Forbidden,
    /// `EPROTONOSUPPORT`: the supervisor makes no such socket.
    NoSuchProtocol,
    /// `ECONNREFUSED`: nothing listens there, as far as the command can tell.
    NotListening,
}

/// Asserts that `script` fails in the sandbox in the `expected` way, and then that it works outside.
///
/// The run outside is the control, and whatever it changes stays changed.
#[track_caller]
pub fn closed(flags: &str, script: &str, expected: Refused) {
    // The script's errors go to the standard output, which keeps them apart from outgate's own.
    let inside = run(flags, &format!("exec 2>&1 >/dev/null\n{script}"));
    assert!(
        expected.explains(&inside),
        "`{script}` should be refused as {expected:?}, but gave status {} and:\n{}{}",
        inside.code,
        inside.out,
        inside.err
    );
    sh(script).ok();
}

/// The same for a `script` that changes a protected `path` in a writable folder. Without namespaces
/// the script works, and the path is put back afterwards.
#[track_caller]
pub fn protected(flags: &str, script: &str, expected: Refused, path: &str) {
    let before = describe(path);
    if Level::current().has_namespaces() {
        closed(flags, script, expected);
    } else {
        run(flags, script).says(0, &["has been put back"]);
        assert_eq!(describe(path), before);
        // The script may have moved the path to a name that is now taken.
        sh(&format!("rm -rf moved; {script}")).ok();
    }
    assert_ne!(describe(path), before, "the control changed nothing");
}

/// The names, kinds, modes, sizes and links' targets of all that is at `path`.
fn describe(path: &str) -> String {
    let format = r"\( -type f -printf '%s ' , -printf '%p %M %l\n' \)";
    sh(&format!("find '{path}' {format} | sort")).out
}

impl Refused {
    fn explains(self, inside: &Ran) -> bool {
        // 125 is outgate's own failure, and 126 and 127 mean that a program could not be started.
        if matches!(inside.code, 0 | 125..=127) {
            return false;
        }
        // Without mounts, Landlock refuses what they would have covered.
        let is_about_files = matches!(self, Self::ReadOnly | Self::NotFound | Self::Hidden);
        if is_about_files && !Level::current().has_namespaces() {
            let errors = ["Permission denied", "No such file or directory"];
            if errors.iter().any(|error| inside.out.contains(error)) {
                return true;
            }
        }
        let message = match self {
            Self::Hidden => return inside.code == 1 && inside.out.is_empty(),
            Self::Blocked => return inside.err.contains("outgate: blocked"),
            Self::ReadOnly => "Read-only file system",
            Self::PermissionDenied => "Permission denied",
            Self::NotPermitted => "Operation not permitted",
            Self::NotFound => "No such file or directory",
            Self::Busy => "Device or resource busy",
            Self::NoConnection => "curl: (7)",
            Self::Unreachable => "Network is unreachable",
            Self::Forbidden => "returned error: 403",
            Self::NoSuchProtocol => "Protocol not supported",
            Self::NotListening => "Connection refused",
        };
        inside.out.contains(message)
    }
}
