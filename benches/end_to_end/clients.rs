//! What named clients cost, and whether one client's load reaches another.

use std::io::BufReader;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::lab::client::Client;
use crate::lab::named::{self, MAIN, PORT, login};
use crate::lab::{self, Server};
use crate::load::{self, ECHO};
use crate::table::Table;

const CLIENTS: usize = 1000;
const LISTED_NAMES: usize = 100_000;
const LIMIT: usize = 200;
/// How often the client that is at its limit asks for one more tunnel.
const RETRY_EVERY: Duration = Duration::from_millis(1);
const SAMPLES: usize = 2000;

/// A main policy, and what the measured client sends with each CONNECT.
struct Setup {
    policy: String,
    fields: String,
}

pub(crate) fn measure() {
    many_clients();
    beside_a_full_client();
}

/// Every setup has the same long deny list, which the clients must share.
fn many_clients() {
    let names = (0..LISTED_NAMES).map(|number| format!("host{number}.example.net\n"));
    lab::write("/srv/denied", names.collect::<String>());
    lab::write_rules("/srv/own.toml", &["'*.example.com' = 'allow'"]);
    let list = "network.deny_lists = ['denied']\n";
    let with = |identified_by: &str| {
        format!(
            "{list}{}clients.last = {{ {identified_by}, policy = 'own.toml' }}",
            other_clients()
        )
    };
    let by_address = Setup {
        policy: with("from = ['127.0.0.1']"),
        fields: String::new(),
    };
    let by_password = Setup {
        policy: with("password_variable = 'PASSWORD'"),
        fields: login("last"),
    };
    let none = |fields: &str| Setup {
        policy: format!("{list}include.config = ['own.toml']"),
        fields: fields.to_owned(),
    };

    for (how, setup) in [("address", by_address), ("password", by_password)] {
        let control = none(&setup.fields);
        let setups = [("named", setup), ("none", control)];
        let title =
            format!("{CLIENTS} named clients with a file each, this one known by its {how}");
        let table = Table::new(&title, &setups).with_rounds(9);
        table.row("tunnels/s", |setup| {
            let _proxy = start(&setup.policy);
            load::tunnels_with(PORT, &setup.fields)
        });
        table.row("MiB at the start", |setup| {
            start(&setup.policy).resident_kib() as f64 / 1024.0
        });
    }
}

/// They are known in turn by a range, a password and a certificate.
fn other_clients() -> String {
    let mut entries = String::new();
    for number in 1..CLIENTS {
        let rule = format!("'*.team{number}.example.org' = 'allow'");
        lab::write_rules(&format!("/srv/teams/{number}.toml"), &[&rule]);
        let identified_by = match number % 3 {
            0 => format!(
                "from = ['10.{}.{}.0/{}']",
                number / 256,
                number % 256,
                24 + number % 8
            ),
            1 => "password_variable = 'PASSWORD'".to_owned(),
            _ => format!("certificate = 'team{number}.example.org'"),
        };
        entries += &format!(
            "clients.team{number} = {{ {identified_by}, policy = 'teams/{number}.toml' }}\n"
        );
    }
    entries
}

fn start(policy: &str) -> Server {
    lab::write(MAIN, policy);
    let mut command = lab::outgate(&format!("serve --config {MAIN}"));
    Server::of(command.env("PASSWORD", named::PASSWORD))
}

/// What the other client does meanwhile.
#[derive(PartialEq)]
enum Neighbour {
    /// It holds all its tunnels, and keeps asking for more.
    Retrying,
    /// It only holds them.
    Full,
    Absent,
}

fn beside_a_full_client() {
    let policy = format!(
        "include.config = ['own.toml']
        clients.full = {{ password_variable = 'PASSWORD', max_connections = {LIMIT} }}
        clients.timed = {{ password_variable = 'PASSWORD' }}"
    );
    let neighbours = [
        ("retrying", Neighbour::Retrying),
        ("at its limit", Neighbour::Full),
        ("absent", Neighbour::Absent),
    ];
    let title = "one client's time to open and use a tunnel, by what another client does";
    let table = Table::new(title, &neighbours).with_rounds(9);
    for (unit, percentile) in [("median µs", 50), ("99th percentile µs", 99)] {
        table.row(unit, |neighbour| {
            let _proxy = start(&policy);
            let times = times_beside(neighbour);
            times[SAMPLES * percentile / 100].as_secs_f64() * 1e6
        });
    }
}

/// Gives the times in order, with the shortest first.
fn times_beside(neighbour: &Neighbour) -> Vec<Duration> {
    let mut held = Vec::new();
    while *neighbour != Neighbour::Absent && held.len() < LIMIT {
        held.push(named::tunnel_as("full", ECHO));
    }
    let is_done = AtomicBool::new(false);
    let mut times = Vec::new();
    std::thread::scope(|scope| {
        if *neighbour == Neighbour::Retrying {
            scope.spawn(|| retry_until(&is_done));
        }
        let fields = login("timed");
        for _ in 0..SAMPLES {
            let began = Instant::now();
            assert!(load::tunnel_with(PORT, ECHO, &fields).echoes());
            times.push(began.elapsed());
        }
        is_done.store(true, Ordering::Relaxed);
    });
    times.sort();
    times
}

fn retry_until(is_done: &AtomicBool) {
    let request = format!("CONNECT {ECHO} HTTP/1.1\r\n{}\r\n", login("full"));
    while !is_done.load(Ordering::Relaxed) {
        let mut client = Client::to(PORT);
        client.send(&request);
        load::read_head(&mut BufReader::new(&client.0), 503).unwrap();
        std::thread::sleep(RETRY_EVERY);
    }
}
