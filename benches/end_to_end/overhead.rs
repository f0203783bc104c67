//! How much longer real programs take inside `run` with their requests inspected, start included.

use std::time::Instant;

use serde_json::{Map, json};

use crate::lab::tls::CA_CERTIFICATE;
use crate::site::{self, FAR, HOST, NEAR};
use crate::table::Table;
use crate::{delay, lab};

const INSPECTED: &str = "--allow *.example.com --download-only";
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

    let near = Table::new("seconds for real work", &ways);
    let row = |name, script: String| near.row(name, |way| seconds(*way, &script));
    row("1 GiB over TLS", curl(NEAR, "", "/64MiB?[1-16]"));
    row("2,000 over HTTP/2", curl(NEAR, "-Z", "/1KiB?[1-2000]"));
    row("100 TLS connections", handshakes(NEAR, 100));
    if lab::sh("command -v npm").code == 0 {
        set_up_npm();
        row("npm ci, 300 packages", NPM_CI.to_owned());
    } else {
        println!("  npm is not installed");
    }

    let title = format!("the same, with round trips of {:?}", delay::ROUND_TRIP);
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

/// Makes a project that depends on all of the site's packages, and its lockfile.
fn set_up_npm() {
    let settings = [
        &format!("registry=https://{HOST}:{NEAR}/"),
        &format!("cafile={CA_CERTIFICATE}"),
        "audit=false",
        "update-notifier=false",
        "fetch-retries=0",
    ];
    lab::write("/srv/home/.npmrc", settings.join("\n"));
    let mut dependencies = Map::new();
    for name in site::package_names() {
        dependencies.insert(name, "1.0.0".into());
    }
    let manifest = json!({ "name": "app", "dependencies": dependencies });
    lab::write("package.json", manifest.to_string());
    lab::sh("npm install --silent --package-lock-only").ok();
}
