//! Runs a program with a breakpoint on each function, and notes those that are reached.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::lab::Ran;

/// x86's `int3`.
const BREAKPOINT: u8 = 0xcc;

struct Tracer<'a> {
    program: &'a Path,
    /// Each function's symbol, by its distance from the start of the loaded program.
    functions: BTreeMap<u64, String>,
    /// The byte that each function's breakpoint has replaced.
    originals: BTreeMap<u64, u8>,
    reached: HashSet<u64>,
    record: File,
}

/// Writes a line to `record` for each function that `command` reaches, in any of its processes.
///
/// Exits with the command's status. If this process is killed, so is the command.
pub(crate) fn run(command: &[String], record: &str) -> ! {
    let program = fs::canonicalize(&command[0]).unwrap();
    let mut tracer = Tracer {
        program: &program,
        functions: functions_of(&program),
        originals: BTreeMap::new(),
        reached: HashSet::new(),
        record: File::create(record).unwrap(),
    };
    let first = start(command);
    loop {
        let mut signal = None;
        let event = waitpid(None, Some(WaitPidFlag::__WALL)).unwrap();
        match event {
            WaitStatus::Exited(process, status) if process == first => std::process::exit(status),
            WaitStatus::PtraceEvent(process, _, libc::PTRACE_EVENT_EXEC) => tracer.plant(process),
            WaitStatus::Stopped(thread, Signal::SIGTRAP) => tracer.note(thread),
            WaitStatus::Stopped(_, other) => signal = Some(other),
            _ => {}
        }
        // This fails for a thread that has ended.
        let _ = ptrace::cont(event.pid().unwrap(), signal);
    }
}

/// A shell waits until it is traced, and then becomes the command.
#[allow(
    clippy::zombie_processes,
    reason = "the tracer waits for every process"
)]
fn start(command: &[String]) -> Pid {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"read -r _; exec "$@""#, "sh"]);
    let mut child = shell.args(command).stdin(Stdio::piped()).spawn().unwrap();
    let process = Pid::from_raw(child.id().cast_signed());
    let options = Options::PTRACE_O_EXITKILL
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK;
    ptrace::seize(process, options).unwrap();
    drop(child.stdin.take());
    process
}

/// Only Rust's functions count. In assembly, a table of constants can look like a function.
fn functions_of(program: &Path) -> BTreeMap<u64, String> {
    let listing = Ran::of(Command::new("nm").arg("--defined-only").arg(program)).ok();
    let mut functions = BTreeMap::new();
    for line in listing.out.lines() {
        let fields: Vec<_> = line.split(' ').collect();
        if let [address, "t" | "T", symbol] = fields[..]
            && (symbol.starts_with("_ZN") || symbol.starts_with("_R"))
        {
            functions.insert(u64::from_str_radix(address, 16).unwrap(), symbol.to_owned());
        }
    }
    assert!(!functions.is_empty(), "{program:?} has no symbols");
    functions
}

impl Tracer<'_> {
    /// Sets every breakpoint, if `process` has just become the program.
    fn plant(&mut self, process: Pid) {
        if fs::read_link(format!("/proc/{process}/exe")).unwrap() != self.program {
            return;
        }
        let base = self.base_in(process);
        let memory = memory_of(process);
        for &function in self.functions.keys() {
            let mut original = [0];
            memory
                .read_exact_at(&mut original, base + function)
                .unwrap();
            self.originals.insert(function, original[0]);
            memory.write_all_at(&[BREAKPOINT], base + function).unwrap();
        }
    }

    /// Notes the function at whose breakpoint `thread` has stopped, and takes the breakpoint out.
    fn note(&mut self, thread: Pid) {
        let address = step_back(thread);
        let function = address - self.base_in(thread);
        let original = [self.originals[&function]];
        memory_of(thread).write_all_at(&original, address).unwrap();
        if self.reached.insert(function) {
            let line = format!("{}\n", self.functions[&function]);
            self.record.write_all(line.as_bytes()).unwrap();
        }
    }

    /// The address at which `process` has loaded the program.
    fn base_in(&self, process: Pid) -> u64 {
        let mappings = fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
        let name = self.program.to_str().unwrap();
        let first = mappings.lines().find(|line| line.ends_with(name)).unwrap();
        let (start, _) = first.split_once('-').unwrap();
        u64::from_str_radix(start, 16).unwrap()
    }
}

fn memory_of(process: Pid) -> File {
    let path = format!("/proc/{process}/mem");
    File::options().read(true).write(true).open(path).unwrap()
}

/// Moves `thread` back to the breakpoint that it has just run, and gives that address.
#[cfg(target_arch = "x86_64")]
fn step_back(thread: Pid) -> u64 {
    let mut registers = ptrace::getregs(thread).unwrap();
    registers.rip -= 1;
    ptrace::setregs(thread, registers).unwrap();
    registers.rip
}

#[cfg(not(target_arch = "x86_64"))]
fn step_back(_: Pid) -> u64 {
    panic!("only an x86-64 processor can record the layout")
}
