//! `run` beside Codex's sandbox and sandbox-runtime, and its isolation levels beside each other.

use std::process::Command;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use url::Url;

use crate::lab::{self, Ran};
use crate::load;
use crate::origins::{FLOOD, begin};
use crate::table::{Table, median};

/// Holds the user's own `PATH`, which the lab replaces. The peers are looked for there.
pub(crate) const USERS_PATH: &str = "OUTGATE_BENCH_PATH";
const STARTS: usize = 15;

/// Each sandbox's name, and the words that come before the command that it confines.
const OUTGATE: (&str, &str) = ("outgate", "outgate run --allow *.example.com --");
const PEERS: [(&str, &str); 2] = [
    ("codex", "codex sandbox --"),
    ("srt", "srt -s /srv/srt.json"),
];
/// Each variable makes outgate behave as it does on an older kernel.
const LEVELS: [(&str, &str); 4] = [
    ("full", OUTGATE.1),
    (
        "supervised",
        "OUTGATE_LANDLOCK_ABI=6 outgate run --allow *.example.com --",
    ),
    (
        "namespaces",
        "OUTGATE_LANDLOCK_ABI=0 outgate run --allow *.example.com --",
    ),
    (
        "landlock",
        "outgate run --isolation landlock --allow *.example.com --",
    ),
];

pub(crate) fn compare_peers() {
    lab::write("/srv/home/.codex/config.toml", include_str!("codex.toml"));
    lab::write("/srv/srt.json", include_str!("srt.json"));
    let mut sandboxes = vec![OUTGATE];
    for (name, prefix) in PEERS {
        if start(&format!("{name} --version")).code == 0 {
            sandboxes.push((name, prefix));
        } else {
            println!("{name} is not installed");
        }
    }
    compare("run", &sandboxes);
}

pub(crate) fn compare_levels() {
    compare("the isolation levels", &LEVELS);
}

fn compare(title: &str, sandboxes: &[(&str, &str)]) {
    copy_client();
    let table = Table::new(title, sandboxes);
    for (unit, work) in [
        ("GB/s", "bytes"),
        ("tunnels/s", "tunnels"),
        ("requests/s", "requests"),
    ] {
        table.row(unit, |prefix| {
            let ran = start(&format!("{prefix} ./client client {work}")).ok();
            ran.out.parse().unwrap()
        });
    }
    table.row("ms to start and stop", |prefix| {
        let mut times = Vec::new();
        for _ in 0..STARTS {
            let began = Instant::now();
            start(&format!("{prefix} true")).ok();
            times.push(began.elapsed().as_secs_f64() * 1e3);
        }
        median(&times)
    });
}

/// Runs these words, which may start with variables. As an ordinary user has no capabilities, the
/// program gets none of the lab's.
fn start(words: &str) -> Ran {
    let lab_path = std::env::var("PATH").unwrap();
    let users_path = std::env::var(USERS_PATH).unwrap_or_default();
    let mut command = Command::new("unshare");
    command.args(["--map-user=1000", "--map-group=1000", "env"]);
    command.env("PATH", format!("{lab_path}:{users_path}"));
    Ran::of(command.args(words.split_whitespace()))
}

/// Puts this program in the project, because a sandbox may hide the folder that it was built in.
pub(crate) fn copy_client() {
    std::fs::copy(std::env::current_exe().unwrap(), "client").unwrap();
}

/// The part that runs in a sandbox. It does the `work` that its command line names, and prints its rate.
pub(crate) fn sandboxed_client(work: &str) {
    let proxy: Url = std::env::var("http_proxy").unwrap().parse().unwrap();
    let port = proxy.port().unwrap();
    let mut fields = String::new();
    if let Some(password) = proxy.password() {
        let login = format!("{}:{password}", proxy.username());
        let login: Vec<u8> = percent_encoding::percent_decode_str(&login).collect();
        let login = BASE64_STANDARD.encode(login);
        fields = format!("Proxy-Authorization: Basic {login}\r\n");
    }
    let rate = match work {
        "captured" => load::gigabytes(|| begin(std::net::TcpStream::connect(FLOOD).unwrap())),
        "bytes" => load::gigabytes(|| begin(load::tunnel_with(port, FLOOD, &fields).0)),
        "tunnels" => load::tunnels_with(port, &fields),
        "requests" => load::requests_with(port, &fields),
        _ => panic!("{work:?} is no kind of work"),
    };
    print!("{rate}");
}
