//! The log of connections.

use std::fs::File;

use crate::lab::client::{Client, get};
use crate::lab::*;

const LOG: &str = "/srv/log";
const LOGGING: &str = "--allow *.example.com --log /srv/log";

#[track_caller]
fn await_one_record() {
    eventually("one record is written", || records(LOG).len() == 1);
}

/// Asserts that tunnels work although `log` takes no records, and that the loss is reported.
#[track_caller]
fn assert_blocks_nothing(log: &str) {
    /// Their records are more than a pipe holds.
    const TUNNELS: usize = 600;
    let mut proxy = Server::start(&format!("--allow *.example.com --log {log}"));
    for _ in 0..TUNNELS {
        assert!(Client::tunnel(proxy.port, "www.example.com:7").echoes());
    }
    proxy.stop();
    eventually("the loss is reported", || proxy.said().contains(" lost "));
}

#[test]
fn a_tunnel_that_is_open_at_the_end_gets_one_exact_record() {
    test(|_| {
        let mut proxy = Server::start(&format!("{LOGGING} --drain 0"));
        let mut tunnel = Client::tunnel(proxy.port, "www.example.com:7");
        assert!(tunnel.echoes());
        proxy.stop();

        let records = records(LOG);
        assert_eq!(records.len(), 1, "{records:?}");
        let record = &records[0];
        assert_eq!(record["protocol"], "connect");
        assert_eq!(record["host"], "www.example.com");
        assert_eq!(record["port"], 7);
        assert_eq!(record["decision"], "allow");
        assert_eq!(record["reason"], "allowlist");
        assert_eq!(record["rule"], "*.example.com");
        assert_eq!(record["address"], PUBLIC);
        assert_eq!(record["sent"], 4);
        assert_eq!(record["received"], 4);
    });
}

#[test]
fn a_record_has_the_path_but_no_password_query_or_field() {
    test(|_| {
        let proxy = Server::start(LOGGING);
        let url = "http://me:hunter2@www.example.com/path?key=hunter2";
        get(proxy.port, url, "Authorization: hunter2\r\n");
        await_one_record();
        assert_contains(&read(LOG), "/path");
        assert_lacks(&read(LOG), "hunter2");
    });
}

#[test]
fn a_log_that_is_moved_away_is_started_again() {
    test(|_| {
        let mut proxy = Server::start(LOGGING);
        get(proxy.port, "http://www.example.com/before", "");
        await_one_record();
        std::fs::rename(LOG, "/srv/rotated").unwrap();
        get(proxy.port, "http://www.example.com/after", "");
        proxy.stop();

        assert_eq!(records(LOG).len(), 1);
        assert_contains(&read(LOG), "/after");
        assert_contains(&read("/srv/rotated"), "/before");
    });
}

#[test]
fn a_full_disk_blocks_nothing_and_the_loss_is_reported() {
    test(|_| assert_blocks_nothing("/dev/full"));
}

#[test]
fn a_reader_that_is_stuck_blocks_nothing_and_the_loss_is_reported() {
    test(|_| {
        sh("mkfifo /srv/stuck").ok();
        // Opening a FIFO for both directions does not wait for the other end.
        let reader = File::options().read(true).write(true).open("/srv/stuck");
        let _never_read = reader.unwrap();
        assert_blocks_nothing("/srv/stuck");
    });
}
