//! What a session tells its caller about refusals other than the proxy's.

use std::fmt;

/// What the sandbox kept from the command, if the settings ask to explain that.
///
/// The command can add to these or evade them, so they explain a run and prove nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Refusals {
    /// They are sorted by kind, with at most 100 of each.
    pub groups: Vec<Refusal>,
    /// Why there may have been more, if that is so.
    pub incomplete: Option<String>,
}

/// One refusal, or many that the same flag would lift. All its text is safe to print on a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// What kind of thing was refused.
    pub kind: RefusalKind,
    /// The first path, the port, or the variable's name.
    pub subject: String,
    /// How many different paths this stands for. It is 1 for other subjects.
    pub count: u64,
    /// Why it was refused.
    pub reason: String,
    /// The narrowest flags that would allow it, quoted for a shell, if there are any.
    pub fix: Option<String>,
    /// What to know before using those flags, such as that they open a credential store.
    pub warning: Option<String>,
}

/// What kind of thing was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// A change to a file or a folder.
    Write,
    /// A file that is hidden, or shown without its secrets.
    Read,
    /// One of the machine's devices.
    Device,
    /// One of the machine's Unix sockets.
    Socket,
    /// One of the machine's localhost ports.
    Port,
    /// A server inside that the machine could not reach.
    Server,
    /// A variable that the command did not get.
    Variable,
}

impl Refusal {
    pub(super) fn new(kind: RefusalKind, subject: &str, reason: &str) -> Self {
        Self {
            kind,
            subject: crate::output::printable(subject),
            count: 1,
            reason: crate::output::printable(reason),
            fix: None,
            warning: None,
        }
    }
}

/// Gives the stable word that reports use.
impl fmt::Display for RefusalKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Write => "write",
            Self::Read => "read",
            Self::Device => "device",
            Self::Socket => "socket",
            Self::Port => "port",
            Self::Server => "server",
            Self::Variable => "variable",
        })
    }
}
