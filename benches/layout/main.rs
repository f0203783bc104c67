//! Records which functions a start runs, and writes them to the list that `build.rs` reads.
//!
//! It needs `nm` and an x86-64 processor. The list serves every architecture.
#![allow(clippy::unwrap_used)]

#[path = "../../tests/lab/mod.rs"]
mod lab;
mod patterns;
mod tracer;

use std::collections::BTreeSet;
use std::process::Command;

use self::lab::client::{self, Client};
use self::lab::{Ran, Server};

const LIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/layout.txt");
const MAX_SECONDS: u32 = 120;
/// The first argument of this program when it is the tracer.
const TRACE: &str = "trace";
const POLICY: &str = "[network.domains]
'*.example.com' = 'allow'
'**.example.net' = 'allow'
'example.org' = 'allow'
'blocked.example.com' = 'deny'
";
/// Settings that many homes have.
const HOME_FILES: [(&str, &str); 4] = [
    (".npmrc", "; a comment\nregistry=https://npm.example.com/\n"),
    (".config/pip/pip.conf", "[global]\ntimeout = 60\n"),
    (".cargo/config.toml", "[build]\njobs = 2\n"),
    (".ssh/config", "Host example.com\n"),
];

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [role, record, command @ ..] = &arguments[..]
        && role == TRACE
    {
        tracer::run(command, record);
    } else if lab::is_inside() {
        print_list();
    } else {
        let list = Ran::of(&mut lab::again(MAX_SECONDS)).ok().out;
        std::fs::write(LIST, list).unwrap();
        println!("wrote {LIST}");
    }
}

/// What `serve` needs comes first and by itself, because a proxy stays in memory.
fn print_list() {
    let _lab = lab::Lab::start();
    lab::write("/srv/policy.toml", POLICY);
    let for_serve = functions_of_serve();
    let for_run = functions_of_run();
    for pattern in &for_serve {
        println!("{pattern}");
    }
    println!();
    for pattern in for_run.difference(&for_serve) {
        println!("{pattern}");
    }
}

/// A proxy that has carried a tunnel and a plain request.
fn functions_of_serve() -> BTreeSet<String> {
    let record = "/srv/serve.txt";
    let words = "serve --config /srv/policy.toml --listen 127.0.0.1:0";
    let server = Server::of(&mut traced(record, words));
    assert!(Client::tunnel(server.port, "www.example.com:7").echoes());
    let status = client::status_of(server.port, "GET", "http://www.example.com/");
    assert_eq!(status, 200);
    drop(server);
    patterns_in(record)
}

/// A command that does nothing, in a repository.
fn functions_of_run() -> BTreeSet<String> {
    let record = "/srv/run.txt";
    for (name, content) in HOME_FILES {
        lab::write(format!("{}/{name}", lab::HOME), content);
    }
    lab::sh("git init --quiet").ok();
    Ran::of(&mut traced(record, "run --config /srv/policy.toml -- true")).ok();
    patterns_in(record)
}

/// `outgate` with these `words`, under a tracer that writes to `record`.
fn traced(record: &str, words: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([TRACE, record]).arg(lab::real_binary());
    command.args(words.split_whitespace());
    command
}

fn patterns_in(record: &str) -> BTreeSet<String> {
    lab::read(record).lines().map(patterns::of).collect()
}
