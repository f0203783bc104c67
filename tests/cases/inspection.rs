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

/// A run with these flags inspects some hosts, and not all.
const PARTLY_INSPECTED: &str = "--download-only --allow localhost:5432";

fn certificates_in(variable: &str) -> usize {
    certificates_under(PARTLY_INSPECTED, variable)
}

/// How many certificates the file that `variable` names has, in a run with these flags.
fn certificates_under(flags: &str, variable: &str) -> usize {
    let script = format!("grep -c 'BEGIN CERTIFICATE' \"${variable}\"");
    run(flags, &script).ok().out.trim().parse().unwrap()
}

#[test]
fn npm_gets_only_the_runs_ca_if_every_host_is_inspected() {
    test(|_| {
        let count = |flags: &str| certificates_under(flags, "npm_config_cafile");
        assert_eq!(count("--download-only --allow *.example.com"), 1);
        let pinned = r#""pinned.example.com" = { action = "allow", inspect = false }"#;
        write_rules("/srv/policy", &[pinned]);
        assert!(count("--download-only --config /srv/policy") > 2);
        assert!(count(PARTLY_INSPECTED) > 2);
    });
}

#[test]
fn a_variable_that_names_roots_gains_only_the_runs_ca() {
    at_each_level(|_| {
        // The lab sets the first to its one root, and leaves the second unset.
        assert_eq!(certificates_in("SSL_CERT_FILE"), 2);
        assert!(certificates_in("CURL_CA_BUNDLE") > 2);

        let rules = [
            r#""*.example.com" = "allow""#,
            r#""pinned.example.com" = { action = "allow", inspect = false }"#,
        ];
        write_rules("/srv/policy", &rules);
        let urls = "https://www.example.com/ https://pinned.example.com/";
        let script = format!("curl -sf --fail-early --cacert $SSL_CERT_FILE {urls}");
        run("--config /srv/policy --download-only", &script).ok();
    });
}

#[test]
fn npm_keeps_the_systems_roots_unless_its_cafile_replaces_them() {
    test(|_| {
        let count_with = |settings: &str| {
            write("/srv/home/.npmrc", settings);
            certificates_in("npm_config_cafile")
        };
        assert_eq!(count_with("cafile=/srv/ca.pem\n"), 2);
        assert!(count_with("") > 2);
        assert!(count_with("cafile=/srv/missing.pem\n") > 2);
        assert!(count_with("//npm.example.com/:cafile=/srv/ca.pem\n") > 2);

        write(".npmrc", "cafile=/etc/ssl/certs/ca-certificates.crt\n");
        assert!(count_with("cafile=/srv/ca.pem\n") > 2);
    });
}

#[test]
fn a_program_that_heeds_only_its_settings_or_else_a_variable_trusts_the_runs_ca() {
    at_each_level(|_| {
        write("/srv/home/.npmrc", "fund=false\ncafile=/srv/ca.pem\n");
        // This is how bun finds its roots.
        let script = r#"grep fund ~/.npmrc; roots=$(sed -n s/cafile=//p ~/.npmrc)
            curl -sf --cacert "${roots:-$NODE_EXTRA_CA_CERTS}" https://www.example.com/"#;
        run("--allow *.example.com --download-only", script).says(0, &["fund=false", "reached"]);
        run("--allow *.example.com", "cat ~/.npmrc").says(0, &["cafile=/srv/ca.pem"]);

        let original = || run("--download-only", "cat /srv/home/.npmrc");
        original().says(0, &["fund=false"]);
        write(
            "/srv/home/.npmrc",
            "cafile=/srv/ca.pem\n//example.org/:_authToken=hunter2\n",
        );
        original().never_says("hunter2");
    });
}

#[test]
fn the_users_cafile_overrides_that_of_an_installation_of_npm() {
    test(|_| {
        let count = || {
            let script = "grep -c 'BEGIN CERTIFICATE' $npm_config_cafile";
            let mut command = outgate(&format!("run {PARTLY_INSPECTED} -- sh -c"));
            command.arg(script).env("NPM_CONFIG_PREFIX", "/srv/node");
            Ran::of(&mut command)
                .ok()
                .out
                .trim()
                .parse::<usize>()
                .unwrap()
        };
        // Another installation may be the one that runs, and that one has the system's roots.
        write("/srv/node/etc/npmrc", "cafile=/srv/ca.pem\n");
        assert!(count() > 2);

        let system = "cafile=/etc/ssl/certs/ca-certificates.crt\n";
        write("/srv/node/etc/npmrc", system);
        write("/srv/home/.npmrc", "cafile=/srv/ca.pem\n");
        assert_eq!(count(), 2);
    });
}
