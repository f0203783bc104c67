//! At the level `landlock` the command is among the machine's processes, and has no hold on them.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::libc;
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use super::seccomp::assert_filtered;
use super::sockets::python;
use crate::lab::*;

/// A process outside that leads a group. It has no capabilities, which would protect it by themselves.
struct Bystander(Child);

impl Bystander {
    fn start() -> Self {
        let mut command = Command::new("setpriv");
        for set in ["--inh-caps", "--ambient-caps", "--bounding-set"] {
            command.args([set, "-all"]);
        }
        command.args(["sleep", "600"]).process_group(0);
        let child = command.spawn().unwrap();
        let name = format!("/proc/{}/comm", child.id());
        eventually("it sleeps", || read(&name) == "sleep\n");
        Self(child)
    }

    /// Asserts that `script`, in which `PID` stands for this process, is closed.
    #[track_caller]
    fn is_closed_to(&self, script: &str, expected: Refused) {
        let script = script.replace("PID", &self.0.id().to_string());
        closed("", &script, expected);
    }

    fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A script that makes one `call` of the C library.
fn calling(call: &str) -> String {
    python(&format!(
        "
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
if libc.{call} < 0: exit(os.strerror(ctypes.get_errno()))"
    ))
}

#[test]
fn a_process_outside_cannot_be_signalled() {
    without_namespaces(|_| {
        let bystander = Bystander::start();
        let signal = libc::SIGWINCH;
        for call in [
            format!("kill(PID, {signal})"),
            format!("tgkill(PID, PID, {signal})"),
            format!("sigqueue(PID, {signal}, 0)"),
            format!("syscall({}, PID, {signal})", libc::SYS_tkill),
        ] {
            bystander.is_closed_to(&calling(&call), Refused::NotPermitted);
        }
    });
}

/// Asserts that `script` ends the process that `PID` stands for, but not from the sandbox.
#[track_caller]
fn assert_cannot_end(script: &str) {
    let mut bystander = Bystander::start();
    let script = script.replace("PID", &bystander.0.id().to_string());
    let inside = run("", &format!("echo started; {script}"));
    assert_contains(&inside.out, "started");
    assert!(bystander.is_running());
    sh(&script);
    eventually("the control ends it", || !bystander.is_running());
}

#[test]
fn a_group_outside_cannot_be_signalled() {
    without_namespaces(|_| assert_cannot_end("kill -KILL -PID"));
}

#[test]
fn a_process_outside_cannot_be_signalled_through_a_descriptor() {
    without_namespaces(|_| {
        let code = "import signal; signal.pidfd_send_signal(os.pidfd_open(PID), signal.SIGKILL)";
        assert_cannot_end(&python(code));
    });
}

#[test]
fn a_process_outside_cannot_be_signalled_as_the_owner_of_a_pipe() {
    without_namespaces(|_| {
        let code = "
from fcntl import *
reader, writer = os.pipe()
fcntl(reader, F_SETOWN, PID); fcntl(reader, F_SETFL, os.O_ASYNC); os.write(writer, b'x')";
        assert_cannot_end(&python(code));
    });
}

#[test]
fn before_landlock_covers_signals_a_descriptor_cannot_be_given_a_deadly_one() {
    const F_SETSIG: i64 = 10;
    at_levels(&[Level::OldLandlock], |_| {
        assert_filtered(libc::SYS_fcntl, [-1, F_SETSIG]);
    });
}

#[test]
fn a_group_outside_cannot_be_joined() {
    without_namespaces(|_| {
        // With no terminal, the command has a session of its own, and so could join no group anyway.
        write("join.py", "import os, sys; os.setpgid(0, int(sys.argv[1]))");
        let terminal = terminal::Terminal::open();
        terminal.enter("sleep 600 &");
        terminal.enter("outgate run -- python3 join.py $!; echo inside $?");
        terminal.expect("PermissionError");
        terminal.expect("inside 1");
        terminal.enter("python3 join.py $!; echo outside $?");
        terminal.expect("outside 0");
    });
}

#[test]
fn a_process_outside_cannot_be_traced() {
    without_namespaces(|_| {
        let call = format!("ptrace({}, PID, 0, 0)", libc::PTRACE_SEIZE);
        Bystander::start().is_closed_to(&calling(&call), Refused::NotPermitted);
    });
}

#[test]
fn the_environment_of_a_process_outside_cannot_be_read() {
    without_namespaces(|_| {
        Bystander::start().is_closed_to("cat /proc/PID/environ", Refused::PermissionDenied);
    });
}

#[test]
fn the_memory_of_a_process_outside_cannot_be_opened() {
    without_namespaces(|_| {
        Bystander::start().is_closed_to("true </proc/PID/mem", Refused::PermissionDenied);
    });
}

#[test]
fn the_limits_of_a_process_outside_cannot_be_changed() {
    without_namespaces(|_| {
        Bystander::start().is_closed_to("prlimit --pid PID --nofile=9:9", Refused::NotPermitted);
        run("", "ulimit -n 99; ulimit -n").says(0, &["99"]);
    });
}

#[test]
fn the_commands_processes_can_signal_each_other() {
    without_namespaces(|_| {
        let code = "
import signal, subprocess
child = subprocess.Popen(['sleep', '600'])
child.terminate()
assert child.wait() == -signal.SIGTERM
leader = subprocess.Popen(['sleep', '600'], process_group=0)
member = subprocess.Popen(['sleep', '600'], process_group=leader.pid)
leader.kill(); leader.wait()
latecomer = subprocess.Popen(['sleep', '600'], process_group=leader.pid)
os.killpg(leader.pid, signal.SIGTERM)
assert member.wait() == latecomer.wait() == -signal.SIGTERM";
        run("", &python(code)).ok();
    });
}

#[test]
fn a_process_that_holds_its_parent_back_from_ending_is_ended() {
    without_namespaces(|_| {
        let code = format!(
            "
import ctypes, time
libc = ctypes.CDLL(None)
libc.prctl({}, ctypes.c_long(-1))
if os.fork() == 0:
    assert libc.ptrace({}, os.getppid(), 0, {}) == 0
    open('tracing', 'w')
    time.sleep(20)
    open('survived', 'w')
else: time.sleep(20)",
            libc::PR_SET_PTRACER,
            libc::PTRACE_SEIZE,
            libc::PTRACE_O_TRACEEXIT
        );
        let script = format!(
            "{{ {} }} & until [ -e tracing ]; do sleep 0.01; done",
            python(&code)
        );
        run("", &script).ok();
        assert!(!exists("survived"));
    });
}

#[test]
fn the_command_can_open_a_terminal_of_its_own() {
    without_namespaces(|_| {
        let code = "
emulator, device = os.openpty()
os.write(device, b'hello')
assert os.read(emulator, 5) == b'hello'";
        run("", &python(code)).ok();
    });
}

/// Runs `body` with the path of a terminal that is not the command's.
fn with_another_terminal(body: impl FnOnce(&str)) {
    let emulator = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&emulator).unwrap();
    body(ptsname(&emulator, Vec::new()).unwrap().to_str().unwrap());
}

#[test]
fn another_terminal_cannot_be_opened() {
    without_namespaces(|_| {
        with_another_terminal(|path| {
            for script in [format!("echo x >{path}"), format!("stty -F {path}")] {
                closed("", &script, Refused::PermissionDenied);
            }
        });
    });
}

#[test]
fn another_terminal_cannot_be_controlled_without_reading_or_writing() {
    without_namespaces(|_| {
        with_another_terminal(|path| {
            let code = format!(
                "import termios; termios.tcgetattr(os.open('{path}', os.O_ACCMODE | os.O_NOCTTY))"
            );
            let expected = match Level::current() {
                Level::OldLandlock => Refused::NotPermitted,
                _ => Refused::PermissionDenied,
            };
            closed("", &python(&code), expected);
        });
    });
}
