//! The part of a filter that holds calls only so that they can be watched.

use libc::{SECCOMP_RET_ALLOW as ALLOW, SECCOMP_RET_USER_NOTIF as HOLD};

use super::cases::Argument::HasAnyOf;
use super::cases::Cases;
use crate::inside::supervisor::path_calls;

pub(super) fn cases() -> Cases {
    let mut cases = Cases::default();
    // This is how libraries ask about a descriptor, and they do so for each file that they open.
    let no_path = libc::AT_EMPTY_PATH as u32;
    cases.add_if(libc::SYS_newfstatat, HasAnyOf(3, no_path), ALLOW);
    cases.add_if(libc::SYS_statx, HasAnyOf(2, no_path), ALLOW);
    for call in path_calls().chain([libc::SYS_connect, libc::SYS_bind, libc::SYS_listen]) {
        cases.add(call, HOLD);
    }
    cases
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inside::seccomp::supervised;
    use crate::supervision::Supervision;
    use crate::{CheckedPlan, Kernel, Level, Rules};

    /// A watched call with a path always goes ahead, so watching would lift a check on one.
    #[test]
    fn the_supervisor_judges_no_call_that_takes_a_path() {
        let kernel = Kernel {
            landlock_abi: 2,
            enclosing: None,
            supervision: Supervision::Possible,
        };
        for level in [Level::Full, Level::Namespaces, Level::Landlock] {
            let plan = CheckedPlan::at(level, Vec::new(), Rules::default(), kernel).unwrap();
            let filter = supervised::filter(&plan.instructions);
            // Each case starts by loading the call's number, and then compares that.
            let cases = filter.windows(2).filter(|steps| steps[0] == filter[0]);
            let judged: Vec<libc::c_long> = cases.map(|steps| steps[1].k.into()).collect();
            assert!(judged.contains(&libc::SYS_connect));
            for call in path_calls() {
                assert!(!judged.contains(&call), "{call} at {level:?}");
            }
        }
    }
}
