//! Why a sandbox could not be built, and the narrowest fix.

use std::path::PathBuf;

use crate::{Error, Kernel, Stage, is_inside_a_sandbox};

const OLDEST_KERNEL: (u32, u32) = (5, 12);
/// The first whose Landlock lets files move between folders.
const OLDEST_FOR_LANDLOCK: (u32, u32) = (5, 19);

/// A kernel setting that switches namespaces off when it is 0.
#[derive(Clone, Copy, Debug)]
struct Sysctl {
    name: &'static str,
    working_value: u32,
}

const NAMESPACE_SYSCTLS: [Sysctl; 3] = [
    Sysctl {
        name: "kernel.unprivileged_userns_clone",
        working_value: 1,
    },
    Sysctl {
        name: "user.max_user_namespaces",
        working_value: 10_000,
    },
    Sysctl {
        name: "user.max_net_namespaces",
        working_value: 10_000,
    },
];

const MASKED_PROC_ADVICE: &str = "Parts of /proc are masked, as in a container, so the kernel \
    refuses a new one. For every promise, start the container with \
    `--security-opt systempaths=unconfined` (Docker) or `--security-opt unmask=/proc/*` (Podman).";
const NO_LANDLOCK_ADVICE: &str = "Landlock is off. Add `landlock` to the kernel's `lsm=` boot \
    option or, in a container, allow the landlock_* system calls.";
const OLD_LANDLOCK_ADVICE: &str = "The levels `full` and `landlock` need Linux 5.19 or later. \
    On Ubuntu 22.04, `sudo apt install linux-generic-hwe-22.04` installs such a kernel.";
const NESTED_ADVICE: &str = "This is inside another outgate, at the level `landlock`, where no \
    second sandbox can be made. Give the rules to the outer run, and run the command itself.";
const SECCOMP_ADVICE: &str = "A seccomp filter, probably a container's, forbids namespaces or \
    mounts. For every promise, start the container with `--security-opt seccomp=unconfined \
    --security-opt apparmor=unconfined --security-opt systempaths=unconfined`, which weakens the \
    container itself.";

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
    switched_off: Option<Sysctl>,
    under_seccomp: bool,
    is_inside_landlock_level: bool,
    proc_is_masked: bool,
}

impl Machine {
    /// Looks at this machine. It reads several files, so call it only when there is something to explain.
    pub fn inspect() -> Self {
        Self {
            kernel: kernel_version(),
            landlock_abi: Kernel::probe().landlock_abi(),
            program: std::env::current_exe().unwrap_or_default(),
            apparmor_restricts: sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1",
            switched_off: NAMESPACE_SYSCTLS
                .into_iter()
                .find(|setting| sysctl(setting.name) == "0"),
            under_seccomp: read_fact("/proc/self/status").contains("\nSeccomp:\t2"),
            is_inside_landlock_level: is_inside_a_sandbox() && !Kernel::probe().is_nested(),
            proc_is_masked: proc_is_masked(),
        }
    }

    /// The kernel's Landlock version, or 0.
    #[deprecated = "use `Kernel::probe`"]
    pub fn landlock_abi() -> u32 {
        Kernel::probe().landlock_abi()
    }

    /// The likely cause of `error` on this machine, and the narrowest fix.
    pub fn advice(&self, error: &Error) -> Option<String> {
        if self.kernel < OLDEST_KERNEL {
            let (major, minor) = self.kernel;
            return Some(format!(
                "This is Linux {major}.{minor}, and `outgate run` needs 5.12 or later. \
                 `outgate serve` works here."
            ));
        }
        if error.stage() == Stage::Namespaces
            && let Some(Sysctl {
                name,
                working_value,
            }) = self.switched_off
        {
            return Some(format!(
                "The setting {name} is 0. An administrator can raise it: \
                 sysctl {name}={working_value}"
            ));
        }
        let lacks_capabilities = lacks_capabilities(error);
        match error.stage() {
            Stage::Proc if self.proc_is_masked => Some(MASKED_PROC_ADVICE.to_owned()),
            Stage::Landlock if self.kernel < OLDEST_FOR_LANDLOCK => {
                Some(OLD_LANDLOCK_ADVICE.into())
            }
            Stage::Landlock if self.landlock_abi == 0 => Some(NO_LANDLOCK_ADVICE.to_owned()),
            _ if lacks_capabilities && self.is_inside_landlock_level => {
                Some(NESTED_ADVICE.to_owned())
            }
            _ if lacks_capabilities && self.under_seccomp => Some(SECCOMP_ADVICE.to_owned()),
            _ if lacks_capabilities && self.apparmor_restricts => Some(self.apparmor_advice()),
            _ => None,
        }
    }

    /// Whether `error` comes from how this machine is set up, so that only the `landlock` level can work.
    pub fn forbids_namespaces(&self, error: &Error) -> bool {
        let is_restricted = self.under_seccomp || self.apparmor_restricts;
        match error.stage() {
            Stage::Namespaces => error.was_refused() || self.switched_off.is_some(),
            Stage::Proc => error.was_refused() && (self.proc_is_masked || is_restricted),
            _ => lacks_capabilities(error) && is_restricted,
        }
    }

    /// Whether AppArmor strips the capabilities of user namespaces, as on Ubuntu 24.04.
    pub fn apparmor_restricts_namespaces(&self) -> bool {
        self.apparmor_restricts
    }

    fn apparmor_advice(&self) -> String {
        format!(
            "AppArmor strips the capabilities of user namespaces, as on Ubuntu 24.04. \
             This exempts the one binary: sudo {} setup",
            self.program.display()
        )
    }
}

/// A namespace without capabilities fails at whichever step first needs one.
fn lacks_capabilities(error: &Error) -> bool {
    let needs_capabilities = (Stage::Namespaces..=Stage::Files).contains(&error.stage());
    needs_capabilities && error.was_refused()
}

fn kernel_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|number| number.parse().unwrap_or(0));
    let major = numbers.next().unwrap_or(0);
    let minor = numbers.next().unwrap_or(0);
    (major, minor)
}

/// Whether something is mounted over a part of `/proc`, as container engines do.
fn proc_is_masked() -> bool {
    const MOUNT_POINT_FIELD: usize = 4;
    read_fact("/proc/self/mountinfo")
        .lines()
        .filter_map(|line| line.split(' ').nth(MOUNT_POINT_FIELD))
        .any(|point| point.starts_with("/proc/") && !point.starts_with("/proc/sys/fs/binfmt_misc"))
}

fn sysctl(name: &str) -> String {
    let path = format!("/proc/sys/{}", name.replace('.', "/"));
    read_fact(&path).trim().to_owned()
}

/// A fact that cannot be read only costs a piece of advice, so it counts as empty.
fn read_fact(path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;
    use crate::error::During;

    fn healthy() -> Machine {
        Machine {
            kernel: (6, 8),
            landlock_abi: 4,
            program: "/opt/outgate".into(),
            ..Machine::default()
        }
    }

    fn failure(stage: Stage, errno: Errno) -> Error {
        Err::<(), _>(errno).during(stage, "try").unwrap_err()
    }

    /// The advice holds `fix`, and a healthy machine gets no advice for the same failure.
    #[track_caller]
    fn assert_advice(machine: &Machine, stage: Stage, fix: &str) {
        let error = failure(stage, Errno::PERM);
        let advice = machine.advice(&error).unwrap();
        assert!(advice.contains(fix), "{advice}");
        assert_eq!(healthy().advice(&error), None);
    }

    #[test]
    fn apparmor_gets_the_command_that_exempts_this_binary() {
        let mut machine = healthy();
        machine.apparmor_restricts = true;
        assert_advice(&machine, Stage::Network, "sudo /opt/outgate setup");
    }

    #[test]
    fn an_enclosing_outgate_is_not_taken_for_a_container() {
        let mut machine = healthy();
        machine.under_seccomp = true;
        assert_advice(&machine, Stage::Namespaces, "a container's");
        machine.is_inside_landlock_level = true;
        assert_advice(&machine, Stage::Namespaces, "inside another outgate");
    }

    #[test]
    fn an_old_kernel_is_told_the_version_that_works() {
        let mut machine = healthy();
        machine.kernel = (5, 10);
        assert_advice(&machine, Stage::Files, "needs 5.12");
    }

    #[test]
    fn missing_landlock_gets_the_boot_option() {
        let mut machine = healthy();
        machine.landlock_abi = 0;
        assert_advice(&machine, Stage::Landlock, "lsm=");
    }

    #[test]
    fn a_switch_that_is_off_gets_its_working_value() {
        let mut machine = healthy();
        machine.switched_off = Some(NAMESPACE_SYSCTLS[1]);
        assert_advice(&machine, Stage::Namespaces, "namespaces=10000");
    }

    #[test]
    fn namespaces_that_are_only_used_up_are_not_forbidden() {
        assert!(!healthy().forbids_namespaces(&failure(Stage::Namespaces, Errno::NOSPC)));
        assert!(healthy().forbids_namespaces(&failure(Stage::Namespaces, Errno::PERM)));
    }

    #[test]
    fn a_path_that_reads_like_an_error_number_gets_no_advice() {
        let mut machine = healthy();
        machine.apparmor_restricts = true;
        let error = Error::new(Stage::Files, "mount", "no \"(os error 1)\" here");
        assert_eq!(machine.advice(&error), None);
    }
}
