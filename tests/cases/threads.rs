//! One thread has another scheduler than several. The other tests get only the one that suits the machine.

use crate::lab::client::{Client, status_of};
use crate::lab::*;

const COUNTS: [&str; 2] = ["1", "3"];

#[test]
fn a_run_is_served_and_recorded_with_any_number_of_threads() {
    at_each_level(|_| {
        for count in COUNTS {
            let log = format!("/srv/{count}.jsonl");
            let mut command = outgate(&format!("run --allow www.example.com --log {log} -- sh -c"));
            command.env("TOKIO_WORKER_THREADS", count);
            command.arg(
                "curl -so /dev/null -w '%{http_code} ' www.example.com -o /dev/null a.example.com",
            );
            assert_eq!(Ran::of(&mut command).ok().out, "200 403 ", "{count}");
            assert_eq!(records(&log).len(), 2, "{count}");
        }
    });
}

#[test]
fn a_daemon_serves_and_drains_with_any_number_of_threads() {
    test(|_| {
        for count in COUNTS {
            let mut command = outgate("serve --listen 127.0.0.1:0 --allow www.example.com");
            let mut proxy = Server::of(command.env("TOKIO_WORKER_THREADS", count));
            assert_eq!(status_of(proxy.port, "GET", "http://a.example.com/"), 403);

            let mut idle = Client::to(proxy.port);
            idle.send("GET http://www.example.com/ HTTP/1.1\r\n\r\n");
            assert_contains(&idle.response(), "200 OK");
            signal(&proxy.child, rustix::process::Signal::TERM);
            assert_eq!(idle.rest(), "", "{count}");
            assert!(proxy.child.wait().unwrap().success(), "{count}");
        }
    });
}
