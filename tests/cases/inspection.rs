//! Tunnels that outgate opens up to see each request.

use crate::lab::client::Client;
use crate::lab::*;

#[test]
fn a_host_that_opts_out_keeps_its_own_certificate() {
    test(|_| {
        let rules = [
            r#""*.example.com" = "allow""#,
            r#""pinned.example.com" = { action = "allow", inspect = false }"#,
        ];
        write_rules("/srv/policy", &rules);
        let flags = "--config /srv/policy --download-only";
        // This client trusts the origins' root, and not outgate's.
        let curl = "curl -s --cacert /srv/ca.pem";
        run(flags, &format!("{curl} https://pinned.example.com/")).ok();
        run(flags, &format!("{curl} https://www.example.com/")).says(60, &["does not trust"]);
    });
}

#[test]
fn a_bad_certificate_is_a_502_that_says_why() {
    test(|_| {
        let flags = "--allow example.org --download-only";
        run(flags, "curl -si https://example.org/").says(0, &[" 502", "not valid for name"]);
    });
}

#[test]
fn a_tunnel_may_be_opened_before_it_is_needed() {
    test(|_| {
        let proxy = Server::start("--allow *.example.com --download-only");
        let mut early = Client::tunnel(proxy.port, "early.example.com:80");
        let mut late = Client::tunnel(proxy.port, "late.example.com:80");
        let request = "GET / HTTP/1.1\r\n\r\n";
        assert_contains(&late.send(request).response(), "reached");
        assert_contains(&early.send(request).response(), "reached");
    });
}
