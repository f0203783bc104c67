//! The TLS listener, and clients that are known by their certificates.

use crate::lab::named::*;
use crate::lab::tls::WITH_LAB_CA;
use crate::lab::*;

const BY_CERTIFICATE: &str = "
    clients.a = { certificate = 'a.corp.example', policy = 'a.toml' }
    clients.b = { certificate = 'spiffe://corp.example/b', policy = 'b.toml' }";

fn start(main: &str, flags: &str) -> Server {
    write_policies(main);
    write_certificates();
    serve(&format!("{TLS_LISTENER} {flags}"))
}

#[test]
fn a_name_in_its_certificate_identifies_a_client() {
    test(|_| {
        let _proxy = start(BY_CERTIFICATE, "");
        for (common_name, other_names, expected) in [
            ("a.corp.example", &[][..], "200 403"),
            ("c", &["c.corp.example", "A.corp.example"], "200 403"),
            ("c", &["spiffe://corp.example/b"], "403 200"),
            ("c", &["*.corp.example"], "403 403"),
        ] {
            let options = issue("client", common_name, other_names);
            assert_eq!(statuses(&options), expected, "{other_names:?}");
        }
        assert_eq!(statuses(OVER_TLS), "403 403");
    });
}

#[test]
fn a_certificate_from_another_authority_is_refused() {
    test(|_| {
        let _proxy = start(BY_CERTIFICATE, "--allow b.example.com");
        assert_eq!(statuses(&issue("real", "a.corp.example", &[])), "200 200");
        assert_eq!(statuses(&self_sign("forged", "a.corp.example")), "000 000");
        eventually("the failure is logged", || {
            read("/srv/log").contains("tls-failed")
        });
    });
}

#[test]
fn a_certificate_of_two_clients_is_refused() {
    test(|_| {
        let _proxy = start(BY_CERTIFICATE, "");
        let options = issue("both", "a.corp.example", &["spiffe://corp.example/b"]);
        sh(&format!("curl -s {options} a.example.com")).says(0, &["the names of two clients"]);
    });
}

#[test]
fn a_password_works_over_tls_without_a_certificate() {
    test(|_| {
        let main = "[clients.a]
            listener = 'tls:127.0.0.1:3443'
            password_variable = 'PASSWORD'
            policy = 'a.toml'";
        let _proxy = start(main, "");
        assert_eq!(statuses(&format!("{OVER_TLS} -U a:{PASSWORD}")), "200 403");
        assert_eq!(statuses(&format!("{PLAIN} -U a:{PASSWORD}")), "403 403");
    });
}

#[test]
fn every_kind_of_tunnel_carries_its_bytes_over_tls() {
    test(|_| {
        for flags in [String::new(), format!("--download-only {WITH_LAB_CA}")] {
            let _proxy = start("", &format!("--allow a.example.com {flags}"));
            for scheme in ["http", "https"] {
                let curl = format!("curl -sSfp {OVER_TLS} -o /srv/big");
                sh(&format!("{curl} {scheme}://a.example.com/big")).ok();
                assert!(
                    std::fs::read("/srv/big").unwrap() == pattern(),
                    "{scheme} {flags}"
                );
            }
        }
    });
}

#[test]
fn tls_to_the_proxy_does_not_count_as_tls_to_the_origin() {
    test(|lab| {
        let main = "credentials.TOKEN = { hosts = ['a.example.com'], placeholder = 'stand-in' }";
        let _proxy = start(main, &format!("--allow a.example.com {WITH_LAB_CA}"));
        let curl = format!("curl -s {OVER_TLS} -H 'Authorization: Bearer stand-in'");
        for options in ["", "--proxytunnel"] {
            let ran = sh(&format!("{curl} {options} http://a.example.com"));
            ran.says(0, &["only over verified TLS"]);
        }
        sh(&format!("{curl} https://a.example.com")).ok();
        assert_eq!(lab.authorizations(), ["Bearer real-token"]);
    });
}

#[test]
fn a_tls_listener_and_its_files_need_each_other() {
    test(|_| {
        write_certificates();
        issue("other", "other", &[]);
        let listen = "--listen tls:127.0.0.1:3443";
        let certificate = "--tls-cert /srv/proxy.pem";
        for (flags, cause) in [
            (listen.to_owned(), "needs --tls-cert"),
            (
                format!("{certificate} --tls-key /srv/proxy.key"),
                "add --listen tls:",
            ),
            (
                format!("{listen} {certificate} --tls-key /srv/other.key"),
                "does not go with",
            ),
            (
                TLS_LISTENER.replace("ca.pem", "ca.key"),
                "not a PEM certificate",
            ),
        ] {
            Ran::of(&mut outgate(&format!("serve {flags}"))).says(2, &[cause]);
        }
    });
}
