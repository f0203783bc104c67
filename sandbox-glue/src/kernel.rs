//! What the kernel offers a sandbox.

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, CreateRulesetError, Ruleset, RulesetAttr,
    RulesetCreated, RulesetError, Scope,
};
use serde::{Deserialize, Serialize};

use crate::helper::enclosing_level;
use crate::supervision::Supervision;
use crate::{Error, Level, Stage, sys};

/// The first Landlock version that lets a file move from one folder to another (Linux 5.19).
const MOVES_FILES: u32 = 2;
/// The first Landlock version that covers truncation (Linux 6.2).
const COVERS_TRUNCATION: u32 = 3;
/// The first Landlock version that covers `ioctl` on devices (Linux 6.10).
const COVERS_DEVICES: u32 = 5;
/// The first Landlock version that covers signals (Linux 6.12).
const COVERS_SIGNALS: u32 = 6;
/// The first Landlock version that tells the command's Unix sockets from the machine's (Linux 7.1).
const SEPARATES_SOCKETS: u32 = 9;

/// What the kernel offers this process. Probe it once, and plan with the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub(crate) landlock_abi: u32,
    /// The level of the outgate sandbox that this process is in, if it is in one with namespaces.
    pub(crate) enclosing: Option<Level>,
    pub(crate) supervision: Supervision,
}

/// What keeps the machine's Unix sockets closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SocketGuard {
    Landlock,
    Supervisor,
    /// The command gets no Unix socket that could be connected, for the reason given.
    OnlyPairs(&'static str),
}

impl Kernel {
    /// Asks the running kernel.
    pub fn probe() -> Self {
        let claimed = sys::landlock_abi();
        Self {
            landlock_abi: highest_accepted(claimed, accepts_landlock),
            enclosing: enclosing_level(),
            supervision: Supervision::probe(),
        }
    }

    /// The same kernel, as if its Landlock were no newer than `abi`.
    #[must_use]
    pub fn with_landlock_at_most(self, abi: u32) -> Self {
        Self {
            landlock_abi: self.landlock_abi.min(abi),
            ..self
        }
    }

    /// Whether this process is inside another outgate's sandbox.
    pub fn is_nested(self) -> bool {
        self.enclosing.is_some()
    }

    /// Whether an enclosing sandbox keeps this process from making mounts.
    pub fn forbids_mounts(self) -> bool {
        match self.enclosing {
            None => false,
            // Root cannot be mapped into a further user namespace, and so could make no file there.
            Some(Level::Namespaces) => rustix::process::geteuid().is_root(),
            Some(_) => true,
        }
    }

    /// The strongest level that this kernel has, if it allows user namespaces.
    pub fn strongest_level(self) -> Level {
        if self.moves_files_between_folders() || self.forbids_mounts() {
            Level::Full
        } else {
            Level::Namespaces
        }
    }

    /// Fails if this kernel lacks what `level` needs, apart from namespaces. Only
    /// [`Sandbox::try_namespaces`](crate::Sandbox::try_namespaces) can tell about those.
    pub fn check(self, level: Level) -> Result<(), Error> {
        if level == Level::Namespaces && self.forbids_mounts() {
            let cause = "the enclosing sandbox forbids that";
            return Err(Error::new(Stage::Files, "make mounts", cause));
        }
        // A nested sandbox has nothing else to confine files with, so there any version will do.
        let needed = match level {
            Level::Namespaces => 0,
            Level::Full if self.forbids_mounts() => 1,
            Level::Full | Level::Landlock => MOVES_FILES,
        };
        if self.landlock_abi < needed {
            let cause = match self.landlock_abi {
                0 => "the kernel does not offer it",
                _ => "before Linux 5.19 it keeps files from moving between folders",
            };
            return Err(Error::new(Stage::Landlock, "apply Landlock", cause));
        }
        if level == Level::Landlock
            && let Some(obstacle) = self.supervision.obstacle(level)
        {
            return Err(Error::new(Stage::Seccomp, "start a supervisor", obstacle));
        }
        Ok(())
    }

    /// The Landlock version, or 0 if there is none.
    pub fn landlock_abi(self) -> u32 {
        self.landlock_abi
    }

    /// Whether a confined command can move a file from one folder to another.
    pub fn moves_files_between_folders(self) -> bool {
        self.landlock_abi >= MOVES_FILES
    }

    /// Whether a confined command can use its own Unix sockets while the machine's stay closed.
    pub fn separates_unix_sockets(self) -> bool {
        let guard = self.socket_guard(self.strongest_level());
        !matches!(guard, SocketGuard::OnlyPairs(_))
    }

    /// Whether Landlock keeps a file that cannot be written from being truncated.
    pub(crate) fn covers_truncation(self) -> bool {
        self.landlock_abi >= COVERS_TRUNCATION
    }

    /// Whether Landlock keeps a device that can be neither read nor written from being controlled.
    pub(crate) fn covers_devices(self) -> bool {
        self.landlock_abi >= COVERS_DEVICES
    }

    /// Whether Landlock keeps signals inside the sandbox.
    pub(crate) fn covers_signals(self) -> bool {
        self.landlock_abi >= COVERS_SIGNALS
    }

    pub(crate) fn socket_guard(self, level: Level) -> SocketGuard {
        // An enclosing supervisor connects with its own rights, which this Landlock does not limit.
        let is_bypassed = self.is_nested() && self.supervision == Supervision::Taken;
        if level == Level::Full && self.landlock_abi >= SEPARATES_SOCKETS && !is_bypassed {
            return SocketGuard::Landlock;
        }
        match self.supervision.obstacle(level) {
            Some(obstacle) => SocketGuard::OnlyPairs(obstacle),
            None if self.forbids_mounts() && level != Level::Landlock => {
                SocketGuard::OnlyPairs("a nested sandbox has no /proc of its own to supervise with")
            }
            None => SocketGuard::Supervisor,
        }
    }

    /// Why a command at `level` cannot be [watched](crate::Rules::is_watched), if that is so.
    pub fn obstacle_to_watching(self, level: Level) -> Option<&'static str> {
        if self.forbids_mounts() && level != Level::Landlock {
            return Some("a nested sandbox has no /proc of its own to watch with");
        }
        self.supervision.obstacle(level)
    }

    pub(crate) fn usable_landlock(self) -> ABI {
        known_abi(self.landlock_abi)
    }
}

/// A ruleset that denies all that Landlock of this version can deny.
pub(crate) fn deny_everything(abi: ABI) -> Result<RulesetCreated, RulesetError> {
    // The crate's default would enforce what it can, and call that success.
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    let scopes = Scope::from_all(abi);
    if !scopes.is_empty() {
        ruleset = ruleset.scope(scopes)?;
    }
    ruleset.create()
}

/// The rights of later versions are not known to this crate.
fn known_abi(version: u32) -> ABI {
    ABI::from(version.min(SEPARATES_SOCKETS).cast_signed())
}

/// A kernel with backported features can claim a version whose rulesets it then rejects, as RHEL
/// 9.7's does with version 6.
fn highest_accepted(claimed: u32, accepts: impl Fn(u32) -> bool) -> u32 {
    (1..=claimed)
        .rev()
        .find(|&version| accepts(version))
        .unwrap_or(0)
}

/// Only a rejection of the ruleset itself counts. Any other failure is met again, and reported,
/// when the sandbox is built.
fn accepts_landlock(version: u32) -> bool {
    match deny_everything(known_abi(version)) {
        Err(RulesetError::CreateRuleset(CreateRulesetError::CreateRulesetCall {
            source, ..
        })) => !matches!(source.raw_os_error(), Some(libc::EINVAL | libc::E2BIG)),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::highest_accepted;

    #[test]
    fn a_kernel_that_rejects_the_version_it_claims_gets_the_next_lower() {
        assert_eq!(highest_accepted(6, |version| version < 6), 5);
    }

    #[test]
    fn a_kernel_that_rejects_every_version_has_no_landlock() {
        assert_eq!(highest_accepted(6, |_| false), 0);
    }
}
