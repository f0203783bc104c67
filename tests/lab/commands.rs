//! Runs programs, inside the sandbox or outside it.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{Level, assert_contains, assert_lacks, read};

thread_local! {
    static LANDLOCK_LIMIT: Cell<Option<u32>> = const { Cell::new(None) };
}

/// What a finished program left behind.
pub struct Ran {
    /// The exit status, or -1 if a signal ended the program.
    pub code: i32,
    /// The standard output.
    pub out: String,
    /// The standard error.
    pub err: String,
}

/// Runs a shell script under `outgate run` with these flags.
pub fn run(flags: &str, script: &str) -> Ran {
    let mut command = outgate(&format!("run {flags} -- sh -c"));
    Ran::of(command.arg(script))
}

/// Runs a shell script outside any sandbox. `outgate` is on its `PATH`.
pub fn sh(script: &str) -> Ran {
    Ran::of(Command::new("sh").args(["-c", script]))
}

/// A command for `outgate` with these words, split at white space, as its arguments.
pub fn outgate(words: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(words.split_whitespace());
    if let Some(version) = LANDLOCK_LIMIT.get() {
        command.env("OUTGATE_LANDLOCK_ABI", version.to_string());
    }
    command
}

/// Runs `body`, during which each [`outgate`] command uses no more than this version of Landlock.
pub fn with_landlock(version: u32, body: impl FnOnce()) {
    let before = LANDLOCK_LIMIT.replace(Some(version));
    body();
    LANDLOCK_LIMIT.set(before);
}

/// An `outgate` that runs commands at the test's level.
pub fn binary() -> PathBuf {
    Level::current().wrapper().unwrap_or_else(real_binary)
}

/// The `outgate` to test: the one that `OUTGATE_UNDER_TEST` names, or else the one Cargo built.
pub fn real_binary() -> PathBuf {
    match std::env::var_os("OUTGATE_UNDER_TEST") {
        Some(path) => path.into(),
        None => env!("CARGO_BIN_EXE_outgate").into(),
    }
}

/// The folder of cargo and rustc: the one that `OUTGATE_TOOLCHAIN` names, or else that of this build.
pub fn toolchain_folder() -> PathBuf {
    match std::env::var_os("OUTGATE_TOOLCHAIN") {
        Some(path) => path.into(),
        None => PathBuf::from(env!("CARGO")).with_file_name(""),
    }
}

/// Sends `signal` to `child`.
pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// How much memory `child` has resident, in KiB.
pub fn resident_kib(child: &Child) -> usize {
    let status = read(format!("/proc/{}/status", child.id()));
    let (_, rest) = status.split_once("VmRSS:").unwrap();
    let number = rest.split_whitespace().next().unwrap();
    number.parse().unwrap()
}

impl Ran {
    /// Runs `command` to its end, with no input.
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            out: String::from_utf8_lossy(&output.stdout).into_owned(),
            err: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Asserts that the program succeeded.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.says(0, &[]);
        self
    }

    /// Asserts the status, and that each of `parts` is in one of the two streams.
    #[track_caller]
    pub fn says(&self, code: i32, parts: &[&str]) {
        let output = self.both_streams();
        assert_eq!(self.code, code, "the status is wrong, after:\n{output}");
        for part in parts {
            assert_contains(&output, part);
        }
    }

    /// Asserts that `part` is in neither stream.
    #[track_caller]
    pub fn never_says(&self, part: &str) {
        assert_lacks(&self.both_streams(), part);
    }

    fn both_streams(&self) -> String {
        format!("{}{}", self.out, self.err)
    }
}
