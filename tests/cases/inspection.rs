//! Download-only access, limits on requests, and brokered credentials.

use std::time::Duration;

use crate::lab::client::{Client, get, status};
use crate::lab::*;

#[test]
fn download_only_holds_on_every_way_in() {
    test(|lab| {
        let flags = "--allow *.example.com --download-only";
        for way in [
            "",
            "--http1.1",
            "--noproxy '*'",
            "--socks5-hostname ${http_proxy#http://}",
            "--proxytunnel",
        ] {
            for url in [
                "https://www.example.com",
                "https://www.example.com:8443",
                "http://www.example.com",
            ] {
                let script = format!(
                    "curl -sS {way} {url}/a; for how in '-d x' '-X GET -d x' '-X PUT'; do curl -s {way} $how {url}/up; done"
                );
                run(flags, &script).says(
                    0,
                    &[
                        "reached GET",
                        "blocked 3 connections",
                        "POST /up: only downloads",
                    ],
                );
            }
        }
        assert!(
            lab.hits().iter().all(|hit| !hit.contains("/up"))
                && lab.hits().iter().any(|hit| hit.contains("HTTP/2"))
        );
        run(
            "--allow *.example.com",
            "curl -sS -d x https://www.example.com/up",
        )
        .says(0, &["reached POST"]);
        run(flags, "curl -sS -d x -H 'Content-Type: application/x-git-upload-pack-request' https://www.example.com/a/git-upload-pack")
            .says(0, &["reached POST"]);
        run(flags, "curl -s https://www.example.com/big | wc -c").says(0, &[&BIG.to_string()]);
        let proxy = Server::start(flags);
        assert!(
            !Client::tunnel(proxy.port, "www.example.com:7")
                .send([0])
                .echoes()
        );
        assert_eq!(
            status(&get(
                proxy.port,
                "http://www.example.com:8080/",
                "Connection: Upgrade\r\nUpgrade: websocket\r\n"
            )),
            403
        );
    });
}

#[test]
fn methods_and_paths_cannot_be_sidestepped() {
    test(|lab| {
        write(
            "/srv/policy",
            r#"[network.domains]
            "*.example.com" = "allow"
            "api.example.com" = { action = "allow", methods = ["get"], paths = ["/v1/**"] }
            "pinned.example.com" = { action = "allow", inspect = false }"#,
        );
        let proxy =
            Server::start("--config /srv/policy --ca-cert /srv/ca.pem --ca-key /srv/ca.key");
        let curl = |words: &str| {
            sh(&format!(
                "curl -s --path-as-is -x 127.0.0.1:{} {words}",
                proxy.port
            ))
            .out
        };
        assert!(curl("https://api.example.com/v1/@scope%2fname").contains("/v1/@scope%2fname"));
        for words in [
            "v2",
            "v1/../v2",
            "v1/%2e%2e/v2",
            "v1/..;/v2",
            "v1/a -X DELETE",
            "v1/a -H 'Host: www.example.com'",
            "v1/a -H 'X-HTTP-Method: PUT'",
        ] {
            assert!(
                curl(&format!("https://api.example.com/{words}")).contains("outgate blocked"),
                "{words}"
            );
        }
        let fronted = |host| {
            curl(&format!(
                "--connect-to ::www.example.com: https://{host}.example.com/v2"
            ))
        };
        assert_eq!((fronted("api"), lab.hits().len()), (String::new(), 1));
        assert!(fronted("other").contains("reached"));

        let with_lab_roots = "curl -s --cacert /srv/ca.pem https://$0.example.com/";
        run(
            "--config /srv/policy --download-only",
            &with_lab_roots.replace("$0", "pinned"),
        )
        .ok();
        run(
            "--config /srv/policy --download-only",
            &with_lab_roots.replace("$0", "www"),
        )
        .says(60, &["does not trust"]);
    });
}

#[test]
fn a_bad_certificate_is_a_502_that_says_why() {
    test(|_| {
        run(
            "--allow example.org --download-only",
            "curl -si https://example.org/",
        )
        .says(0, &[" 502", "not valid for name"])
    });
}

#[test]
fn a_credential_reaches_only_its_host_and_never_the_command() {
    test(|lab| {
        let inside = |flags: &str, script: &str| {
            Ran::of(
                outgate(&format!("run --allow *.example.com {flags} -- sh -c"))
                    .arg(script)
                    .env("T", "hunter2hunter2"),
            )
        };
        let flags = "--credential T=pkg.example.com --log /srv/log";
        let uses = r#"curl -si -H "Authorization: Bearer $T" https://pkg.example.com/ https://www.example.com/ http://pkg.example.com/
            curl -si -u "me:$T" https://pkg.example.com/; curl -si -H 'Authorization: Bearer mine' https://pkg.example.com/"#;
        let search =
            "env; cat /proc/*/environ /proc/*/cmdline; grep -rs hunter /srv /tmp /dev/outgate";
        let ran = inside(flags, &format!("{uses}; {search}; true"));
        ran.says(
            0,
            &[
                "blocked 2 connections",
                "only over verified TLS",
                "other than the placeholder",
            ],
        );
        let sent: Vec<_> = lab
            .hits()
            .iter()
            .map(|hit| hit.split("auth=").nth(1).unwrap().to_owned())
            .collect();
        assert!(
            sent.len() == 3
                && sent[0] == "Bearer hunter2hunter2"
                && sent[1].starts_with("Bearer outgate_"),
            "{sent:?}"
        );
        assert_eq!(sent[2], "Basic bWU6aHVudGVyMmh1bnRlcjI=");
        let seen = ran.out + &ran.err + &read("/srv/log");
        assert!(!seen.contains("hunter2") && !seen.contains("bWU6aHVu"));
        assert!(inside("", search).out.contains("hunter2"));
    });
}

#[test]
fn a_token_in_the_users_settings_is_brokered_for_downloads() {
    test(|lab| {
        write(
            "/srv/home/.npmrc",
            "//pkg.example.com/:_authToken=hunter2\n",
        );
        write(
            "/srv/home/.config/pip/pip.conf",
            "[global]\nindex-url = https://me:hunter2@pip.example.com/simple\n",
        );
        write(
            "/srv/home/.cargo/config.toml",
            "[registries.own]\nindex = \"sparse+https://cargo.example.com/\"\n",
        );
        write(
            "/srv/home/.cargo/credentials.toml",
            "[registries.own]\ntoken = \"hunter2\"\n",
        );
        let script = r#"npm="Authorization: Bearer $(cut -d= -f2 ~/.npmrc)"
            curl -s -H "$npm" https://pkg.example.com/; curl -s -X PUT -H "$npm" https://pkg.example.com/
            curl -s $(grep -o 'https.*' ~/.config/pip/pip.conf)
            curl -s -H "Authorization: $(grep -o 'outgate_[0-9a-f]*' ~/.cargo/credentials.toml)" https://cargo.example.com/
            ! grep -rs hunter2 ~"#;
        run("--allow *.example.com", script).says(0, &["for downloads only"]);
        let sent: Vec<_> = lab
            .hits()
            .iter()
            .map(|hit| hit.split("auth=").nth(1).unwrap().to_owned())
            .collect();
        assert_eq!(
            sent,
            ["Bearer hunter2", "", "Basic bWU6aHVudGVyMg==", "hunter2"]
        );
    });
}

#[test]
fn a_reload_cuts_inspected_http2_streams() {
    test(|_| {
        let rule = |host| {
            format!("\"{host}.example.com\" = {{ action = \"allow\", methods = [\"GET\"] }}\n")
        };
        write(
            "/srv/policy",
            format!("[network.domains]\n{}{}", rule("a"), rule("b")),
        );
        let proxy =
            Server::start("--config /srv/policy --ca-cert /srv/ca.pem --ca-key /srv/ca.key");
        for host in ["a", "b"] {
            let curl = format!(
                "curl -sv --http2 -x 127.0.0.1:{} https://{host}.example.com/silent",
                proxy.port
            );
            sh(&format!("({curl}; echo ended) >/srv/{host} 2>&1 &"));
            eventually("the request is sent", || {
                read(format!("/srv/{host}")).contains("GET /silent HTTP/2")
            });
        }
        // The origin does not tell when the request has reached it.
        std::thread::sleep(Duration::from_secs(1));
        write("/srv/policy", format!("[network.domains]\n{}", rule("a")));
        eventually("b is cut", || read("/srv/b").contains("ended"));
        assert!(!read("/srv/a").contains("ended"));
    });
}

#[test]
fn a_quiet_inspected_tunnel_lasts_until_it_is_revoked() {
    test(|_| {
        write(
            "/srv/policy",
            "[network.domains]\n\"*.example.com\" = \"allow\"\n",
        );
        let proxy = Server::start("--config /srv/policy --download-only --log /srv/log");
        let [mut quiet, mut revoked, mut stalled] = ["quiet", "revoked", "stalled"]
            .map(|host| Client::tunnel(proxy.port, &format!("{host}.example.com:80")));
        assert_eq!(stalled.send("GE").rest(), "");
        eventually("the stalled one is denied", || {
            read("/srv/log").contains("not-inspectable")
        });
        assert!(
            quiet
                .send("GET / HTTP/1.1\r\n\r\n")
                .response()
                .contains("reached")
        );
        write("/srv/policy", "[network.domains]\n");
        eventually("the revoked one is denied", || {
            read("/srv/log").contains("unlisted")
        });
        assert_eq!(
            (
                revoked.rest(),
                read("/srv/log").matches("not-inspectable").count()
            ),
            (String::new(), 1)
        );
    });
}

#[test]
fn limits_hold_under_another_name_for_the_host() {
    test(|_| {
        let post = |rules: &str, host: &str| {
            write("/srv/policy", format!("[network.domains]\n{rules}"));
            let proxy = Server::start("--config /srv/policy --unlisted report");
            status(
                &Client::to(proxy.port)
                    .send(format!("POST http://{host}/ HTTP/1.1\r\n\r\n"))
                    .head(),
            )
        };
        let rule = |host, methods| format!("\"{host}\" = {{ action = \"allow\"{methods} }}\n");
        let (reads, posts, name) = (
            ", methods = [\"GET\"]",
            ", methods = [\"POST\"]",
            "private.example.com",
        );
        assert_eq!(post(&(rule(name, "") + &rule("10.9.0.10", "")), name), 200);
        assert_eq!(
            post(&(rule(name, "") + &rule("10.9.0.10", reads)), name),
            403
        );
        assert_eq!(post(&rule("10.9.0.0/24", ""), name), 403);
        assert_eq!(post(&rule("wiki.corp.example.com", ""), "wiki"), 200);
        assert_eq!(post(&rule("wiki.corp.example.com", reads), "wiki"), 403);
        assert_eq!(
            post(&rule("*", posts), "wiki"),
            200,
            "both names have the same limits"
        );
    });
}

#[test]
fn a_git_fetch_has_one_content_type() {
    test(|_| {
        let proxy = Server::start("--allow *.example.com --download-only");
        let fetch = "POST http://www.example.com/a/git-upload-pack HTTP/1.1\r\nContent-Type: application/x-git-upload-pack-request";
        let post = |more| {
            status(
                &Client::to(proxy.port)
                    .send(format!("{fetch}\r\n{more}\r\n"))
                    .head(),
            )
        };
        assert_eq!(["", "Content-Type: text/plain\r\n"].map(post), [200, 403]);
    });
}

#[test]
fn check_judges_the_query_and_a_failed_lookup_is_not_a_denial() {
    test(|_| {
        let check = |words: &str| {
            Ran::of(&mut outgate(&format!(
                "check --allow *.example.com {words}"
            )))
        };
        let refs = "--download-only https://www.example.com/a/info/refs?service=git";
        check(&format!("{refs}-upload-pack")).says(0, &["allow"]);
        check(&format!("{refs}-receive-pack#top")).says(1, &["only downloads"]);
        check("--resolve missing.example.com")
            .says(0, &["allow", "not resolved: the name does not exist"]);
        check("--resolve private.example.com").says(1, &["deny", "private address"]);
    });
}
