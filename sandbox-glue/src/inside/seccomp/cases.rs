//! Writes the parts of a filter that seccompiler cannot, because their actions differ by call.

use seccompiler::{BpfProgram, sock_filter};

const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
const IF_EQUAL: u32 = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
const IF_AT_LEAST: u32 = libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K;
const IF_ANY_BIT: u32 = libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K;
const RETURN: u32 = libc::BPF_RET | libc::BPF_K;
/// Places in the kernel's `seccomp_data`. The low half of an argument comes first.
const NUMBER_OFFSET: u32 = 0;
const ARGUMENTS_OFFSET: u32 = 16;
const ARGUMENT_BYTES: u32 = 8;

/// A test of the low half of the argument at a position.
#[derive(Clone, Copy)]
pub(super) enum Argument {
    Is(u32, u32),
    HasAnyOf(u32, u32),
}

/// The first case that fits a call decides. A call that fits none goes on to what follows.
#[derive(Default)]
pub(super) struct Cases(BpfProgram);

impl Cases {
    pub(super) fn add(&mut self, call: libc::c_long, action: u32) {
        self.add_by_number(IF_EQUAL, call as u32, action);
    }

    pub(super) fn add_all_from(&mut self, first_call: u32, action: u32) {
        self.add_by_number(IF_AT_LEAST, first_call, action);
    }

    pub(super) fn add_if(&mut self, call: libc::c_long, argument: Argument, action: u32) {
        let (test, position, value) = match argument {
            Argument::Is(position, value) => (IF_EQUAL, position, value),
            Argument::HasAnyOf(position, bits) => (IF_ANY_BIT, position, bits),
        };
        self.0.extend([
            step(LOAD, 0, NUMBER_OFFSET),
            step(IF_EQUAL, 3, call as u32),
            step(LOAD, 0, ARGUMENTS_OFFSET + position * ARGUMENT_BYTES),
            step(test, 1, value),
            step(RETURN, 0, action),
        ]);
    }

    pub(super) fn followed_by(mut self, rest: BpfProgram) -> BpfProgram {
        self.0.extend(rest);
        self.0
    }

    pub(super) fn or_else_allow(self) -> BpfProgram {
        self.followed_by(vec![step(RETURN, 0, libc::SECCOMP_RET_ALLOW)])
    }

    fn add_by_number(&mut self, test: u32, number: u32, action: u32) {
        self.0.extend([
            step(LOAD, 0, NUMBER_OFFSET),
            step(test, 1, number),
            step(RETURN, 0, action),
        ]);
    }
}

/// The action that fails a call with `errno`. With 0, the call does nothing and succeeds.
pub(super) fn fail_with(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno.cast_unsigned()
}

fn step(code: u32, skip_if_false: u8, value: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k: value,
    }
}
