//! A standard error that nobody reads.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use rustix::process::Signal;

use crate::lab::client::status_of;
use crate::lab::*;

const PORT: u16 = 3128;

fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let size = rustix::pipe::fcntl_getpipe_size(&writer).unwrap();
    writer.write_all(&vec![b'\n'; size]).unwrap();
    (reader, writer)
}

fn exit_code(child: &mut Child) -> Option<i32> {
    eventually("it has exited", || child.try_wait().unwrap().is_some());
    child.wait().unwrap().code()
}

/// Asserts that `serve` carries traffic, reloads twice and stops.
fn serve_with(standard_error: PipeWriter) {
    write("/srv/policy", "");
    let mut command = outgate("serve --allow *.example.com --config /srv/policy");
    let mut proxy = command.stderr(standard_error).spawn().unwrap();
    eventually("it listens", || {
        TcpStream::connect(("127.0.0.1", PORT)).is_ok()
    });

    for host in ["a.example.com", "b.example.com"] {
        let status = || status_of(PORT, "GET", &format!("http://{host}/"));
        assert_eq!(status(), 200);
        write_rules("/srv/policy", &[&format!("'{host}' = 'deny'")]);
        eventually("the denial applies", || status() == 403);
    }
    signal(&proxy, Signal::TERM);
    assert_eq!(exit_code(&mut proxy), Some(0));
}

#[test]
fn a_full_standard_error_does_not_hold_serve_up() {
    test(|_| {
        let (_reader, writer) = full_pipe();
        serve_with(writer);
    });
}

#[test]
fn a_closed_standard_error_does_not_hold_serve_up() {
    test(|_| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        serve_with(writer);
    });
}

/// Asserts that a bridge with no command carries traffic, and stops when it is told to.
fn bridge_with(standard_error: PipeWriter) {
    let _proxy = Server::start("--listen unix:/srv/proxy.sock --allow a.example.com");
    let mut command = outgate("bridge --socket /srv/proxy.sock");
    let mut bridge = command.stderr(standard_error).spawn().unwrap();
    eventually("it handles SIGTERM", || handles_sigterm(&bridge));
    assert_eq!(status_of(PORT, "GET", "http://a.example.com/"), 200);
    signal(&bridge, Signal::TERM);
    assert_eq!(exit_code(&mut bridge), Some(0));
}

fn handles_sigterm(child: &Child) -> bool {
    let status = read(format!("/proc/{}/status", child.id()));
    let (_, rest) = status.split_once("SigCgt:").unwrap();
    let mask = rest.split_whitespace().next().unwrap();
    let mask = u64::from_str_radix(mask, 16).unwrap();
    mask & (1 << (Signal::TERM.as_raw() - 1)) != 0
}

#[test]
fn a_full_standard_error_does_not_hold_the_bridge_up() {
    test(|_| {
        let (_reader, writer) = full_pipe();
        bridge_with(writer);
    });
}

#[test]
fn a_closed_standard_error_does_not_end_the_bridge() {
    test(|_| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        bridge_with(writer);
    });
}

/// The run has a warning before its command, and a summary after it.
fn start_run(standard_error: PipeWriter) -> Child {
    outgate("run --allow localhost -- sh -c")
        .arg("curl -so /dev/null a.example.com; touch ended; exit 7")
        .stderr(standard_error)
        .spawn()
        .unwrap()
}

#[test]
fn a_run_that_inspects_gives_a_warning_only_once() {
    test(|_| {
        let said = run("--download-only --allow localhost", "true").ok().err;
        assert_eq!(said.matches("forwards no port").count(), 1, "{said}");
    });
}

#[test]
fn a_run_ends_although_nobody_reads_its_summary() {
    test(|_| {
        let (_reader, writer) = full_pipe();
        assert_eq!(exit_code(&mut start_run(writer)), Some(7));
    });
}

#[test]
fn a_late_reader_gets_the_warning_and_then_the_whole_summary() {
    test(|_| {
        let (mut reader, writer) = full_pipe();
        let mut child = start_run(writer);
        eventually("the command has ended", || exists("ended"));
        let mut said = String::new();
        reader.read_to_string(&mut said).unwrap();
        assert_eq!(exit_code(&mut child), Some(7));

        let (_, rest) = said.split_once("forwards no port").unwrap();
        assert_contains(rest, "outgate: blocked 1 connection\n");
        assert!(rest.ends_with("--allow a.example.com:80\n"), "{rest}");
    });
}
