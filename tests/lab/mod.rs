//! A sealed network for tests and benchmarks: namespaces of their own, a DNS server and origins.
//!
//! It needs `unshare`, `ip` and `mount`, and no root. The "public" addresses are from a globally
//! reachable sink range, and exist only in here.
#![allow(dead_code, unreachable_pub, clippy::unwrap_used)]

pub mod client;
mod dns;
mod origins;
pub mod terminal;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub use self::origins::{BIG, pattern};

/// A tmpfs in the lab's mount namespace.
pub const ROOT: &str = "/srv";
pub const HOME: &str = "/srv/home";
pub const PROJECT: &str = "/srv/project";
pub const PUBLIC: &str = "192.175.48.10";
const INSIDE: &str = "OUTGATE_LAB";

#[derive(Default)]
pub struct Lab {
    lookups: Arc<Mutex<Vec<String>>>,
    hits: Arc<Mutex<Vec<String>>>,
    pub dns_down: Arc<AtomicBool>,
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// A running `outgate serve`.
pub struct Server {
    pub child: Child,
    pub port: u16,
    said: Arc<Mutex<String>>,
}

/// Runs the calling test again inside a fresh lab, where `body` runs.
pub fn test(body: impl FnOnce(&Lab)) {
    if is_inside() {
        return body(&Lab::start());
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let ran = Ran::of(again("--map-current-user", 180).args([
        "--exact",
        &name,
        "--nocapture",
        "--include-ignored",
    ]));
    assert!(
        ran.code == 0 && ran.out.contains("1 passed"),
        "{}\n{}",
        ran.out,
        ran.err
    );
    ran.out
        .lines()
        .filter(|line| line.contains("measured:"))
        .for_each(|line| println!("{line}"));
}

pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// This program in new namespaces, for at most `seconds`. The PID namespace ends whatever it started.
pub fn again(mapping: &str, seconds: u32) -> Command {
    let mut command = Command::new("timeout");
    command.args([
        "--foreground",
        "-s",
        "KILL",
        &seconds.to_string(),
        "unshare",
        mapping,
        "--keep-caps",
        "--net",
        "--mount",
        "--pid",
        "--kill-child",
        "--mount-proc",
    ]);
    // A shell is PID 1, because that process ignores signals and adopts orphans.
    command
        .args(["sh", "-c", "\"$@\"; exit $?", "sh"])
        .arg(std::env::current_exe().unwrap());
    let path = format!(
        "{}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        binary().parent().unwrap().display()
    );
    command
        .env_clear()
        .env(INSIDE, "1")
        .env("PATH", path)
        .env("HOME", HOME)
        .env("SSL_CERT_FILE", "/srv/ca.pem");
    command.env("OUTGATE_UNDER_TEST", binary());
    command
}

pub fn binary() -> PathBuf {
    std::env::var_os("OUTGATE_UNDER_TEST")
        .map_or(env!("CARGO_BIN_EXE_outgate").into(), PathBuf::from)
}

pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(std::path::absolute(&path).unwrap().parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// Runs a shell script outside any sandbox.
pub fn sh(script: &str) -> Ran {
    Ran::of(Command::new("sh").args(["-c", script]))
}

/// `outgate` with these words, which hold no spaces, as its arguments.
pub fn outgate(words: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(words.split_whitespace());
    command
}

/// Runs a shell script under `outgate run`.
pub fn run(flags: &str, script: &str) -> Ran {
    Ran::of(outgate(&format!("run {flags} -- sh -c")).arg(script))
}

/// The script works outside the sandbox, which is the control. Inside, the shell runs and it fails.
#[track_caller]
pub fn closed(flags: &str, script: &str) {
    let inside = run(flags, &format!("({script}) >/dev/null || echo refused"));
    assert_eq!(inside.out, "refused\n", "{script}: {}", inside.err);
    sh(script).ok();
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "timed out: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

pub fn records(log: &str) -> Vec<serde_json::Value> {
    read(log)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

impl Lab {
    pub fn start() -> Self {
        sh("set -e
            ip link set lo up
            ip route add local 192.175.48.0/24 dev lo
            ip route add local 10.9.0.0/24 dev lo
            ip route add local 198.18.0.0/15 dev lo
            ip -6 route add local 2620:4f:8000::/64 dev lo
            ip addr add 192.175.48.2/32 dev lo
            echo reno >/proc/sys/net/ipv4/tcp_congestion_control")
        .ok();
        rustix::mount::mount(
            "lab",
            ROOT,
            "tmpfs",
            rustix::mount::MountFlags::empty(),
            None,
        )
        .unwrap();
        write(
            "/srv/resolv.conf",
            "nameserver 127.0.0.53\nsearch corp.example.com\noptions timeout:1\n",
        );
        write(
            "/srv/hosts",
            format!("127.0.0.1 localhost\n{PUBLIC} hostsfile.test\n"),
        );
        for name in ["resolv.conf", "hosts"] {
            rustix::mount::mount_bind(format!("{ROOT}/{name}"), format!("/etc/{name}")).unwrap();
        }
        write(
            "/srv/home/.gitconfig",
            "[user]\nname = lab\nemail = lab@example.com\n",
        );
        std::fs::create_dir(PROJECT).unwrap();
        std::env::set_current_dir(PROJECT).unwrap();
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit {
                current: limit.maximum,
                ..limit
            },
        )
        .unwrap();
        let lab = Self::default();
        dns::start(lab.lookups.clone(), lab.dns_down.clone());
        origins::start(lab.hits.clone());
        lab
    }

    /// Whether the DNS server was asked about a name that holds `part`.
    pub fn looked_up(&self, part: &str) -> bool {
        self.lookups
            .lock()
            .unwrap()
            .iter()
            .any(|name| name.contains(part))
    }

    /// One line for each HTTP request that reached the origin.
    pub fn hits(&self) -> Vec<String> {
        self.hits.lock().unwrap().clone()
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{}\n{}", self.out, self.err);
        self
    }

    /// Asserts the status, and that either stream holds each of `parts`.
    #[track_caller]
    pub fn says(&self, code: i32, parts: &[&str]) {
        let all = format!("{}{}", self.out, self.err);
        assert!(
            self.code == code && parts.iter().all(|part| all.contains(part)),
            "status {}, wanted {parts:?} in:\n{all}",
            self.code
        );
    }
}

impl Server {
    pub fn start(flags: &str) -> Self {
        Self::of(&mut outgate(&format!("serve --listen 127.0.0.1:0 {flags}")))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (lines, said) = (
            BufReader::new(child.stderr.take().unwrap()).lines(),
            Arc::new(Mutex::new(String::new())),
        );
        let heard = said.clone();
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .for_each(|line| *heard.lock().unwrap() += &(line + "\n"))
        });
        let mut server = Self {
            child,
            port: 0,
            said,
        };
        server.await_line("listening on");
        let line = server
            .said()
            .lines()
            .find(|line| line.starts_with("listening on"))
            .unwrap()
            .to_owned();
        server.port = line.rsplit(':').next().unwrap().parse().unwrap_or(0);
        server
    }

    pub fn said(&self) -> String {
        self.said.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn await_line(&mut self, part: &str) {
        eventually(part, || {
            assert!(
                self.said().contains(part) || self.child.try_wait().unwrap().is_none(),
                "it exited: {}",
                self.said()
            );
            self.said().contains(part)
        });
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.child.id()))
            .unwrap()
            .count()
    }

    pub fn resident_kib(&self) -> usize {
        resident_kib(&self.child)
    }

    pub fn stop(&mut self) {
        signal(&self.child, Signal::TERM);
        assert!(self.child.wait().unwrap().success());
    }
}

pub fn resident_kib(child: &Child) -> usize {
    let status = read(format!("/proc/{}/status", child.id()));
    status
        .split("VmRSS:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
