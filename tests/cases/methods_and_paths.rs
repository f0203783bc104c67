//! A rule's limits on methods and paths cannot be sidestepped.

use crate::lab::client::status_of;
use crate::lab::tls::WITH_LAB_CA;
use crate::lab::*;

/// Starts a proxy that lets `api.example.com` take only a GET under `/v1/`.
fn start_proxy() -> Server {
    let rules = [
        r#""*.example.com" = "allow""#,
        r#""api.example.com" = { action = "allow", methods = ["get"], paths = ["/v1/**"] }"#,
    ];
    write_rules("/srv/policy", &rules);
    Server::start(&format!("--config /srv/policy {WITH_LAB_CA}"))
}

fn curl(proxy: &Server, arguments: &str) -> String {
    let port = proxy.port;
    sh(&format!(
        "curl -s --path-as-is -x 127.0.0.1:{port} {arguments}"
    ))
    .out
}

/// Each of `requests` is a path on the limited host, with any options for curl after it.
#[track_caller]
fn assert_blocked(lab: &Lab, requests: &[&str]) {
    let proxy = start_proxy();
    for request in requests {
        let reply = curl(&proxy, &format!("https://api.example.com{request}"));
        assert!(reply.contains("outgate blocked"), "{request}: {reply}");
    }
    assert_eq!(lab.hits().len(), 0);
    assert_contains(&curl(&proxy, "https://api.example.com/v1/a"), "reached");
}

/// The status of a POST to `host`, under these rules, with unlisted hosts let through.
fn post_under(rules: &[&str], host: &str) -> u16 {
    write_rules("/srv/policy", rules);
    let proxy = Server::start("--config /srv/policy --unlisted report");
    status_of(proxy.port, "POST", &format!("http://{host}/"))
}

#[test]
fn an_allowed_path_arrives_with_its_escapes() {
    test(|_| {
        let reply = curl(&start_proxy(), "https://api.example.com/v1/@scope%2fname");
        assert_contains(&reply, "reached");
        assert_contains(&reply, "/v1/@scope%2fname");
    });
}

#[test]
fn another_path_is_refused_however_it_is_spelled() {
    test(|lab| assert_blocked(lab, &["/v2", "/v1/../v2", "/v1/%2e%2e/v2", "/v1/..;/v2"]));
}

#[test]
fn another_method_is_refused_also_as_an_override() {
    test(|lab| assert_blocked(lab, &["/v1/a -X DELETE", "/v1/a -H 'X-HTTP-Method: PUT'"]));
}

#[test]
fn a_host_field_for_another_site_is_refused() {
    test(|lab| assert_blocked(lab, &["/v1/a -H 'Host: www.example.com'"]));
}

#[test]
fn a_tunnel_to_an_unlimited_host_cannot_front_for_a_limited_one() {
    test(|lab| {
        let proxy = start_proxy();
        let fronted = |url: &str| curl(&proxy, &format!("--connect-to ::www.example.com: {url}"));
        assert_eq!(fronted("https://api.example.com/v2"), "");
        assert_eq!(lab.hits().len(), 0);
        assert_contains(&fronted("https://other.example.com/v2"), "reached");
    });
}

#[test]
fn a_limited_address_rule_does_not_open_its_address_for_a_name() {
    test(|_| {
        let host = "private.example.com";
        let name = r#""private.example.com" = "allow""#;
        let address = r#""10.9.0.10" = "allow""#;
        let limited_address = r#""10.9.0.10" = { action = "allow", methods = ["GET"] }"#;
        assert_eq!(post_under(&[name, address], host), 200);
        assert_eq!(post_under(&[name, limited_address], host), 403);
    });
}

#[test]
fn a_range_rule_does_not_open_its_addresses_for_an_unlisted_name() {
    test(|_| {
        let range = r#""10.9.0.0/24" = "allow""#;
        assert_eq!(post_under(&[range], "private.example.com"), 403);
        assert_eq!(post_under(&[range], "10.9.0.10"), 200);
    });
}

#[test]
fn a_short_name_does_not_escape_the_limits_of_its_full_name() {
    test(|_| {
        let plain = r#""wiki.corp.example.com" = "allow""#;
        let limited = r#""wiki.corp.example.com" = { action = "allow", methods = ["GET"] }"#;
        assert_eq!(post_under(&[plain], "wiki"), 200);
        assert_eq!(post_under(&[limited], "wiki"), 403);
    });
}

#[test]
fn a_short_name_passes_when_its_full_name_has_the_same_limits() {
    test(|_| {
        let every_host = r#""*" = { action = "allow", methods = ["POST"] }"#;
        assert_eq!(post_under(&[every_host], "wiki"), 200);
    });
}
