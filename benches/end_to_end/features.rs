//! What each feature costs, against the same work without it.

use std::net::TcpStream;
use std::time::Instant;

use crate::lab::{self, Ran, Server};
use crate::load;
use crate::origins::{DOWNLOAD, DOWNLOAD_BYTES, FLOOD, begin};
use crate::table::Table;

const ALLOW: &str = "--allow *.example.com";

pub(crate) fn capture() {
    // The sandbox may hide the folder that this program was built in.
    std::fs::copy(std::env::current_exe().unwrap(), "client").unwrap();
    Table::new(
        "capture, under run",
        &[("captured", "captured"), ("CONNECT", "connect")],
    )
    .row("GB/s", |way| {
        lab::run(ALLOW, &format!("./client client {way}"))
            .ok()
            .out
            .parse()
            .unwrap()
    });
}

/// The part of [`capture`] that runs in the sandbox.
pub(crate) fn sandboxed_client(way: &str) {
    let port = std::env::var("http_proxy")
        .unwrap()
        .rsplit(':')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let open = || {
        if way == "captured" {
            TcpStream::connect(FLOOD).unwrap()
        } else {
            load::tunnel(port, FLOOD).0
        }
    };
    print!("{}", load::gigabytes(|| begin(open())));
}

pub(crate) fn deny_list() {
    lab::write(
        "/srv/names",
        String::from_iter((0..1_000_000).map(|n| format!("host{n}.ads{}.example.com\n", n % 997))),
    );
    lab::write("/srv/list.toml", "[network]\ndeny_lists = ['/srv/names']\n");
    let policies = [
        ("with", format!("{ALLOW} --config /srv/list.toml")),
        ("without", ALLOW.to_owned()),
    ];
    let table = Table::new("a deny list of a million names", &policies);
    table.row("ms to load and judge", |flags| {
        let (began, ran) = (
            Instant::now(),
            Ran::of(&mut lab::outgate(&format!(
                "check {flags} host1.ads1.example.com"
            ))),
        );
        ran.says(flags.contains("--config").into(), &[]);
        began.elapsed().as_secs_f64() * 1e3
    });
    table.row("tunnels/s", |flags| {
        load::tunnels(Server::start(flags).port)
    });
}

pub(crate) fn inspect() {
    let inspecting = Server::start(&format!(
        "{ALLOW} --download-only --ca-cert /srv/ca.pem --ca-key /srv/ca.key"
    ));
    let tunnelling = Server::start(ALLOW);
    let through = |proxy: &Server| format!("-x 127.0.0.1:{}", proxy.port);
    let ways = [
        ("inspected", through(&inspecting)),
        ("direct", String::new()),
        ("tunnelled", through(&tunnelling)),
    ];
    Table::new("a 1 GiB download over TLS, by curl", &ways).row("GB/s", |way| {
        let began = Instant::now();
        let ran = lab::sh(&format!(
            "curl -sSf -o /dev/null -w '%{{size_download}}' {way} {DOWNLOAD}"
        ))
        .ok();
        assert_eq!(ran.out, DOWNLOAD_BYTES.to_string());
        DOWNLOAD_BYTES as f64 / 1e9 / began.elapsed().as_secs_f64()
    });
    let status = lab::read(format!("/proc/{}/status", inspecting.child.id()));
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    println!("  the inspecting proxy's peak memory: {}", peak.trim());
}

pub(crate) fn start() {
    std::fs::create_dir("/srv/empty").unwrap();
    (0..200_000).for_each(|n| lab::write(format!("/srv/large/{}/{}/{n}", n / 10_000, n / 100), ""));
    let projects = [("200,000 files", "/srv/large"), ("empty", "/srv/empty")];
    Table::new("run -- true, fully confined", &projects).row("ms to start and stop", |project| {
        let step = |(): &mut ()| {
            Ran::of(lab::outgate("run -- true").current_dir(project)).ok();
            1
        };
        1e3 / load::rate(1, || (), step)
    });
}
