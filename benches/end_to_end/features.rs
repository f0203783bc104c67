//! What each feature costs, against the same work without it.

use std::time::Instant;

use crate::lab::tls::WITH_LAB_CA;
use crate::lab::{self, Ran, Server};
use crate::origins::{DOWNLOAD, DOWNLOAD_BYTES};
use crate::table::Table;
use crate::{load, sandboxes};

const ALLOW: &str = "--allow *.example.com";

/// Throughput of a program that ignores the proxy variables, against one that uses them.
pub(crate) fn capture() {
    sandboxes::copy_client();
    let ways = [("captured", "captured"), ("CONNECT", "bytes")];
    Table::new("capture, under run", &ways).row("GB/s", |way| {
        let ran = lab::run(ALLOW, &format!("./client client {way}")).ok();
        ran.out.parse().unwrap()
    });
}

/// A policy, and the status that `check` gives under it for a name on the list.
struct Listing {
    flags: String,
    status: i32,
}

/// Start-up time and tunnel rate with a long deny list, against none.
pub(crate) fn deny_list() {
    let names: String = (0..1_000_000)
        .map(|number| format!("host{number}.ads{}.example.com\n", number % 997))
        .collect();
    lab::write("/srv/names", names);
    lab::write("/srv/list.toml", "[network]\ndeny_lists = ['/srv/names']\n");
    let with = Listing {
        flags: format!("{ALLOW} --config /srv/list.toml"),
        status: 1,
    };
    let without = Listing {
        flags: ALLOW.to_owned(),
        status: 0,
    };
    let listings = [("with", with), ("without", without)];

    let table = Table::new("a deny list of a million names", &listings);
    table.row("ms to load and judge", |listing| {
        let words = format!("check {} host1.ads1.example.com", listing.flags);
        let began = Instant::now();
        Ran::of(&mut lab::outgate(&words)).says(listing.status, &[]);
        began.elapsed().as_secs_f64() * 1e3
    });
    table.row("tunnels/s", |listing| {
        let proxy = Server::start(&listing.flags);
        load::tunnels(proxy.port)
    });
}

/// Throughput with TLS inspected, against no proxy and against an untouched tunnel.
pub(crate) fn inspect() {
    let inspecting = Server::start(&format!("{ALLOW} --download-only {WITH_LAB_CA}"));
    let tunnelling = Server::start(ALLOW);
    let through = |proxy: &Server| format!("-x 127.0.0.1:{}", proxy.port);
    let ways = [
        ("inspected", through(&inspecting)),
        ("direct", String::new()),
        ("tunnelled", through(&tunnelling)),
    ];
    Table::new("a 1 GiB download over TLS, by curl", &ways).row("GB/s", |way| {
        let curl = "curl -sSf -o /dev/null -w '%{size_download}'";
        let began = Instant::now();
        let ran = lab::sh(&format!("{curl} {way} {DOWNLOAD}")).ok();
        assert_eq!(ran.out, DOWNLOAD_BYTES.to_string());
        DOWNLOAD_BYTES as f64 / 1e9 / began.elapsed().as_secs_f64()
    });
    let peak = inspecting.peak_memory();
    println!("  the inspecting proxy's peak memory: {peak}");
}

/// The time to run an empty command in a large project, against an empty project.
pub(crate) fn start() {
    std::fs::create_dir("/srv/empty").unwrap();
    for number in 0..200_000 {
        let folder = format!("/srv/large/{}/{}", number / 10_000, number / 100);
        lab::write(format!("{folder}/{number}"), "");
    }
    let projects = [("200,000 files", "/srv/large"), ("empty", "/srv/empty")];
    Table::new("run -- true, fully confined", &projects).row("ms to start and stop", |project| {
        let run_once = || {
            Ran::of(lab::outgate("run -- true").current_dir(project)).ok();
            1
        };
        let runs_per_second = load::rate(vec![run_once]);
        1e3 / runs_per_second
    });
}
