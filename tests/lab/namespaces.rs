//! Starts this program again in namespaces of its own, so that a test cannot touch the machine.

use std::process::Command;

use super::levels::{self, WRAPPER_FOLDER};
use super::tls::CA_CERTIFICATE;
use super::{HOME, Lab, Level, Ran, real_binary, seccomp, toolchain_folder};

/// This variable is set in the copy of the program that runs in the namespaces.
const INSIDE: &str = "OUTGATE_LAB";
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
const MAX_TEST_SECONDS: u32 = 180;

/// Runs the calling test again inside a fresh lab, where `body` runs.
///
/// What the test prints is shown only if it fails, apart from lines that hold `measured:`.
pub fn test(body: impl FnOnce(&Lab)) {
    at_levels(&[Level::Full], body);
}

/// The same once for each isolation level.
pub fn at_each_level(body: impl FnOnce(&Lab)) {
    at_levels(&Level::ALL, body);
}

/// The same for the levels `full` and `namespaces`.
pub fn with_namespaces(body: impl FnOnce(&Lab)) {
    at_levels(&[Level::Full, Level::Namespaces], body);
}

/// The same for the level `landlock`, on a new kernel and on an old one.
pub fn without_namespaces(body: impl FnOnce(&Lab)) {
    at_levels(&[Level::Landlock, Level::OldLandlock], body);
}

pub fn at_levels(levels: &[Level], body: impl FnOnce(&Lab)) {
    if !is_inside() {
        for &level in levels {
            run_again_at(level);
        }
        return;
    }
    let lab = Lab::start();
    let level = Level::current();
    println!("at the level {level:?}");
    level.install_wrapper(&real_binary());
    if !level.has_namespaces() {
        seccomp::become_a_container();
    }
    body(&lab);
}

fn run_again_at(level: Level) {
    // The test harness names each thread after its test.
    let thread = std::thread::current();
    let name = thread.name().unwrap();
    let mut command = again(MAX_TEST_SECONDS);
    command.args(["--exact", name, "--nocapture", "--include-ignored"]);
    command.env(levels::VARIABLE, level.name());
    let ran = Ran::of(&mut command).ok();
    // A name that matches no test also gives status 0.
    ran.says(0, &["1 passed"]);
    for line in ran.out.lines() {
        if line.contains("measured:") {
            println!("{line}");
        }
    }
}

/// Whether this is the copy of the program that [`again`] started.
pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// A command that runs this program in new namespaces, for at most `seconds`.
///
/// When the program ends, its PID namespace ends whatever it started.
pub fn again(seconds: u32) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--signal", "KILL", &seconds.to_string()]);
    command.args(["unshare", "--map-current-user", "--keep-caps"]);
    command.args(["--net", "--mount", "--pid", "--kill-child", "--mount-proc"]);
    // A shell is PID 1, because that process ignores signals and adopts orphans.
    command.args(["sh", "-c", r#""$@"; exit $?"#, "sh"]);
    command.arg(std::env::current_exe().unwrap());

    let binary = real_binary();
    let folder = binary.parent().unwrap().display();
    command
        .env_clear()
        .env(INSIDE, "1")
        .env("PATH", format!("{WRAPPER_FOLDER}:{folder}:{SYSTEM_PATH}"))
        .env("HOME", HOME)
        .env("SSL_CERT_FILE", CA_CERTIFICATE)
        .env("OUTGATE_TOOLCHAIN", toolchain_folder())
        .env("OUTGATE_UNDER_TEST", &binary);
    command
}
