//! What a session tells its caller.

use std::fmt;
use std::path::PathBuf;

use outgate_matcher::Host;
use outgate_sandbox::Eviction;
use outgate_snapshot::Changes;

use crate::explain::Refusals;
use crate::settings::Isolation;

/// What happened during a session.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The command's exit status, as a shell would give it: 128+N after signal N, 126 if it could
    /// not be run, and 127 if it was not found.
    pub status: u8,
    /// The level at which the command was confined.
    pub isolation: Isolation,
    /// What the policy let through, and was reached.
    pub reached: Connections,
    /// What the policy refused.
    pub blocked: Connections,
    /// The part of `reached` that no rule names, under [`Unlisted::Report`](crate::Unlisted).
    pub unlisted: Connections,
    /// What failed inside the proxy, where the command cannot tell why.
    pub failed: Connections,
    /// What the policy let through, but could not be reached: the name is unknown, or the host
    /// refuses or does not answer.
    pub unreachable: Connections,
    /// What was downloaded from the registries, and what was hidden in their listings.
    pub packages: Packages,
    /// The files, sockets, ports and variables that were kept from the command. This is empty
    /// without [`Sources::explain`](crate::Sources::explain).
    pub refused: Refusals,
    /// What the command probably failed to do without saying so, each with what to do about it.
    pub hints: Vec<String>,
    /// The protected paths that did not stay as they were.
    pub tampering: Vec<Tampering>,
    /// The run's number for `outgate undo`, if a snapshot was taken.
    pub snapshot: Option<u64>,
    /// The folder that the snapshot is of.
    pub(crate) snapshot_of: PathBuf,
    /// What changed in the project since that snapshot. If it could not be found, a notice says why.
    pub changes: Option<Changes>,
    /// What did not go as planned, without making the sandbox any more open.
    pub notices: Vec<String>,
    /// The programs that the command installed in a cache layer, where they exist only for
    /// sandboxed runs in this project. There are at most 32.
    pub installed_in_caches: Vec<PathBuf>,
    /// The projects whose cache layers were removed, at the end of this run or since the last one.
    pub evicted: Vec<Eviction>,
}

/// Tunnels, requests and lookups that had the same kind of outcome.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Connections {
    /// How many there were.
    pub count: u64,
    /// The largest group comes first. There are at most 1,000, and the rest are only counted.
    pub groups: Vec<ConnectionGroup>,
}

/// Connections to one target, with one reason for their outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectionGroup {
    /// The host, unless the command named no valid one.
    pub host: Option<Host>,
    /// The port. A lookup has none.
    pub port: Option<u16>,
    /// How many there were.
    pub count: u64,
    /// The bytes that the command sent in them.
    pub sent: u64,
    /// The bytes that it received.
    pub received: u64,
    /// The reason as a stable word, which the audit log uses too.
    pub code: &'static str,
    /// The reason, in words that are safe to print on a terminal.
    pub reason: String,
    /// The flag that would allow them, if there is one.
    pub fix: Option<String>,
    /// What the policy's author said about the deciding rule, or a rule that was just missed.
    pub note: Option<String>,
}

/// The packages of a session. Requests that the package rules refused are in [`Report::blocked`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Packages {
    /// The package URL of each release that was downloaded from an inspected registry, in order.
    /// There are at most 50,000.
    pub downloaded: Vec<String>,
    /// The packages whose listings lost releases. There are at most 1,000, and those that were only
    /// too young come last.
    pub held_back: Vec<HeldBack>,
    /// Whether one of those limits was passed.
    pub is_incomplete: bool,
    /// What to do about the refusals, once for each kind.
    pub remedies: Vec<String>,
}

/// The releases of one package that the command was not shown, apart from those that a lockfile
/// merely lacks. The texts are safe to print on a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldBack {
    /// The package URL, with no version.
    pub url: String,
    /// The package as a policy names it, such as `npm:name`.
    pub name: String,
    /// The most telling of the releases.
    pub version: String,
    /// How many there were.
    pub count: usize,
    /// Why that release was held back, as a stable word.
    pub code: &'static str,
    /// The same in words.
    pub reason: String,
}

/// A protected path that did not stay as it was.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tampering {
    /// The protected path.
    pub path: PathBuf,
    /// What happened to it.
    pub kind: TamperingKind,
}

/// What happened to a protected path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TamperingKind {
    /// It did not exist at the start, and so could not be protected.
    Appeared,
    /// It appeared, and was renamed to this path so that no other tool acts on it.
    MovedAside(PathBuf),
    /// It was replaced from outside, which lifted its protection.
    Replaced,
    /// It could not be looked at after the run, for this reason.
    Unchecked(String),
    /// No mount protected it, and it was put back. What was found there now has this path.
    PutBack(Option<PathBuf>),
    /// No mount protected it, and it could not be put back, for this reason.
    NotPutBack(String),
}

impl ConnectionGroup {
    /// `HOST:PORT`, or as much of that as is known.
    pub fn target(&self) -> String {
        match (&self.host, self.port) {
            (Some(host), Some(port)) => format!("{host}:{port}"),
            (Some(host), None) => host.to_string(),
            (None, _) => String::new(),
        }
    }
}

impl fmt::Display for Tampering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the protected path {:?} ", self.path)?;
        match &self.kind {
            TamperingKind::Appeared => {
                f.write_str("appeared during the run; look at it before other tools use it")
            }
            TamperingKind::MovedAside(new_path) => {
                let name = new_path.file_name().unwrap_or_default().display();
                write!(f, "appeared during the run, and is now named {name}")
            }
            TamperingKind::Unchecked(cause) => {
                write!(f, "could not be checked after the run: {cause}")
            }
            TamperingKind::PutBack(None) => {
                f.write_str("was changed or removed, and has been put back")
            }
            TamperingKind::PutBack(Some(kept_as)) => {
                let name = kept_as.file_name().unwrap_or_default();
                write!(
                    f,
                    "was changed, and has been put back; the change is kept as {name:?}"
                )
            }
            TamperingKind::NotPutBack(cause) => {
                write!(
                    f,
                    "could not be put back, so look at it before other tools use it: {cause}"
                )
            }
            TamperingKind::Replaced => {
                f.write_str("was replaced during the run, and was open to the command from then on")
            }
        }
    }
}
