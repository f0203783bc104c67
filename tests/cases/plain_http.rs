//! Plain HTTP requests to the proxy.

use super::rules::RULES;
use crate::lab::client::{Client, get, status};
use crate::lab::*;

/// Sends a request for each host at once, on one connection, and then reads the responses.
///
/// Each has a `Host` field for a denied site, which the proxy must replace with the URL's host.
fn pipeline<const N: usize>(client: &mut Client, hosts: [&str; N]) -> [String; N] {
    for host in hosts {
        let url = format!("http://{host}.example.com/");
        let request = format!("GET {url} HTTP/1.1\r\nHost: blocked.example.com\r\n\r\n");
        client.send(request);
    }
    hosts.map(|_| client.response())
}

/// The port that the origin saw the request come from.
fn source_port(response: &str) -> &str {
    let (_, rest) = response.split_once("from=").unwrap();
    rest.split(' ').next().unwrap()
}

#[test]
fn each_request_on_a_connection_is_judged() {
    test(|_| {
        let proxy = Server::start(RULES);
        let responses = pipeline(&mut Client::to(proxy.port), ["www", "blocked", "www"]);
        assert_eq!(responses.map(|response| status(&response)), [200, 403, 200]);
    });
}

#[test]
fn each_request_on_a_connection_goes_to_the_host_in_its_url() {
    test(|_| {
        let proxy = Server::start(RULES);
        let [www, other] = pipeline(&mut Client::to(proxy.port), ["www", "other"]);
        assert_contains(&www, "host=www.example.com at=192.175.48.10");
        assert_contains(&other, "host=other.example.com at=192.175.48.11");
    });
}

#[test]
fn the_connection_to_an_origin_is_kept() {
    test(|_| {
        let proxy = Server::start(RULES);
        let hosts = ["www", "other", "blocked", "www"];
        let [first, _, _, again] = pipeline(&mut Client::to(proxy.port), hosts);
        assert_eq!(source_port(&first), source_port(&again));
    });
}

#[test]
fn a_chunked_body_arrives() {
    test(|_| {
        let proxy = Server::start(RULES);
        let request = "POST http://www.example.com/ HTTP/1.1\r\n\
            Transfer-Encoding: chunked\r\n\
            \r\n\
            3\r\nabc\r\n\
            0\r\n\r\n";
        assert_contains(&Client::to(proxy.port).send(request).response(), "body=3");
    });
}

#[test]
fn an_https_url_is_fetched() {
    test(|_| {
        let proxy = Server::start(RULES);
        assert_contains(&get(proxy.port, "https://www.example.com/", ""), "reached");
    });
}

#[test]
fn a_connect_may_follow_plain_requests() {
    test(|_| {
        let proxy = Server::start(RULES);
        let mut client = Client::to(proxy.port);
        pipeline(&mut client, ["www", "blocked"]);
        client.send("CONNECT www.example.com:7 HTTP/1.1\r\n\r\n");
        assert_eq!(status(&client.head()), 200);
        assert!(client.echoes());
    });
}

#[test]
fn the_path_and_the_query_arrive_as_they_were_sent() {
    test(|_| {
        let proxy = Server::start(RULES);
        let url = "http://www.example.com:8080/@a%2fb/../c?d='%2F'";
        let seen = get(proxy.port, url, "Connection: close\r\n");
        assert_contains(&seen, "GET /@a%2fb/../c?d='%2F' HTTP/1.1");
    });
}

#[test]
fn fields_meant_for_the_proxy_are_dropped() {
    test(|_| {
        let proxy = Server::start(RULES);
        let fields = "Proxy-Authorization: x\r\n\
            Connection: x-hop, close\r\n\
            X-Hop: 1\r\n\
            X-Kept: 1\r\n";
        let seen = get(proxy.port, "http://www.example.com:8080/", fields);
        assert_contains(&seen, "X-Kept");
        assert_lacks(&seen, "Proxy-");
        assert_lacks(&seen, "X-Hop");
    });
}

#[test]
fn a_field_is_dropped_however_connection_lists_it() {
    test(|_| {
        let proxy = Server::start(RULES);
        let fields = "Connection: Keep-Alive,\tX-ONE ,,\r\n\
            Connection: x-two,close\r\n\
            Keep-Alive: timeout=5\r\n\
            x-one: 1\r\n\
            X-Two: 1\r\n\
            X-Kept: 1\r\n";
        let seen = get(proxy.port, "http://www.example.com:8080/", fields);
        assert_contains(&seen, "X-Kept");
        for dropped in ["timeout=5", "x-one", "X-Two"] {
            assert_lacks(&seen, dropped);
        }
    });
}

#[test]
fn an_upgrade_passes_with_its_first_bytes() {
    test(|_| {
        let proxy = Server::start(RULES);
        let request = "GET http://www.example.com:8080/ HTTP/1.1\r\n\
            Connection: Upgrade\r\n\
            Upgrade: websocket\r\n\
            \r\n";
        let mut client = Client::to(proxy.port);
        assert_eq!(status(&client.send(request).head()), 101);
        assert_eq!(client.take(5), b"early");
        assert!(client.echoes());
    });
}

#[test]
fn a_client_that_has_finished_sending_still_gets_its_response() {
    test(|_| {
        let proxy = Server::start(RULES);
        let mut client = Client::to(proxy.port);
        client.send("GET http://www.example.com/slow HTTP/1.1\r\n\r\n");
        client.finish_sending();
        assert_contains(&client.rest(), "reached");
    });
}
