//! A policy file that changes while outgate runs.

use std::fs::File;
use std::io::Write;

use rustix::process::Signal;

use crate::lab::client::{Client, status_of};
use crate::lab::tls::WITH_LAB_CA;
use crate::lab::*;

const POLICY: &str = "/srv/policy";
const ALLOW_A: &str = r#""a.example.com" = "allow""#;
const ALLOW_B: &str = r#""b.example.com" = "allow""#;
const ALLOW_C: &str = r#""c.example.com" = "allow""#;

/// Replaces the policy at `path` during a run, so that it allows b in place of a.
/// The command waits until a is refused, and then tries b.
fn run_while_replacing(path: &'static str) -> Ran {
    write_rules(path, &[ALLOW_A]);
    let script = "
        touch started
        while curl -sf a.example.com >/dev/null; do sleep 0.05; done
        curl -s b.example.com";
    let command = std::thread::spawn(move || run(&format!("--config {path}"), script));
    eventually("the command has started", || exists("started"));
    write_rules("/srv/next", &[ALLOW_B]);
    std::fs::rename("/srv/next", path).unwrap();
    command.join().unwrap()
}

#[test]
fn a_reload_closes_only_what_is_now_denied() {
    test(|_| {
        write_rules(POLICY, &[ALLOW_A, ALLOW_B]);
        let proxy = Server::start("--config /srv/policy");
        let mut kept = Client::tunnel(proxy.port, "a.example.com:7");
        let mut revoked = Client::tunnel(proxy.port, "b.example.com:7");
        assert!(revoked.echoes());

        write_rules(POLICY, &[ALLOW_A, ALLOW_C]);
        signal(&proxy.child, Signal::HUP);
        eventually("the tunnel to b is closed", || !revoked.echoes());
        assert!(kept.echoes());
        assert!(Client::tunnel(proxy.port, "c.example.com:7").echoes());
    });
}

#[test]
fn a_bad_file_changes_nothing_until_it_is_mended() {
    test(|_| {
        write_rules(POLICY, &[ALLOW_A]);
        let mut proxy = Server::start("--config /srv/policy");
        let mut tunnel = Client::tunnel(proxy.port, "a.example.com:7");

        write(POLICY, "[network\n");
        proxy.await_line("old one still holds");
        assert!(tunnel.echoes());

        write_rules(POLICY, &[ALLOW_B]);
        signal(&proxy.child, Signal::HUP);
        eventually("the tunnel is closed", || !tunnel.echoes());
    });
}

#[test]
fn a_reload_cuts_inspected_http2_streams() {
    test(|lab| {
        let limited_a = r#""a.example.com" = { action = "allow", methods = ["GET"] }"#;
        let limited_b = r#""b.example.com" = { action = "allow", methods = ["GET"] }"#;
        write_rules(POLICY, &[limited_a, limited_b]);
        let proxy = Server::start(&format!("--config /srv/policy {WITH_LAB_CA}"));
        let start_request = |host: &str| {
            let curl = format!("curl -sv --http2 -x 127.0.0.1:{}", proxy.port);
            let script = format!("{curl} https://{host}/silent 2>{host}.log");
            std::thread::spawn(move || sh(&script))
        };
        let kept = start_request("a.example.com");
        let revoked = start_request("b.example.com");
        eventually("both reach the origin", || lab.hits().len() == 2);
        for log in ["a.example.com.log", "b.example.com.log"] {
            eventually(log, || read(log).contains("GET /silent HTTP/2"));
        }

        write_rules(POLICY, &[limited_a]);
        eventually("the request to b is cut", || revoked.is_finished());
        assert!(!kept.is_finished());
    });
}

#[test]
fn a_reload_closes_an_inspected_tunnel_that_has_sent_nothing() {
    test(|_| {
        write_rules(POLICY, &[ALLOW_A]);
        let proxy = Server::start("--config /srv/policy --download-only --log /srv/log");
        let mut tunnel = Client::tunnel(proxy.port, "a.example.com:80");

        write_rules(POLICY, &[]);
        eventually("the denial is logged", || {
            read("/srv/log").contains("unlisted")
        });
        assert_eq!(tunnel.rest(), "");
        assert_lacks(&read("/srv/log"), "not-inspectable");
    });
}

#[test]
fn under_run_a_file_outside_the_project_can_widen() {
    test(|_| {
        let ran = run_while_replacing(POLICY);
        ran.says(0, &["reached"]);
        ran.never_says("only narrow");
    });
}

#[test]
fn under_run_a_file_that_the_command_could_have_written_only_narrows() {
    test(|_| {
        let ran = run_while_replacing("policy");
        ran.says(0, &["only narrow"]);
        ran.never_says("reached");
    });
}

const WITH_LIST: &str = "[network]\ndeny_lists = ['list']\n[network.domains]\n";

fn is_refused(proxy: &Server, host: &str) -> bool {
    status_of(proxy.port, "GET", &format!("http://{host}/")) == 403
}

/// Starts a proxy that allows a, b and c, apart from b, which is on a deny list.
fn start_with_list() -> Server {
    write("/srv/list", "b.example.com\n");
    write(POLICY, WITH_LIST);
    Server::start("--config /srv/policy --allow *.example.com")
}

#[test]
fn a_list_that_is_being_rewritten_holds_until_its_writer_closes_it() {
    test(|_| {
        let mut proxy = start_with_list();
        let mut list = File::create("/srv/list").unwrap();
        list.write_all(b"a.example.com\n").unwrap();
        proxy.await_line("/srv/list is still being written");
        assert!(is_refused(&proxy, "b.example.com"));
        assert!(!is_refused(&proxy, "a.example.com"));

        drop(list);
        eventually("the list applies", || is_refused(&proxy, "a.example.com"));
    });
}

#[test]
fn a_list_that_never_stops_changing_holds_up_no_other_file() {
    test(|_| {
        let proxy = start_with_list();
        let mut list = File::create("/srv/list").unwrap();
        write(POLICY, format!("{WITH_LIST}'c.example.com' = 'deny'"));
        eventually("the policy applies", || {
            list.write_all(b"a.example.com\n").unwrap();
            is_refused(&proxy, "c.example.com")
        });
        assert!(is_refused(&proxy, "b.example.com"));
    });
}

#[test]
fn an_edit_during_the_start_is_not_lost() {
    test(|_| {
        write_rules(POLICY, &[ALLOW_A]);
        sh("mkfifo /srv/second").ok();
        // The start waits at the second file, by when it has read the first.
        std::thread::spawn(|| {
            let second = File::options().write(true).open("/srv/second").unwrap();
            write_rules(POLICY, &[ALLOW_B]);
            drop(second);
        });
        let proxy = Server::start("--config /srv/policy --config /srv/second");
        eventually("the edit applies", || is_refused(&proxy, "a.example.com"));
    });
}

/// Runs `attempt` until it fails, while the project's policy, which allows a, is replaced.
fn narrow_during_a_run(attempt: &str, narrower: &str) -> Ran {
    write_rules("policy", &[r#""*.example.com" = "allow""#]);
    let script = format!(
        "{attempt} && touch started
        for _ in $(seq 600); do {attempt} || exec curl -s c.example.com; sleep 0.05; done"
    );
    let command = std::thread::spawn(move || run("--config policy", &script));
    eventually("the attempt has worked once", || exists("started"));
    write(
        "/srv/next",
        format!("{narrower}\n'*.example.com' = 'allow'"),
    );
    std::fs::rename("/srv/next", "policy").unwrap();
    command.join().unwrap()
}

#[test]
fn a_narrowing_reload_honours_a_new_deny_list() {
    test(|_| {
        write("list", "a.example.com");
        let ran = narrow_during_a_run("curl -sfo /dev/null a.example.com", WITH_LIST);
        ran.says(0, &["only narrow", "reached"]);
    });
}

#[test]
fn a_narrowing_reload_honours_a_new_limit_on_requests() {
    test(|_| {
        let limit = "[network.domains]\n'a.example.com' = { action = 'allow', methods = ['GET'] }";
        let ran = narrow_during_a_run("curl -sfo /dev/null -X DELETE a.example.com", limit);
        ran.says(0, &["only narrow", "reached", "the method is not allowed"]);
    });
}

/// Replaces the policy at `path` during a run, with one that denies a by naming a list 65 times.
/// The command ends when a is refused, or when outgate says that the reload has failed.
fn run_while_adding_many_lists(path: &'static str) -> String {
    write("/srv/list", "a.example.com");
    write_rules(path, &[ALLOW_A]);
    let script = "touch started
        until test -e failed; do curl -sfo /dev/null a.example.com || exit; sleep 0.05; done";
    let mut command = outgate(&format!("run --config {path} -- sh -c"));
    command
        .arg(script)
        .stderr(File::create("/srv/said").unwrap());
    let mut child = command.spawn().unwrap();
    eventually("the command has started", || exists("started"));
    let lists = "'/srv/list',".repeat(65);
    let policy = format!("[network]\ndeny_lists = [{lists}]\n[network.domains]\n{ALLOW_A}");
    write("/srv/next", policy);
    std::fs::rename("/srv/next", path).unwrap();
    eventually("the command has ended", || {
        if read("/srv/said").contains("old one still holds") {
            write("failed", "");
        }
        child.try_wait().unwrap().is_some()
    });
    child.wait().unwrap();
    read("/srv/said")
}

#[test]
fn a_file_that_the_command_could_have_written_cannot_add_many_lists() {
    test(|_| {
        let said = run_while_adding_many_lists("policy");
        assert_contains(&said, "may add only 64 lists");
    });
}

#[test]
fn a_file_outside_the_project_can_add_many_lists() {
    test(|_| assert_contains(&run_while_adding_many_lists(POLICY), "blocked 1 connection"));
}

#[test]
fn linking_a_replaced_list_to_another_lifts_no_denial() {
    test(|_| {
        write("a", "www.example.com\n");
        write("b", "other.example.com\n");
        write("own.toml", "[network]\ndeny_lists = ['a', 'b']");
        // The link can be made once the list has been replaced from outside.
        let script = "touch started
            for _ in $(seq 300); do ln -sf b a 2>/dev/null && break; sleep 0.1; done
            for _ in $(seq 20); do curl -s www.example.com; sleep 0.1; done";
        let editor = std::thread::spawn(|| {
            eventually("the command has started", || exists("started"));
            sh("cp a new && mv new a").ok();
        });
        let flags = "--config own.toml --allow www.example.com";
        let ran = run(flags, script);
        editor.join().unwrap();
        ran.says(0, &["only narrow"]);
        ran.never_says("reached");
        // The control: the next run reads the link.
        run(flags, "curl -s www.example.com").says(0, &["reached"]);
    });
}
