//! The TLS listener, and clients that are known by their certificates.

use crate::lab::client::Client;
use crate::lab::named::*;
use crate::lab::tls::WITH_LAB_CA;
use crate::lab::*;

const BY_CERTIFICATE: &str = "
    clients.a = { certificate = 'a.corp.example', policy = 'a.toml' }
    clients.b = { certificate = 'spiffe://corp.example/b', policy = 'b.toml' }";
/// What `openssl x509 -req` makes when it is given no extensions.
const VERSION_1: &str = "-----BEGIN CERTIFICATE-----
MIIBFTCBvAIULnH3i4nm8QdzmXK6Ndf+IrJ95uswCgYIKoZIzj0EAwIwDTELMAkG
A1UEAwwCY2EwHhcNMjYxMjMwMjM1NDU5WhcNMjcwMTI5MjM1NDU5WjAOMQwwCgYD
VQQDDANvbGQwWTATBgcqhkjOPQIBBggqhkjOPQMBBwNCAAQDpkltVRC+d26+73xs
tJTs8yq7WKUUYIkmVk2naA0uxcL3IxkyGrhFWqEVKwN9EAClYqwsSEGcquF8Ixik
sZSTMAoGCCqGSM49BAMCA0gAMEUCIBR4a+Q/8a9Bi249ab+cSKOJInDatIPlzmEk
yzDrHYPcAiEAlqHNDuXdlrPPZ8ftxmjZPfRwY5wWoVK9s9GdTDjertg=
-----END CERTIFICATE-----";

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
fn a_certificate_that_fits_no_entry_is_named_in_the_refusal_and_the_log() {
    test(|_| {
        let mut proxy = start(BY_CERTIFICATE, "");
        let fetch = |options| sh(&format!("curl -s {options} b.example.com"));
        fetch(issue("known", "a.corp.example", &[])).never_says("Your certificate");
        let odd = issue("odd", "C\x1b", &["long.corp.example", &"x".repeat(1000)]);
        fetch(odd).says(
            0,
            &[r#"Your certificate, for "C\u{1b}, long.corp.example, x"#],
        );
        proxy.stop();

        let records = records("/srv/log");
        assert!(records[0]["unknown_certificate"].is_null());
        let names = records[1]["unknown_certificate"].as_str().unwrap();
        assert!(names.starts_with("C\x1b, long.corp.example, x"), "{names}");
        assert_eq!(names.len(), 256);
    });
}

#[test]
fn the_log_says_in_words_why_a_handshake_failed() {
    test(|_| {
        let _proxy = start(BY_CERTIFICATE, "");
        let await_cause = |cause| eventually(cause, || read("/srv/log").contains(cause));
        statuses("-x http://127.0.0.1:3443");
        await_cause("its proxy URL must begin with https://");
        Client::to(3443).send("PROXY UNKNOWN\r\n").head();
        await_cause("--proxy-protocol");
        statuses(&self_sign("forged", "a.corp.example"));
        await_cause("no CA in --client-ca has signed it");
        statuses(&format!(
            "{OVER_TLS} --proxy-cert /srv/ca.pem --proxy-key /srv/ca.key"
        ));
        await_cause("it is marked as a CA");
    });
}

#[test]
fn a_certificate_of_version_1_is_explained() {
    test(|_| {
        write("/srv/old.pem", VERSION_1);
        write_certificates();
        let flags = TLS_LISTENER.replace("proxy.pem", "old.pem");
        let parts = ["--tls-cert /srv/old.pem", "not of X.509 version 3"];
        Ran::of(&mut outgate(&format!("serve {flags}"))).says(2, &parts);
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
                "--tls-key /srv/other.key: the certificate does not go with the key",
            ),
            (
                TLS_LISTENER.replace("ca.pem", "ca.key"),
                "--client-ca /srv/ca.key: the clients' authority cannot be used: it is not a PEM",
            ),
        ] {
            Ran::of(&mut outgate(&format!("serve {flags}"))).says(2, &[cause]);
        }
    });
}
