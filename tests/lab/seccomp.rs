//! Makes a system call fail with `EPERM`, as a container's filter does.

use std::collections::BTreeMap;

use nix::libc::EPERM;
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

fn under_filter<T: Send>(call: i64, rules: Vec<SeccompRule>, body: impl FnOnce() -> T + Send) -> T {
    let filter = SeccompFilter::new(
        BTreeMap::from([(call, rules)]),
        SeccompAction::Allow,
        SeccompAction::Errno(EPERM as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    // A filter cannot be removed, so it goes on a thread that ends with `body`.
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            body()
        });
        thread.join().unwrap()
    })
}
