//! Runs `outgate serve` beside a test.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use super::{eventually, outgate, read, resident_kib, signal};

const READY: &str = "listening on";

/// A running `outgate serve`. It is killed when this is dropped.
pub struct Server {
    /// The process.
    pub child: Child,
    /// The port of its first listener, or 0 if that is a Unix socket.
    pub port: u16,
    said: Arc<Mutex<String>>,
}

impl Server {
    /// Starts a proxy with these flags on a free loopback port.
    pub fn start(flags: &str) -> Self {
        Self::of(&mut outgate(&format!("serve --listen 127.0.0.1:0 {flags}")))
    }

    /// Starts `command`, and waits until it says that it listens.
    pub fn of(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let said = collect(child.stderr.take().unwrap());
        let mut server = Self {
            child,
            port: 0,
            said,
        };
        server.await_line(READY);
        server.port = first_port(&server.said());
        server
    }

    /// Its standard error so far.
    pub fn said(&self) -> String {
        self.said.lock().unwrap().clone()
    }

    /// Waits until its standard error holds `part`, and fails at once if it exits first.
    #[track_caller]
    pub fn await_line(&mut self, part: &str) {
        eventually(part, || {
            if self.said().contains(part) {
                return true;
            }
            let status = self.child.try_wait().unwrap();
            assert_eq!(status, None, "it exited: {}", self.said());
            false
        });
    }

    /// How many descriptors it has open.
    pub fn descriptors(&self) -> usize {
        let folder = format!("/proc/{}/fd", self.child.id());
        std::fs::read_dir(folder).unwrap().count()
    }

    /// How much memory it has resident, in KiB.
    pub fn resident_kib(&self) -> usize {
        resident_kib(&self.child)
    }

    /// The most memory that it has had resident, as the kernel prints it.
    pub fn peak_memory(&self) -> String {
        let status = read(format!("/proc/{}/status", self.child.id()));
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak.unwrap().trim().to_owned()
    }

    /// Sends SIGTERM, and asserts that it exits cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        signal(&self.child, Signal::TERM);
        let status = self.child.wait().unwrap();
        assert!(status.success(), "{status}: {}", self.said());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It may have exited already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Gathers whole lines on a thread of their own, so that the server never blocks on the pipe.
fn collect(stderr: ChildStderr) -> Arc<Mutex<String>> {
    let said = Arc::new(Mutex::new(String::new()));
    let shared = said.clone();
    std::thread::spawn(move || {
        for line in BufReader::new(stderr).lines().map_while(Result::ok) {
            let mut said = shared.lock().unwrap();
            said.push_str(&line);
            said.push('\n');
        }
    });
    said
}

fn first_port(said: &str) -> u16 {
    let line = said.lines().find(|line| line.starts_with(READY)).unwrap();
    let last_part = line.rsplit(':').next().unwrap();
    last_part.parse().unwrap_or(0)
}
