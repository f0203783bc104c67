//! `serve` beside Squid and Tinyproxy, where they are installed.

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use rustix::mount::{MountFlags, mount};

use crate::lab;
use crate::load::{self, ECHO};
use crate::origins::{FLOOD, begin};
use crate::table::Table;

const PORT: u16 = 3128;
const IDLE_TUNNELS: usize = 2000;

/// Each proxy's name, and the shell command that starts it.
const OUTGATE: (&str, &str) = (
    "outgate",
    r#""$OUTGATE_UNDER_TEST" serve --allow '*.example.com' --deny blocked.example.com"#,
);
const PEERS: [(&str, &str); 2] = [
    ("squid", "squid -N -f /srv/squid.conf"),
    ("tinyproxy", "tinyproxy -d -c /srv/tinyproxy.conf"),
];

/// A proxy on [`PORT`]. Each round has a fresh one, so none inherits a grown heap.
struct Running(Child);

pub(crate) fn compare() {
    lab::write("/srv/squid.conf", include_str!("squid.conf"));
    lab::write("/srv/tinyproxy.conf", include_str!("tinyproxy.conf"));
    lab::write("/srv/tinyproxy.filter", "*.example.com\n");
    // Squid leaves shared memory behind.
    mount("lab", "/dev/shm", "tmpfs", MountFlags::empty(), None).unwrap();

    let mut proxies = vec![OUTGATE];
    for (name, command) in PEERS {
        let is_installed = lab::sh(&format!("command -v {name}")).code == 0;
        if is_installed {
            proxies.push((name, command));
        } else {
            println!("{name} is not installed");
        }
    }

    let table = Table::new("serve", &proxies);
    let row = |unit, measure: fn(&Child) -> f64| {
        table.row(unit, |command| {
            let proxy = Running::start(command);
            measure(&proxy.0)
        });
    };
    row("GB/s", |_| {
        load::gigabytes(|| begin(load::tunnel(PORT, FLOOD).0))
    });
    row("tunnels/s", |_| load::tunnels(PORT));
    row("requests/s", |_| load::requests(PORT));
    row("KiB per idle tunnel", idle_kib);
    row("MiB at rest", |proxy| {
        lab::resident_kib(proxy) as f64 / 1024.0
    });
}

fn idle_kib(proxy: &Child) -> f64 {
    let before = lab::resident_kib(proxy);
    let mut tunnels: Vec<_> = (0..IDLE_TUNNELS)
        .map(|_| load::tunnel(PORT, ECHO))
        .collect();
    for tunnel in &mut tunnels {
        assert!(tunnel.echoes());
    }
    let growth = lab::resident_kib(proxy).saturating_sub(before);
    growth as f64 / IDLE_TUNNELS as f64
}

impl Running {
    /// As an ordinary user, because a Squid started as root switches to a user that the lab lacks.
    fn start(command: &str) -> Self {
        let script = format!("exec unshare --map-user=1000 --map-group=1000 {command}");
        let child = Command::new("sh")
            .args(["-c", &script])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let running = Self(child.unwrap());
        lab::eventually(command, || TcpStream::connect(("127.0.0.1", PORT)).is_ok());
        assert!(load::tunnel(PORT, ECHO).echoes());
        running
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It may have exited already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
