//! Under `--download-only`, a write never reaches the origin.

use crate::lab::client::{Client, status};
use crate::lab::*;

const DOWNLOAD_ONLY: &str = "--allow *.example.com --download-only";
/// The control's flags.
const UNLIMITED: &str = "--allow *.example.com";
const GIT_FETCH: &str = "Content-Type: application/x-git-upload-pack-request";

/// With these options for curl, a download works and three kinds of upload fail, at each origin.
#[track_caller]
fn assert_only_downloads_pass(lab: &Lab, options: &str) {
    for origin in [
        "https://www.example.com",
        "https://www.example.com:8443",
        "http://www.example.com",
    ] {
        let script = format!(
            "curl -sS {options} {origin}/down
            curl -s {options} -d x {origin}/up
            curl -s {options} -X GET -d x {origin}/up
            curl -s {options} -X PUT {origin}/up"
        );
        let expected = [
            "reached GET",
            "blocked 3 connections",
            "POST /up: only downloads",
        ];
        run(DOWNLOAD_ONLY, &script).says(0, &expected);
    }
    assert_lacks(&lab.hits().join("\n"), "/up");

    let upload = format!("curl -sS {options} -d x https://www.example.com/up");
    run(UNLIMITED, &upload).says(0, &["reached POST"]);
}

#[test]
fn only_downloads_pass_over_http2() {
    at_each_level(|lab| {
        assert_only_downloads_pass(lab, "");
        assert_contains(&lab.hits()[0], "HTTP/2");
    });
}

#[test]
fn only_downloads_pass_over_http1() {
    at_each_level(|lab| assert_only_downloads_pass(lab, "--http1.1"));
}

#[test]
fn only_downloads_pass_when_captured() {
    at_each_level(|lab| assert_only_downloads_pass(lab, "--noproxy '*'"));
}

#[test]
fn only_downloads_pass_through_socks() {
    at_each_level(|lab| assert_only_downloads_pass(lab, "--socks5-hostname ${http_proxy#http://}"));
}

#[test]
fn only_downloads_pass_when_plain_http_is_tunnelled() {
    at_each_level(|lab| assert_only_downloads_pass(lab, "--proxytunnel"));
}

#[test]
fn a_refused_upload_gets_its_403_while_it_is_still_being_sent() {
    at_each_level(|_| {
        write("/srv/small", &pattern()[..100_000]);
        write("/srv/large", pattern());
        for options in [
            "--http2 --data-binary @/srv/small",
            "--http2 -T /srv/large",
            "--http1.1 -H Expect: -T /srv/large",
        ] {
            let curl = format!("curl -sS {options} https://www.example.com/up");
            let script = format!("for i in $(seq 20); do {curl} || exit; done");
            let ran = run(DOWNLOAD_ONLY, &script).ok();
            assert_eq!(ran.out.matches("only downloads").count(), 20, "{options}");
        }
    });
}

#[test]
fn a_connection_carries_on_after_a_refused_upload() {
    at_each_level(|_| {
        let proxy = Server::start(DOWNLOAD_ONLY);
        let mut client = Client::to(proxy.port);
        let head = format!("PUT http://www.example.com/ HTTP/1.1\r\nContent-Length: {BIG}\r\n\r\n");
        client.send(head).send(pattern());
        assert_eq!(status(&client.response()), 403);
        client.send("GET http://www.example.com/ HTTP/1.1\r\n\r\n");
        assert_eq!(status(&client.response()), 200);
    });
}

#[test]
fn a_large_download_arrives_whole() {
    at_each_level(|_| {
        let script = "curl -s https://www.example.com/big | wc -c";
        run(DOWNLOAD_ONLY, script).says(0, &[&BIG.to_string()]);
    });
}

#[test]
fn a_git_fetch_passes_although_it_is_a_post() {
    at_each_level(|_| {
        let url = "https://www.example.com/a/git-upload-pack";
        let script = format!("curl -sS -d x -H '{GIT_FETCH}' {url}");
        run(DOWNLOAD_ONLY, &script).says(0, &["reached POST"]);
    });
}

#[test]
fn a_git_archive_passes_although_it_is_a_post() {
    at_each_level(|_| {
        let content_type = "Content-Type: application/x-git-upload-archive-request";
        let url = "https://www.example.com/a/git-upload-archive";
        let script = format!("curl -sS -d x -H '{content_type}' {url}");
        run(DOWNLOAD_ONLY, &script).says(0, &["reached POST"]);
    });
}

#[test]
fn a_git_fetch_with_a_second_content_type_is_refused() {
    at_each_level(|_| {
        let proxy = Server::start(DOWNLOAD_ONLY);
        let post = |fields: &str| {
            let url = "http://www.example.com/a/git-upload-pack";
            let request = format!("POST {url} HTTP/1.1\r\n{fields}\r\n\r\n");
            status(&Client::to(proxy.port).send(request).head())
        };
        let two_types = format!("{GIT_FETCH}\r\nContent-Type: text/plain");
        assert_eq!(post(GIT_FETCH), 200);
        assert_eq!(post(&two_types), 403);
    });
}

#[test]
fn a_tunnel_that_does_not_carry_http_is_closed() {
    at_each_level(|_| {
        let is_echoed = |flags| {
            let proxy = Server::start(flags);
            let mut tunnel = Client::tunnel(proxy.port, "www.example.com:7");
            tunnel.send([0]).gets_a_reply()
        };
        assert!(!is_echoed(DOWNLOAD_ONLY));
        assert!(is_echoed(UNLIMITED));
    });
}

#[test]
fn an_upgrade_is_refused() {
    at_each_level(|_| {
        let status_of_an_upgrade = |flags| {
            let proxy = Server::start(flags);
            let request = "GET http://www.example.com:8080/ HTTP/1.1\r\n\
                Connection: Upgrade\r\n\
                Upgrade: websocket\r\n\
                \r\n";
            status(&Client::to(proxy.port).send(request).head())
        };
        assert_eq!(status_of_an_upgrade(DOWNLOAD_ONLY), 403);
        assert_eq!(status_of_an_upgrade(UNLIMITED), 101);
    });
}
