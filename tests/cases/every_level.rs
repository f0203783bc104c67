//! The proxy's promises hold for a sandboxed command too, at each isolation level.
//!
//! Other modules test them in depth against `serve`, which has no level.

use super::sockets::python;
use crate::lab::*;

const POLICY: &str = "/srv/policy";

/// Python code that connects `proxy` to the sandbox's proxy.
const DIAL_PROXY: &str = "
proxy = create_connection(('127.0.0.1', int(os.environ['http_proxy'].rsplit(':', 1)[1])))";

/// Starts a run that has a tunnel open, replaces its policy with `next`, and then lets it go on.
/// The script prints what becomes of the tunnel.
fn reload_with_a_tunnel_open(next: &str) -> Ran {
    write_rules(POLICY, &[r#""a.example.com" = "allow""#]);
    let code = format!(
        "{DIAL_PROXY}
import time
proxy.send(b'CONNECT a.example.com:7 HTTP/1.1\\r\\n\\r\\n')
assert b'200' in proxy.recv(100)
open('started', 'w')
while not os.path.exists('go'): time.sleep(0.02)
try:
    proxy.send(b'ping')
    print('open' if proxy.recv(4) else 'closed')
except OSError:
    print('closed')"
    );
    let mut command = outgate(&format!("run --config {POLICY} -- sh -c"));
    let errors = std::fs::File::create("/srv/errors").unwrap();
    command.arg(python(&code)).stderr(errors);
    let running = std::thread::spawn(move || Ran::of(&mut command));
    eventually("the tunnel is open", || exists("started"));
    assert!(is_tunnel_open());

    write("/srv/next", next);
    std::fs::rename("/srv/next", POLICY).unwrap();
    eventually("the file has been read", || {
        read("/srv/errors").contains("not reloaded") || !is_tunnel_open()
    });
    write("go", "");
    running.join().unwrap()
}

fn is_tunnel_open() -> bool {
    !sh("ss -Htn state established dport 7").ok().out.is_empty()
}

#[test]
fn dns_rebinding_fails() {
    at_each_level(|_| {
        let fetch = "curl -sS http://rebind.example.com/";
        let ran = run("--allow *.example.com", &format!("{fetch}; {fetch}"));
        ran.says(0, &["at=192.175.48.10", "private address"]);
        ran.never_says("at=10.9.0.10");
        run("--allow-private *.example.com", fetch).says(0, &["at=10.9.0.10"]);
    });
}

#[test]
fn a_tls_hello_cannot_name_a_refused_site() {
    at_each_level(|_| {
        let fetch = "curl -sS --connect-to ::www.example.com: https://other.example.com/";
        closed("--allow www.example.com", fetch, Refused::Blocked);
        run("--allow *.example.com", fetch).says(0, &["reached"]);
    });
}

#[test]
fn each_request_on_a_connection_is_judged() {
    at_each_level(|_| {
        let format = "-w '%{http_code}:%{num_connects} '";
        let urls = ["www", "other", "www"].map(|name| format!("-o /dev/null {name}.example.com"));
        let script = format!("curl -s {format} {}", urls.join(" "));
        let ran = run("--allow www.example.com", &script);
        assert_eq!(ran.out, "200:1 403:0 200:0 ");
    });
}

#[test]
fn a_reload_closes_what_it_denies() {
    at_each_level(|_| assert_eq!(reload_with_a_tunnel_open("").out, "closed\n"));
}

#[test]
fn a_bad_reload_changes_nothing() {
    at_each_level(|_| assert_eq!(reload_with_a_tunnel_open("[network").out, "open\n"));
}
