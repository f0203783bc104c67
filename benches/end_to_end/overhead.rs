//! How much longer real programs take inside `run` with their requests inspected, start included.

use std::time::Instant;

use serde_json::{Map, json};

use crate::lab::tls::CA_CERTIFICATE;
use crate::site::{self, FAR, HOST, NEAR};
use crate::table::Table;
use crate::{delay, lab};

const INSPECTED: &str = "--allow *.example.com --download-only";
const JUDGED: &str = "--registry npm --min-age 7d --locked package-lock.json --download-only";
const ROUNDS: usize = 5;
const NPM_CI: &str = "rm -rf node_modules cache && npm ci --silent --cache cache";
/// Like many small clients, this one neither sets `TCP_NODELAY` nor resumes a session.
const HANDSHAKES: &str = r#"
import socket, ssl, sys
host, port, count = sys.argv[1:]
context = ssl.create_default_context()
for _ in range(int(count)):
    with context.wrap_socket(socket.create_connection((host, port)), server_hostname=host) as tls:
        tls.sendall(f"GET /1KiB HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
        assert tls.recv(12).endswith(b"200")
"#;

/// The flags of `run`, or `None` for no sandbox.
type Way = Option<&'static str>;

pub(crate) fn measure() {
    site::start();
    lab::write("handshakes.py", HANDSHAKES);
    let ways = [("inspected", Some(INSPECTED)), ("no sandbox", None)];

    let near = Table::new("seconds for real work", &ways).with_rounds(ROUNDS);
    let row = |name, script: String| near.row(name, |way| seconds(*way, &script));
    row("1 GiB over TLS", curl(NEAR, "", "/64MiB?[1-16]"));
    row("2,000 over HTTP/2", curl(NEAR, "-Z", "/1KiB?[1-2000]"));
    row("100 TLS connections", handshakes(NEAR, 100));
    if lab::sh("command -v npm").code == 0 {
        npm_ci();
    } else {
        println!("npm is not installed");
    }

    let title = format!("seconds with round trips of {:?}", delay::ROUND_TRIP);
    let far = Table::new(&title, &ways);
    let row = |name, script: String| far.row(name, |way| seconds(*way, &script));
    row("64 MiB", curl(FAR, "", "/64MiB"));
    row("16 x 16 MiB at once", curl(FAR, "-Z", "/16MiB?[1-16]"));
    row("2,000 over HTTP/2", curl(FAR, "-Z", "/1KiB?[1-2000]"));
    row("10 TLS connections", handshakes(FAR, 10));
}

fn seconds(way: Way, script: &str) -> f64 {
    let began = Instant::now();
    match way {
        Some(flags) => lab::run(flags, script).ok(),
        None => lab::sh(script).ok(),
    };
    began.elapsed().as_secs_f64()
}

/// curl makes one request for each number of a range in `path`.
fn curl(port: u16, flags: &str, path: &str) -> String {
    let url = format!("https://{HOST}:{port}{path}");
    // With this file, curl reads the same roots inside as outside, apart from the run's own.
    let curl = "curl --cacert $SSL_CERT_FILE --fail --fail-early --no-progress-meter --http2";
    format!("{curl} {flags} '{url}' >/dev/null")
}

fn handshakes(port: u16, count: usize) -> String {
    format!("python3 handshakes.py {HOST} {port} {count}")
}

fn npm_ci() {
    let cafile = format!("cafile={CA_CERTIFICATE}");
    write_npmrc(&cafile);
    write_project();
    // The registry's hosts are found once, and then stored.
    lab::run(JUDGED, "true").ok();

    let ways = [("inspected", Some(INSPECTED)), ("no sandbox", None)];
    let table = Table::new("seconds for npm ci of 300 packages", &ways).with_rounds(ROUNDS);
    table.row("with a cafile", |way| seconds(*way, NPM_CI));
    write_npmrc("");
    // The machine's own settings for npm might name a `cafile`.
    let script =
        format!("export NODE_EXTRA_CA_CERTS=$SSL_CERT_FILE; {NPM_CI} --globalconfig /dev/null");
    table.row("with Node's roots", |way| seconds(*way, &script));

    write_npmrc(&cafile);
    let ways = [("judged", Some(JUDGED)), ("no sandbox", None)];
    let table = Table::new("the same, with --min-age and --locked", &ways).with_rounds(ROUNDS);
    table.row("with a cafile", |way| seconds(*way, NPM_CI));
}

fn write_npmrc(roots: &str) {
    let settings = [
        &format!("registry=https://{HOST}:{NEAR}/"),
        roots,
        "audit=false",
        "update-notifier=false",
        "fetch-retries=0",
    ];
    lab::write("/srv/home/.npmrc", settings.join("\n"));
}

/// Makes a project that depends on all of the site's packages, and its lockfile.
fn write_project() {
    let mut dependencies = Map::new();
    for name in site::package_names() {
        dependencies.insert(name, "1.0.0".into());
    }
    let manifest = json!({ "name": "app", "dependencies": dependencies });
    lab::write("package.json", manifest.to_string());
    lab::sh("npm install --silent --package-lock-only").ok();
}
