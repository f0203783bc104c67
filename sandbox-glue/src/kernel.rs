//! What the kernel offers a sandbox.

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, CreateRulesetError, Ruleset, RulesetAttr,
    RulesetCreated, RulesetError, Scope,
};
use serde::{Deserialize, Serialize};

use crate::supervision::Supervision;
use crate::sys;

/// The name under which the helper is started, and by which it knows what it is.
pub(crate) const HELPER_NAME: &str = "outgate-init";
/// The first Landlock version that lets a file move from one folder to another (Linux 5.19).
const MOVES_FILES: u32 = 2;
/// The first Landlock version that tells the command's Unix sockets from the machine's (Linux 7.1).
const SEPARATES_SOCKETS: u32 = 9;

/// What the kernel offers this process. Probe it once, and plan with the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub(crate) landlock_abi: u32,
    pub(crate) is_nested: bool,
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
            is_nested: is_inside_a_sandbox(),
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

    /// Whether this process is inside another outgate's sandbox, whose Landlock forbids mounts.
    pub fn is_nested(self) -> bool {
        self.is_nested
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
        !matches!(self.socket_guard(), SocketGuard::OnlyPairs(_))
    }

    pub(crate) fn socket_guard(self) -> SocketGuard {
        // An enclosing supervisor connects with its own rights, which this Landlock does not limit.
        let is_bypassed = self.is_nested && self.supervision == Supervision::Taken;
        if self.landlock_abi >= SEPARATES_SOCKETS && !is_bypassed {
            return SocketGuard::Landlock;
        }
        match self.supervision.obstacle() {
            Some(obstacle) => SocketGuard::OnlyPairs(obstacle),
            None if self.is_nested => {
                SocketGuard::OnlyPairs("a nested sandbox has no /proc of its own to supervise with")
            }
            None => SocketGuard::Supervisor,
        }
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

/// The answer comes from the kernel, because a variable can be stray. Only whoever makes a PID
/// namespace chooses its first process.
fn is_inside_a_sandbox() -> bool {
    let Ok(arguments) = std::fs::read("/proc/1/cmdline") else {
        return false;
    };
    arguments.split(|&byte| byte == 0).next() == Some(HELPER_NAME.as_bytes())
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
