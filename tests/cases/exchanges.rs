//! What passes between an HTTP/1 client and an origin whose every byte the test chooses.

use std::net::TcpListener;

use rustix::process::Signal;

use crate::lab::client::{Client, status};
use crate::lab::*;

const ALLOW: &str = "--allow *.example.com";
const GET: &str = "GET http://www.example.com:9080/ HTTP/1.1\r\n\r\n";
const EXPECTING_PUT: &str = "PUT http://www.example.com:9080/ HTTP/1.1\r\n\
    Content-Length: 4\r\n\
    Expect: 100-continue\r\n\
    \r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

fn listen() -> TcpListener {
    TcpListener::bind((PUBLIC, 9080)).unwrap()
}

/// Sends `head` through the proxy. Returns the client, and the origin once that has read the head.
fn start_exchange(proxy: &Server, head: &str) -> (Client, Client) {
    let listener = listen();
    let mut client = Client::to(proxy.port);
    client.send(head);
    let mut origin = Client::accept(&listener);
    origin.head();
    (client, origin)
}

/// What a client gets if the origin answers with these fields and the body `ok`.
fn response_with(proxy: &Server, fields: &str) -> String {
    let (mut client, mut origin) = start_exchange(proxy, GET);
    origin.send(format!("HTTP/1.1 200 OK\r\n{fields}\r\nok"));
    client.response()
}

#[test]
fn an_origin_may_refuse_an_upload_before_it_is_sent() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        let (mut client, mut origin) = start_exchange(&proxy, EXPECTING_PUT);
        origin.send("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n");
        let head = client.head();
        assert_eq!(status(&head), 401);
        assert_contains(&head.to_lowercase(), "connection: close");
    });
}

#[test]
fn an_upload_continues_when_the_origin_says_so() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        let (mut client, mut origin) = start_exchange(&proxy, EXPECTING_PUT);
        origin.send("HTTP/1.1 100 Continue\r\n\r\n");
        assert_eq!(status(&client.head()), 100);
        client.send("body");
        assert_eq!(origin.take(4), b"body");
        origin.send(OK);
        assert_eq!(client.response(), OK);
    });
}

#[test]
fn a_client_that_tires_of_waiting_to_continue_may_send_its_body() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        let (mut client, mut origin) = start_exchange(&proxy, EXPECTING_PUT);
        client.send("body");
        assert_eq!(origin.take(4), b"body");
    });
}

#[test]
fn an_answer_arrives_although_the_origin_closes_in_the_middle_of_the_upload() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        let put =
            format!("PUT http://www.example.com:9080/ HTTP/1.1\r\nContent-Length: {BIG}\r\n\r\n");
        for _ in 0..10 {
            let (mut client, mut origin) = start_exchange(&proxy, &put);
            std::thread::scope(|scope| {
                scope.spawn(|| client.send(pattern()));
                origin.take(BIG / 16);
                origin.send("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n");
                drop(origin);
            });
            assert_eq!(status(&client.head()), 413);
        }
    });
}

#[test]
fn early_hints_arrive_before_the_response() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        let (mut client, mut origin) = start_exchange(&proxy, GET);
        let hints = "HTTP/1.1 103 Early Hints\r\nlink: </a.css>\r\n\r\n";
        origin.send(hints);
        assert_eq!(client.head(), hints);
        origin.send(OK);
        assert_eq!(client.response(), OK);
    });
}

#[test]
fn an_http10_client_gets_no_interim_response() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        let (mut client, mut origin) = start_exchange(&proxy, &GET.replace("1.1", "1.0"));
        origin.send("HTTP/1.1 103 Early Hints\r\n\r\n").send(OK);
        assert_eq!(status(&client.head()), 200);
    });
}

#[test]
fn many_and_large_fields_are_passed_on() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        let cookie = format!("Set-Cookie: a={}\r\n", "b".repeat(200));
        let fields = format!("{}Content-Length: 2\r\n", cookie.repeat(1000));
        let response = response_with(&proxy, &fields);
        assert_eq!(response.matches(&cookie).count(), 1000);
    });
}

#[test]
fn sloppy_fields_are_passed_on_in_their_correct_form() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        for (sloppy, correct) in [
            ("Content-Length : 2\r\n", "Content-Length: 2\r\n"),
            ("Content-Length: 2, 2\r\n", "Content-Length: 2\r\n"),
            (
                "Content-Length: 2\r\nContent-Length: 2\r\n",
                "Content-Length: 2\r\n",
            ),
            ("no colon\r\nContent-Length: 2\r\n", "Content-Length: 2\r\n"),
            (
                "A: b\r\n c\r\nContent-Length: 2\n",
                "A: b c\r\nContent-Length: 2\r\n",
            ),
        ] {
            let expected = format!("HTTP/1.1 200 OK\r\n{correct}\r\nok");
            let response = response_with(&proxy, sloppy);
            assert_eq!(response.to_lowercase(), expected.to_lowercase());
        }
    });
}

#[test]
fn a_response_with_two_different_lengths_is_a_502() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        let response = response_with(&proxy, "Content-Length: 2\r\nContent-Length : 1\r\n");
        assert_eq!(status(&response), 502);
    });
}

#[test]
fn raw_characters_in_urls_are_encoded_and_those_in_bodies_are_not() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        let post = "POST http://www.example.com/<a>?q=\"b\" HTTP/1.1\r\n\
            Content-Length: 8\r\n\
            \r\n\
            GET /<?\"";
        let mut client = Client::to(proxy.port);
        client.send(post.repeat(3));
        for _ in 0..3 {
            let response = client.response();
            assert_contains(&response, "reached POST /%3Ca%3E?q=%22b%22 ");
            assert_contains(&response, "body=8\n");
        }
    });
}

#[test]
fn a_malformed_request_gets_one_reply_that_explains_it() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        for malformed in [
            "GET http://www.example.com/a b HTTP/1.1\r\n\r\n",
            "GET http://www.example.com/ HTTP/1.1\r\nContent-Length: x\r\n\r\n",
            "GET http://www.example.com/ HTTP/1.1\r\nA : b\r\n\r\n",
        ] {
            let mut client = Client::to(proxy.port);
            client.send("GET http://www.example.com/ HTTP/1.1\r\n\r\n");
            assert_eq!(status(&client.response()), 200);
            let reply = client.send(malformed).response();
            assert_eq!(status(&reply), 400);
            assert_contains(&reply, "outgate could not serve");
            assert_eq!(client.rest(), "");
        }
    });
}

#[test]
fn an_inspected_tunnel_outlives_an_origin_that_tires_of_waiting() {
    test(|_| {
        let proxy = Server::start(&format!("{ALLOW} --download-only"));
        let listener = listen();
        for goodbye in ["", "HTTP/1.1 408 Request Timeout\r\n\r\n"] {
            let mut client = Client::tunnel(proxy.port, "www.example.com:9080");
            let mut tired = Client::accept(&listener);
            tired.send(goodbye).finish_sending();

            client.send("GET / HTTP/1.1\r\n\r\n");
            let mut origin = Client::accept(&listener);
            origin.head();
            origin.send(OK);
            assert_eq!(client.response(), OK);
        }
    });
}

#[test]
fn a_request_that_a_reload_cuts_is_logged_with_the_denial() {
    test(|_| {
        let half_a_response = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf";
        for (log, sent) in [("/srv/waiting", ""), ("/srv/reading", half_a_response)] {
            write_rules("/srv/policy", &[r#""www.example.com" = "allow""#]);
            let proxy = Server::start(&format!("--config /srv/policy --log {log}"));
            let (mut client, mut origin) = start_exchange(&proxy, GET);
            if !sent.is_empty() {
                origin.send(sent);
                client.head();
            }

            write_rules("/srv/next", &[r#""www.example.com" = "deny""#]);
            std::fs::rename("/srv/next", "/srv/policy").unwrap();
            signal(&proxy.child, Signal::HUP);
            eventually("the request is logged", || records(log).len() == 1);
            assert_eq!(records(log)[0]["reason"], "denylist");
        }
    });
}

#[test]
fn a_client_that_leaves_frees_an_origin_connection_that_is_stuck_in_its_upload() {
    test(|_| {
        let proxy = Server::start(ALLOW);
        let put = "PUT http://www.example.com:9080/ HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n";
        let (mut client, mut origin) = start_exchange(&proxy, put);
        client.0.set_nonblocking(true).unwrap();
        eventually("the origin's window is closed", || {
            // The write fails whenever the buffers are full.
            let _ = std::io::Write::write(&mut client.0, pattern());
            let sockets = sh("ss -Htno state established dport = :9080").ok();
            sockets.out.contains("persist")
        });

        // The proxy hears of the client's reset when it writes the response.
        socket2::SockRef::from(&client.0)
            .set_linger(Some(std::time::Duration::ZERO))
            .unwrap();
        drop(client);
        origin.send(OK);
        eventually("the origin connection is closed", || {
            sh("ss -Htn state established dport = :9080")
                .ok()
                .out
                .is_empty()
        });
    });
}
