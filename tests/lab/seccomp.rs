//! Makes a system call fail with `EPERM`, as a container's filter does.

use std::collections::BTreeMap;

use nix::libc::{self, EPERM};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// One argument of a system call, with one value.
pub struct Argument {
    /// Its position, counted from 0.
    pub position: u8,
    /// Its value.
    pub value: i32,
}

/// Runs `body`, and the programs that it starts, where `call` always fails.
pub fn refusing<T: Send>(call: i64, body: impl FnOnce() -> T + Send) -> T {
    under_filter(call, Vec::new(), body)
}

/// Runs `body`, and the programs that it starts, where `call` fails if it is given `argument`.
pub fn refusing_with<T: Send>(call: i64, argument: Argument, body: impl FnOnce() -> T + Send) -> T {
    let condition = SeccompCondition::new(
        argument.position,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::Eq,
        argument.value as u64,
    );
    let rule = SeccompRule::new(vec![condition.unwrap()]).unwrap();
    under_filter(call, vec![rule], body)
}

/// From now on, this thread and its programs lack the calls that a default container refuses and
/// outgate would use.
pub fn become_a_container() {
    let calls = [
        libc::SYS_unshare,
        libc::SYS_setns,
        libc::SYS_pidfd_getfd,
        libc::SYS_kcmp,
    ];
    let refused = calls.map(|call| (call, Vec::new()));
    seccompiler::apply_filter(&program(refused.into())).unwrap();
}

fn program(refused: BTreeMap<i64, Vec<SeccompRule>>) -> BpfProgram {
    let filter = SeccompFilter::new(
        refused,
        SeccompAction::Allow,
        SeccompAction::Errno(EPERM as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    BpfProgram::try_from(filter.unwrap()).unwrap()
}

fn under_filter<T: Send>(call: i64, rules: Vec<SeccompRule>, body: impl FnOnce() -> T + Send) -> T {
    let program = program(BTreeMap::from([(call, rules)]));
    // A filter cannot be removed, so it goes on a thread that ends with `body`.
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            body()
        });
        thread.join().unwrap()
    })
}
