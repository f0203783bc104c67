//! How `serve` tells its named clients apart by address, listener and password.

use crate::lab::client::{Client, get, status};
use crate::lab::named::*;
use crate::lab::*;

const BY_PASSWORD: &str = "
    [clients.a]
    password_variable = 'PASSWORD'
    policy = 'a.toml'
    [clients.b]
    password_variable = 'PASSWORD'
    policy = 'b.toml'";
const BY_PASSWORD_AND_ADDRESS: &str = "
    [clients.a]
    password_variable = 'PASSWORD'
    from = ['10.9.0.1']
    policy = 'a.toml'";

#[test]
fn an_address_identifies_a_client() {
    test(|_| {
        write_policies(
            "clients.a = { from = ['10.9.0.0/30'], policy = 'a.toml' }
            clients.b = { from = ['10.9.0.4/30'], policy = 'b.toml' }",
        );
        let _proxy = serve("--allow-client 10.9.0.0/24");
        let from = |address| statuses(&format!("{PLAIN} --interface {address}"));
        assert_eq!(from("10.9.0.3"), "200 403");
        assert_eq!(from("10.9.0.4"), "403 200");
        assert_eq!(from("10.9.0.8"), "403 403");
    });
}

#[test]
fn a_listener_identifies_a_client_and_its_bridges() {
    test(|_| {
        write_policies(
            "clients.a = { listener = '127.0.0.1:3129', policy = 'a.toml' }
            clients.b = { listener = 'unix:b.sock', policy = 'b.toml', max_connections = 1 }",
        );
        let mut proxy = serve("--listen 127.0.0.1:3129 --listen unix:/srv/b.sock");
        proxy.await_line("b.sock");
        assert_eq!(statuses("-x 127.0.0.1:3129"), "200 403");
        assert_eq!(statuses(PLAIN), "403 403");

        let bridge = "outgate bridge --socket /srv/b.sock --listen 127.0.0.1:3130";
        sh(&format!("{bridge} -- curl -s b.example.com")).says(0, &["reached"]);
    });
}

#[test]
fn a_password_identifies_a_client() {
    test(|_| {
        write_policies(BY_PASSWORD);
        let _proxy = serve("");
        for way in [PLAIN, "-p -x 127.0.0.1:3128", "-x socks5h://127.0.0.1:3128"] {
            let fetch = |user| {
                let curl = format!("curl -s {way} -U {user}:{PASSWORD}");
                sh(&format!("{curl} a.example.com b.example.com")).out
            };
            assert_contains(&fetch("a"), "host=a.example.com");
            assert_lacks(&fetch("a"), "host=b.example.com");
            assert_contains(&fetch("b"), "host=b.example.com");
        }
    });
}

#[test]
fn a_wrong_login_is_refused_even_where_anybody_may_go() {
    test(|lab| {
        write_policies(BY_PASSWORD);
        let _proxy = serve("--allow *.example.com");
        for wrong in ["a:wrong", "a:", &format!("c:{PASSWORD}")] {
            assert_eq!(statuses(&format!("{PLAIN} -U {wrong}")), "407 407");
            sh(&format!("curl -sSp {PLAIN} -U {wrong} a.example.com")).says(56, &["407"]);
            let socks = format!("curl -sS -x socks5h://127.0.0.1:3128 -U {wrong} a.example.com");
            sh(&socks).says(97, &["rejected"]);
        }
        assert_eq!(lab.hits().len(), 0);
        assert_eq!(statuses(PLAIN), "200 200");
    });
}

#[test]
fn a_password_counts_only_where_the_rest_of_its_entry_fits() {
    test(|_| {
        write_policies(BY_PASSWORD_AND_ADDRESS);
        let _proxy = serve("--allow-client 10.9.0.0/24");
        let from = |address| statuses(&format!("{PLAIN} -U a:{PASSWORD} --interface {address}"));
        assert_eq!(from("10.9.0.1"), "200 403");
        assert_eq!(from("10.9.0.2"), "403 403");
    });
}

#[test]
fn only_the_log_tells_a_login_from_elsewhere_from_a_wrong_one() {
    test(|_| {
        let bare = "[clients.b]\npassword_variable = 'PASSWORD'";
        write_policies(&format!("{BY_PASSWORD_AND_ADDRESS}\n{bare}"));
        let mut proxy = serve("");
        for way in [PLAIN, "-x socks5h://127.0.0.1:3128"] {
            let answer = |user| sh(&format!("curl -s {way} -U {user}:{PASSWORD} a.example.com"));
            assert_eq!(answer("a").out, answer("nobody").out);
        }
        proxy.stop();
        let log = read("/srv/log");
        assert_eq!(log.matches("may not log in from this address").count(), 2);
        assert_eq!(log.matches("password for the proxy is wrong").count(), 2);
    });
}

#[test]
fn a_stranger_cannot_try_passwords() {
    test(|_| {
        write_policies(BY_PASSWORD);
        let _proxy = serve("--allow-client 10.9.0.1");
        for way in [PLAIN, "-x socks5h://127.0.0.1:3128"] {
            let answer = |address, password| {
                let options = format!("{way} -U a:{password} --interface {address}");
                let ran = sh(&format!("curl -sS {options} a.example.com"));
                ran.out + &ran.err
            };
            assert_ne!(answer("10.9.0.1", PASSWORD), answer("10.9.0.1", "wrong"));
            assert_eq!(answer("10.9.0.2", PASSWORD), answer("10.9.0.2", "wrong"));
        }
    });
}

#[test]
fn a_client_that_waits_for_a_challenge_gets_one() {
    test(|_| {
        write_policies(BY_PASSWORD_AND_ADDRESS);
        let _proxy = serve("--allow-client 10.9.0.0/24");
        let curl = format!("curl -s {PLAIN} --proxy-anyauth -U a:{PASSWORD} --interface 10.9.0.1");
        for url in ["http://a.example.com", "https://a.example.com"] {
            sh(&format!("{curl} {url}")).says(0, &["reached"]);
        }
    });
}

#[test]
fn a_challenge_has_a_reason_of_its_own_and_drafts_no_rule() {
    test(|_| {
        write_policies(BY_PASSWORD);
        let mut proxy = serve("");
        assert_eq!(connect(Client::to(PORT), "a.example.com:7", "").0, 407);
        assert_eq!(status(&get(PORT, "http://www.example.com/", "")), 403);
        proxy.stop();
        assert_eq!(records("/srv/log")[0]["reason"], "login-required");

        let draft = sh("outgate policy --config /srv/main.toml --from-log /srv/log");
        draft.says(0, &["www.example.com", "asked for a login"]);
        draft.never_says("a.example.com");
    });
}

#[test]
fn a_password_alone_challenges_the_tunnels_that_a_login_could_open() {
    test(|_| {
        write_policies(BY_PASSWORD);
        let _proxy = serve("--allow www.example.com --deny ads.example.com");
        let curl = format!("curl -s {PLAIN} --proxy-anyauth -U a:{PASSWORD}");
        sh(&format!("{curl} https://a.example.com")).says(0, &["reached"]);
        for (host, expected) in [("www", 200), ("ads", 403), ("a", 407)] {
            let (head, _) = Client::connect(PORT, &format!("{host}.example.com:7"));
            assert_eq!(status(&head), expected, "{head}");
        }
    });
}

#[test]
fn each_plain_request_is_judged_by_its_own_login() {
    test(|_| {
        write_policies(BY_PASSWORD);
        let _proxy = serve("");
        let mut client = Client::to(PORT);
        for (fields, expected) in [(login("a"), 200), (String::new(), 403), (login("b"), 403)] {
            let request = format!("GET http://a.example.com/ HTTP/1.1\r\n{fields}\r\n");
            assert_eq!(status(&client.send(request).response()), expected);
        }
        let (status, mut tunnel) = connect(client, "a.example.com:7", &login("a"));
        assert_eq!(status, 200);
        assert!(tunnel.echoes());
    });
}

#[test]
fn a_login_is_neither_forwarded_nor_logged() {
    test(|_| {
        write_policies(BY_PASSWORD);
        let mut proxy = serve("");
        let fields = format!("X-Control: seen\r\n{}", login("a"));
        let head_at_origin = get(PORT, "http://a.example.com:8080/", &fields);
        assert_contains(&head_at_origin, "X-Control");
        assert_lacks(&head_at_origin, "Basic");
        // Here the password is also given as the user.
        assert_eq!(
            status(&get(PORT, "http://a.example.com/", &login(PASSWORD))),
            407
        );
        proxy.stop();

        let written = read("/srv/log") + &proxy.said();
        assert_contains(&written, "bad-login");
        assert_lacks(&written, PASSWORD);
        assert_lacks(&written, "Basic");
    });
}

#[test]
fn the_log_and_the_metrics_name_the_client() {
    test(|_| {
        write_policies(r#"clients.'a "team"' = { from = ['127.0.9.1'], policy = 'a.toml' }"#);
        let mut proxy = serve("--admin 127.0.0.1:9128");
        let mut tunnel = connect(Client::from("127.0.9.1", PORT), "a.example.com:7", "").1;
        assert!(tunnel.echoes());
        connect(Client::from("127.0.9.1", PORT), "b.example.com:7", "");
        Client::connect(PORT, "a.example.com:7");

        for sample in [
            r#"decision="deny",reason="unlisted",identity="a \"team\""} 1"#,
            r#"decision="deny",reason="unlisted"} 1"#,
            r#"outgate_client_open_connections{identity="a \"team\""} 1"#,
        ] {
            eventually(sample, || get(9128, "/metrics", "").contains(sample));
        }
        drop(tunnel);
        proxy.stop();
        let records = records("/srv/log");
        assert_eq!(records[0]["identity"], r#"a "team""#);
        assert!(records[1]["identity"].is_null());
    });
}

#[test]
fn two_entries_that_could_be_one_client_are_refused() {
    test(|_| {
        let check = |second| {
            write_policies(&format!(
                "clients.a.from = ['10.0.0.0/8']\nclients.b.from = ['{second}']"
            ));
            Ran::of(&mut outgate("check --config /srv/main.toml example.com"))
        };
        check("11.1.0.0/16").says(1, &["not in the allowlist"]);
        check("10.1.0.0/16").says(2, &["main.toml:2", "both \"b\" and \"a\"", "main.toml:1"]);
    });
}

#[test]
fn an_entry_that_could_never_fit_stops_the_proxy() {
    test(|_| {
        for (entry, cause) in [
            ("listener = '127.0.0.1:3129'", "none of this proxy's"),
            ("password_variable = 'UNSET'", "is not set"),
        ] {
            write_policies(&format!("[clients.a]\n{entry}"));
            Ran::of(&mut outgate("serve --config /srv/main.toml")).says(2, &["main.toml:1", cause]);
        }
    });
}

#[test]
fn a_doubtful_entry_gets_a_warning() {
    test(|_| {
        let said = |entry: &str| {
            write_policies(&format!("[clients.a]\n{entry}"));
            let flags = "--allow-client 10.1.0.0/16 --max-connections 100";
            let mut proxy = serve(&format!("{flags} --listen unix:/srv/a.sock"));
            proxy.await_line("listening on unix:");
            proxy.said()
        };
        let sound = "from = ['10.0.0.0/8', '10.1.2.3', '127.0.0.2']\nmax_connections = 100";
        assert_lacks(&said(sound), "warning");
        for (entry, doubt) in [
            ("from = '10.2.0.0/16'", "outside --allow-client"),
            (
                "from = '10.1.2.3'\nlistener = 'unix:a.sock'",
                "remove `from`",
            ),
            (
                "from = '10.1.2.3'\nmax_connections = 101",
                "above --max-connections",
            ),
            ("certificate = 'a.pem'", "looks like a file"),
            ("certificate = 'CN=a.corp.example'", "what follows CN="),
            ("certificate = '*.corp.example'", "no wildcard"),
        ] {
            assert_contains(&said(entry), doubt);
        }
    });
}

#[test]
fn ranges_that_a_comma_joins_are_explained() {
    test(|_| {
        let ranges = "10.1.0.0/16,10.2.0.0/16";
        sh(&format!("outgate serve --allow-client {ranges}")).says(2, &["repeat the flag"]);
        write_policies(&format!("clients.a.from = '{ranges}'"));
        sh("outgate serve --config /srv/main.toml").says(2, &["write a list"]);
    });
}
