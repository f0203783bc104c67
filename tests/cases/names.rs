//! Names resolve as the machine's C library resolves them.

use std::net::Ipv4Addr;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RData;

use crate::lab::client::{Client, get, status_of};
use crate::lab::nameserver::{Nameserver, Say};
use crate::lab::*;

const FIRST: &str = "127.0.0.11";
const SECOND: &str = "127.0.0.12";
const BOTH_SERVERS: &str = "nameserver 127.0.0.11\nnameserver 127.0.0.12\n";
/// The origin answers on these too, and says which address was dialled.
const ONE: &str = "192.175.48.21";
const TWO: &str = "192.175.48.22";
const AS_WRITTEN: &str = "192.175.48.23";

fn use_settings(text: impl AsRef<[u8]>) {
    write("/srv/resolv.conf", text);
}

/// `db` and `db.team` exist as they are written, and under the domains `one` and `two`.
fn start_with_search_domains() -> Nameserver {
    Nameserver::start(FIRST, |name| match name {
        "db" | "db.team" => Say::address(AS_WRITTEN),
        "db.one" | "db.team.one" | "only.team.one" => Say::address(ONE),
        "db.two" | "db.team.two" => Say::address(TWO),
        "db.failing" => Say::Code(ResponseCode::ServFail),
        "db.refusing" => Say::Code(ResponseCode::Refused),
        "db.empty" => Say::Records(Vec::new()),
        _ => Say::ABSENT,
    })
}

/// The address that a new proxy dials for `name`, if any. `variables` are a shell's assignments.
fn dialled(variables: &str, name: &str) -> Option<String> {
    let script = format!("{variables} exec outgate serve --listen 127.0.0.1:0 --allow {name}");
    let proxy = Server::of(std::process::Command::new("sh").args(["-c", &script]));
    let reply = get(proxy.port, &format!("http://{name}/"), "");
    let (_, rest) = reply.split_once(" at=")?;
    rest.split(' ').next().map(str::to_owned)
}

#[track_caller]
fn assert_both_find(variables: &str, name: &str, expected: Option<&str>) {
    let case = format!(
        "{name} with {variables:?} and {:?}",
        sh("cat /etc/resolv.conf").out
    );
    let by_libc = sh(&format!(
        "{variables} getent -s 'hosts:files dns' ahostsv4 {name}"
    ))
    .out;
    assert_eq!(by_libc.split_whitespace().next(), expected, "libc: {case}");
    assert_eq!(dialled(variables, name).as_deref(), expected, "{case}");
}

#[test]
fn search_domains_are_tried_in_the_c_librarys_order() {
    test(|_| {
        start_with_search_domains();
        for (settings, name, expected) in [
            ("search one two", "db", Some(ONE)),
            ("search none empty failing two", "db", Some(TWO)),
            ("search refusing two", "db", Some(AS_WRITTEN)),
            ("search one\ndomain two", "db", Some(TWO)),
            ("domain two\nsearch one", "db", Some(ONE)),
            ("search . one", "db", Some(AS_WRITTEN)),
            ("search ~odd two.", "db", Some(TWO)),
            ("search none", "db", Some(AS_WRITTEN)),
            ("search none\noptions no-tld-query", "db", None),
            ("search one\noptions ndots:0", "db", Some(AS_WRITTEN)),
            ("search one", "db.team", Some(AS_WRITTEN)),
            ("search one", "only.team", Some(ONE)),
            ("search one\noptions novel ndots:2", "db.team", Some(ONE)),
        ] {
            use_settings(format!("nameserver {FIRST}\n{settings}\n"));
            assert_both_find("", name, expected);
        }
    });
}

#[test]
fn the_resolvers_variables_override_its_file() {
    test(|_| {
        start_with_search_domains();
        use_settings(format!("nameserver {FIRST}\nsearch one\n"));
        assert_both_find("LOCALDOMAIN='none two'", "db", Some(TWO));
        assert_both_find("LOCALDOMAIN=", "db", Some(AS_WRITTEN));
        assert_both_find("RES_OPTIONS=ndots:2", "db.team", Some(ONE));
    });
}

#[test]
fn untidy_files_are_read() {
    test(|_| {
        start_with_search_domains();
        use_settings(b"# caf\xe9\nnameserver nonsense\nnameserver 127.11\nsearch caf\xe9 two\n");
        write(
            "/srv/hosts",
            b"# caf\xe9\r\nodd line\r\n192.175.48.21 main.test Alias\r\n",
        );
        assert_both_find("", "db", Some(TWO));
        assert_both_find("", "alias", Some(ONE));
    });
}

#[test]
fn search_domains_play_no_part_in_the_hosts_file() {
    test(|_| {
        start_with_search_domains();
        use_settings(format!("nameserver {FIRST}\nsearch one\noptions ndots:5\n"));
        write("/srv/hosts", format!("{TWO} db.one db.team\n"));
        assert_both_find("", "db", Some(ONE));
        assert_both_find("", "db.team", Some(TWO));
    });
}

#[test]
fn the_next_server_is_asked_only_after_a_failure() {
    test(|_| {
        Nameserver::start(FIRST, |name| match name {
            "known.test" => Say::address(ONE),
            "failing.test" => Say::Code(ResponseCode::ServFail),
            "refused.test" => Say::Code(ResponseCode::Refused),
            "silent.test" => Say::Nothing,
            _ => Say::ABSENT,
        });
        let second = Nameserver::start(SECOND, |_| Say::address(TWO));
        use_settings(format!("{BOTH_SERVERS}search .\n"));
        assert_both_find("", "known.test", Some(ONE));
        assert_both_find("", "absent.test", None);
        assert!(second.names().is_empty());
        assert_both_find("", "failing.test", Some(TWO));
        assert_both_find("", "refused.test", Some(TWO));
        assert_both_find("RES_OPTIONS=timeout:2", "silent.test", Some(TWO));
    });
}

#[test]
fn a_fourth_server_is_never_asked() {
    test(|_| {
        Nameserver::start(FIRST, |_| Say::address(ONE));
        let closed = "nameserver 127.0.0.21\nnameserver 127.0.0.22\n";
        use_settings(format!("{closed}nameserver {FIRST}\n"));
        assert_both_find("", "a.test", Some(ONE));
        use_settings(format!(
            "{closed}nameserver 127.0.0.23\nnameserver {FIRST}\n"
        ));
        assert_both_find("", "a.test", None);
    });
}

#[test]
fn attempts_says_how_often_a_server_is_asked() {
    test(|_| {
        let server = Nameserver::start(FIRST, |_| Say::Code(ResponseCode::ServFail));
        use_settings(format!(
            "nameserver {FIRST}\nsearch .\noptions attempts:3\n"
        ));
        assert_eq!(dialled("", "a.test"), None);
        assert_eq!(server.names(), ["a.test"; 3]);
    });
}

#[test]
fn rotate_spreads_lookups_over_the_servers() {
    test(|_| {
        let first = Nameserver::start(FIRST, |_| Say::address(ONE));
        let second = Nameserver::start(SECOND, |_| Say::address(TWO));
        use_settings(format!("{BOTH_SERVERS}options rotate\n"));
        let proxy = Server::start("--allow *.test");
        for url in ["http://a.test/", "http://b.test/"] {
            assert_eq!(status_of(proxy.port, "GET", url), 200);
        }
        assert_eq!(first.names(), ["a.test"]);
        assert_eq!(second.names(), ["b.test"]);
    });
}

#[test]
fn use_vc_sends_nothing_over_udp() {
    test(|_| {
        let server = Nameserver::start(FIRST, |_| Say::address(ONE));
        use_settings(format!("nameserver {FIRST}\noptions use-vc\n"));
        assert_both_find("", "a.test", Some(ONE));
        assert!(!server.was_asked_over_udp());
    });
}

#[test]
fn a_truncated_reply_is_asked_for_again_over_tcp() {
    test(|_| {
        let many = |last| RData::A(Ipv4Addr::new(192, 175, 48, last).into());
        Nameserver::start(FIRST, move |_| Say::Records((21..100).map(many).collect()));
        use_settings(format!("nameserver {FIRST}\n"));
        assert_eq!(dialled("", "a.test").as_deref(), Some(ONE));
    });
}

#[test]
fn a_server_on_a_link_local_address_is_reached_through_its_zone() {
    test(|_| {
        sh("ip addr add fe80::53/64 dev lo nodad").ok();
        Nameserver::start("fe80::53%1", |_| Say::address(ONE));
        use_settings("nameserver fe80::53%lo\n");
        assert_both_find("", "a.test", Some(ONE));
    });
}

#[test]
fn a_file_that_cannot_be_read_fails_the_lookup() {
    test(|_| {
        // With no capabilities, not even a file's owner can read it against its mode.
        let words =
            "--bounding-set=-all --inh-caps=-all outgate serve --listen 127.0.0.1:0 --allow *";
        let fetch = || {
            let proxy = Server::of(std::process::Command::new("setpriv").args(words.split(' ')));
            get(proxy.port, "http://www.example.com/", "")
        };
        for file in ["resolv.conf", "hosts"] {
            assert_contains(&fetch(), "reached");
            sh(&format!("chmod 0 /srv/{file}")).ok();
            assert_contains(&fetch(), &format!("cannot read /etc/{file}"));
            sh(&format!("chmod 644 /srv/{file}")).ok();
        }
    });
}

#[test]
fn a_denied_expansion_never_reaches_a_server() {
    test(|_| {
        let server = start_with_search_domains();
        use_settings(format!("nameserver {FIRST}\nsearch one\noptions ndots:5\n"));
        let proxy = Server::start("--allow *.team --deny *.one");
        assert_eq!(status_of(proxy.port, "GET", "http://only.team/"), 403);
        assert_contains(&get(proxy.port, "http://db.team/", ""), AS_WRITTEN);
        assert_eq!(server.names(), ["only.team", "db.team"]);

        let control = Server::start("--allow *.team");
        assert_contains(&get(control.port, "http://only.team./", ""), ONE);
    });
}

#[test]
fn a_cached_expansion_is_still_judged() {
    test(|_| {
        start_with_search_domains();
        use_settings(format!("nameserver {FIRST}\nsearch one\n"));
        let proxy = Server::start("--allow db --deny db.one:8080");
        assert_eq!(status_of(proxy.port, "GET", "http://db/"), 200);
        assert_eq!(status_of(proxy.port, "GET", "http://db:8080/"), 403);
    });
}

#[test]
fn a_name_with_a_dot_cannot_escape_the_request_limits_of_its_expansion() {
    test(|_| {
        start_with_search_domains();
        use_settings(format!("nameserver {FIRST}\nsearch one\n"));
        write_rules(
            "/srv/policy",
            &[r#""*.one" = { action = "allow", methods = ["GET"] }"#],
        );
        let proxy = Server::start("--allow only.team --config /srv/policy");
        assert_eq!(status_of(proxy.port, "PUT", "http://only.team/"), 403);

        let control = Server::start("--allow only.team");
        assert_eq!(status_of(control.port, "PUT", "http://only.team/"), 200);
    });
}

#[test]
fn a_reload_that_denies_or_limits_an_expansion_closes_its_tunnels() {
    test(|_| {
        start_with_search_domains();
        use_settings(format!("nameserver {FIRST}\nsearch one\n"));
        for rule in [
            r#""db.one" = "deny""#,
            r#""db.one" = { action = "allow", methods = ["GET"] }"#,
        ] {
            write_rules("/srv/policy", &[]);
            let proxy = Server::start("--allow db --allow only.team --config /srv/policy");
            let mut kept = Client::tunnel(proxy.port, "only.team:7");
            let mut revoked = Client::tunnel(proxy.port, "db:7");
            assert!(revoked.echoes());

            write_rules("/srv/policy", &[rule]);
            eventually("the tunnel is closed", || !revoked.echoes());
            assert!(kept.echoes());
        }
    });
}

#[test]
fn a_short_name_with_a_denied_expansion_is_not_left_to_a_parent_when_its_lookup_fails() {
    test(|_| {
        start_with_search_domains();
        use_settings(format!("nameserver {FIRST}\nsearch failing one\n"));
        let parent = Server::start("--allow db");
        let through_the_parent = |rules| {
            let url = format!("http://127.0.0.1:{}", parent.port);
            let proxy = Server::start(&format!("{rules} --upstream-proxy {url}"));
            get(proxy.port, "http://db/", "")
        };
        assert_contains(&through_the_parent("--allow db"), ONE);
        let refused = through_the_parent("--allow db --deny db.one");
        assert_contains(&refused, "blocked-by-denylist");
    });
}
