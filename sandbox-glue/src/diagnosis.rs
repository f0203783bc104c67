//! Why a sandbox could not be built, and the narrowest fix.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

const OLDEST_KERNEL: (u32, u32) = (5, 13);

/// The steps of building a sandbox, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Stage {
    /// Starting the helper and talking to it.
    Launch,
    /// Making the namespaces and mapping the user into them.
    Namespaces,
    /// Bringing up loopback and binding the listeners.
    Network,
    /// Making the mounts.
    Files,
    /// Mounting a `/proc` for the sandbox's own processes.
    Proc,
    /// Applying Landlock.
    Landlock,
    /// Dropping capabilities and loading the seccomp filter.
    Seccomp,
}

/// A step that failed. The command has not run.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    stage: Stage,
    action: String,
    cause: String,
}

/// The facts about a machine that explain most failures.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Machine {
    /// The kernel's major and minor version.
    pub kernel: (u32, u32),
    /// The kernel's Landlock version, or 0.
    pub landlock_abi: u32,
    program: PathBuf,
    apparmor_restricts: bool,
    disabling_sysctl: Option<&'static str>,
    under_seccomp: bool,
    proc_is_masked: bool,
}

impl Error {
    pub(crate) fn new(stage: Stage, action: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self {
            stage,
            action: action.to_string(),
            cause: cause.to_string(),
        }
    }

    /// Where it failed.
    pub fn stage(&self) -> Stage {
        self.stage
    }
}

/// Names the step that a failure belongs to.
pub(crate) trait During<T> {
    fn during(self, stage: Stage, action: impl fmt::Display) -> Result<T, Error>;
}

impl<T, E: fmt::Display> During<T> for Result<T, E> {
    fn during(self, stage: Stage, action: impl fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| Error::new(stage, action, cause))
    }
}

impl Machine {
    /// Looks at this machine.
    pub fn inspect() -> Self {
        let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
        let sysctl = |name: &str| {
            read(&format!("/proc/sys/{}", name.replace('.', "/")))
                .trim()
                .to_owned()
        };
        let release = rustix::system::uname()
            .release()
            .to_string_lossy()
            .into_owned();
        let mut numbers = release
            .split(|c: char| !c.is_ascii_digit())
            .map(|number| number.parse().unwrap_or(0));
        let is_mask = |point: &str| {
            point.starts_with("/proc/") && !point.starts_with("/proc/sys/fs/binfmt_misc")
        };
        let limits = [
            "kernel.unprivileged_userns_clone",
            "user.max_user_namespaces",
            "user.max_net_namespaces",
        ];
        Self {
            kernel: (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)),
            landlock_abi: Self::landlock_abi(),
            program: std::env::current_exe().unwrap_or_default(),
            apparmor_restricts: sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1",
            disabling_sysctl: limits.into_iter().find(|name| sysctl(name) == "0"),
            under_seccomp: read("/proc/self/status").contains("\nSeccomp:\t2"),
            proc_is_masked: read("/proc/self/mountinfo")
                .lines()
                .filter_map(|line| line.split(' ').nth(4))
                .any(is_mask),
        }
    }

    /// The kernel's Landlock version, or 0.
    pub fn landlock_abi() -> u32 {
        crate::sys::landlock_abi()
    }

    /// The likely cause of `error` on this machine, and the narrowest fix.
    pub fn advice(&self, error: &Error) -> Option<String> {
        let (major, minor) = self.kernel;
        // A namespace without capabilities fails at whichever step first needs one.
        let denied = (Stage::Namespaces..=Stage::Files).contains(&error.stage)
            && ["(os error 1)", "(os error 13)", "(os error 38)"]
                .iter()
                .any(|code| error.cause.contains(code));
        Some(match (error.stage, self.disabling_sysctl) {
            _ if self.kernel < OLDEST_KERNEL => {
                format!(
                    "This is Linux {major}.{minor}, and `outgate run` needs 5.13 or later. `outgate serve` works here."
                )
            }
            (Stage::Namespaces, Some(name)) => {
                format!("The setting {name} is 0. An administrator can raise it: sysctl {name}=10000")
                    .replace("clone=10000", "clone=1")
            }
            (Stage::Proc, _) if self.proc_is_masked => {
                "Parts of /proc are masked, as in a container, so the kernel refuses a \
                new one. Start the container with `--security-opt systempaths=unconfined` (Docker) or \
                `--security-opt unmask=/proc/*` (Podman), or police it from outside with `outgate serve`."
                    .to_owned()
            }
            (Stage::Landlock, _) if self.landlock_abi == 0 => "Landlock is off. Add `landlock` to the kernel's `lsm=` \
                boot option or, in a container, allow the landlock_* system calls."
                .to_owned(),
            _ if denied && self.under_seccomp => {
                "A seccomp filter, probably a container's, forbids namespaces or mounts. \
                Give the container a profile that allows unshare, mount, mount_setattr, open_tree, move_mount, fsopen, \
                fsconfig and fsmount, or police it from outside with `outgate serve`."
                    .to_owned()
            }
            _ if denied && self.apparmor_restricts => format!(
                "AppArmor strips the capabilities of user namespaces, as on Ubuntu 24.04. Exempt this one binary: \
                 save the profile below as /etc/apparmor.d/outgate, and run \
                 `sudo apparmor_parser -r /etc/apparmor.d/outgate`.\n\n\
                 abi <abi/4.0>,\ninclude <tunables/global>\n\nprofile outgate {:?} flags=(unconfined) {{\n  userns,\n}}",
                self.program
            ),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_gets_its_own_fix() {
        let fine = Machine {
            kernel: (6, 8),
            landlock_abi: 4,
            program: "/opt/outgate".into(),
            ..Machine::default()
        };
        let with = |change: fn(&mut Machine)| {
            let mut machine = fine.clone();
            change(&mut machine);
            machine
        };
        for (machine, stage, fix) in [
            (
                with(|m| m.apparmor_restricts = true),
                Stage::Network,
                "profile outgate \"/opt/outgate\" flags=(unconfined)",
            ),
            (with(|m| m.kernel = (5, 10)), Stage::Files, "needs 5.13"),
            (with(|m| m.landlock_abi = 0), Stage::Landlock, "lsm="),
            (
                with(|m| m.disabling_sysctl = Some("user.max_user_namespaces")),
                Stage::Namespaces,
                "namespaces=10000",
            ),
        ] {
            let error = Error::new(stage, "try", std::io::Error::from_raw_os_error(libc::EPERM));
            assert!(machine.advice(&error).unwrap().contains(fix), "{fix}");
            assert_eq!(fine.advice(&error), None);
        }
    }
}
