//! Starts this program again in namespaces of its own, so that a test cannot touch the machine.

use std::process::Command;

use super::tls::CA_CERTIFICATE;
use super::{HOME, Lab, Ran, binary};

/// This variable is set in the copy of the program that runs in the namespaces.
const INSIDE: &str = "OUTGATE_LAB";
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
const MAX_TEST_SECONDS: u32 = 180;

/// Runs the calling test again inside a fresh lab, where `body` runs.
///
/// What the test prints is shown only if it fails, apart from lines that hold `measured:`.
pub fn test(body: impl FnOnce(&Lab)) {
    if is_inside() {
        body(&Lab::start());
        return;
    }
    // The test harness names each thread after its test.
    let thread = std::thread::current();
    let name = thread.name().unwrap();
    let mut command = again(MAX_TEST_SECONDS);
    command.args(["--exact", name, "--nocapture", "--include-ignored"]);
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

    let binary = binary();
    let folder = binary.parent().unwrap().display();
    command
        .env_clear()
        .env(INSIDE, "1")
        .env("PATH", format!("{folder}:{SYSTEM_PATH}"))
        .env("HOME", HOME)
        .env("SSL_CERT_FILE", CA_CERTIFICATE)
        .env("OUTGATE_UNDER_TEST", &binary);
    command
}
