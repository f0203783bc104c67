//! Nothing of one named client's reaches another: not its token, its approvals or its load.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use rustls::{HandshakeKind, ServerConnection, StreamOwned};

use crate::lab::client::{Client, get, status};
use crate::lab::named::*;
use crate::lab::nameserver::{Nameserver, Say};
use crate::lab::tls::WITH_LAB_CA;
use crate::lab::*;

const ECHO: &str = "www.example.com:7";
const TWO_CLIENTS: &str = "
    clients.a = { password_variable = 'PASSWORD', policy = 'a.toml' }
    clients.b = { password_variable = 'PASSWORD', policy = 'b.toml' }";
const CREDENTIAL: &str =
    "credentials.TOKEN = { hosts = ['www.example.com'], placeholder = 'stand-in' }";

fn send_placeholder(user: &str) {
    let options = format!("{PLAIN} -U {user}:{PASSWORD} -H 'Authorization: Bearer stand-in'");
    sh(&format!("curl -sf {options} https://www.example.com")).ok();
}

#[test]
fn a_clients_token_is_swapped_in_for_it_alone() {
    test(|lab| {
        write_policies(TWO_CLIENTS);
        write("/srv/a.toml", CREDENTIAL);
        let _proxy = serve(&format!("--allow www.example.com {WITH_LAB_CA}"));
        send_placeholder("a");
        send_placeholder("b");
        assert_eq!(
            lab.authorizations(),
            ["Bearer real-token", "Bearer stand-in"]
        );
    });
}

#[test]
fn the_main_policys_token_is_every_clients() {
    test(|lab| {
        write_policies(&format!("{CREDENTIAL}{TWO_CLIENTS}"));
        let _proxy = serve(&format!("--allow www.example.com {WITH_LAB_CA}"));
        send_placeholder("b");
        assert_eq!(lab.authorizations(), ["Bearer real-token"]);
    });
}

#[test]
fn a_reload_takes_a_clients_token_away() {
    test(|lab| {
        write_policies(TWO_CLIENTS);
        write("/srv/a.toml", CREDENTIAL);
        let mut proxy = serve(&format!("--allow www.example.com {WITH_LAB_CA}"));
        send_placeholder("a");
        reload(&mut proxy, "/srv/a.toml", "[network.domains]");
        send_placeholder("a");
        assert_eq!(
            lab.authorizations(),
            ["Bearer real-token", "Bearer stand-in"]
        );
    });
}

#[test]
fn a_password_cannot_be_made_a_credential() {
    test(|_| {
        write_policies(TWO_CLIENTS);
        write("/srv/b.toml", "credentials.PASSWORD = ['b.example.com']");
        let ran = Ran::of(&mut outgate("check --config /srv/main.toml example.com"));
        ran.says(2, &["cannot also be a credential"]);
    });
}

#[test]
fn an_approval_holds_for_one_client() {
    test(|_| {
        write_policies(TWO_CLIENTS);
        let ask = "#!/bin/sh\necho $OUTGATE_CLIENT >>/srv/asked\ntest \"$OUTGATE_CLIENT\" = a";
        write_program("/srv/ask", ask);
        let _proxy = serve("--ask-command /srv/ask");
        tunnel_as("a", ECHO);
        tunnel_as("a", ECHO);
        assert_eq!(connect(Client::to(PORT), ECHO, &login("b")).0, 403);
        assert_eq!(read("/srv/asked"), "a\nb\n");
    });
}

#[test]
fn the_ask_command_gets_no_variable_that_has_held_a_password() {
    test(|_| {
        write_policies("clients.a.password_variable = 'PASSWORD'");
        write_program("/srv/ask", "#!/bin/sh\necho $PASSWORD,$TOKEN >>/srv/asked");
        let mut proxy = serve("--ask-command /srv/ask");
        tunnel_as("a", ECHO);
        reload(&mut proxy, MAIN, "clients.a.password_variable = 'TOKEN'");
        assert!(Client::tunnel(PORT, ECHO).echoes());
        assert_eq!(read("/srv/asked"), ",real-token\n,\n");
    });
}

#[test]
fn an_origin_connection_serves_one_client() {
    test(|_| {
        write_policies(TWO_CLIENTS);
        let _proxy = serve("--allow www.example.com");
        let mut client = Client::to(PORT);
        // The origin's answer names the port that the request came from.
        let mut fetch_as = |user| {
            let request = format!(
                "GET http://www.example.com/ HTTP/1.1\r\n{}\r\n",
                login(user)
            );
            let response = client.send(request).response();
            response.split_once("from=").unwrap().1.to_owned()
        };
        let first = fetch_as("a");
        assert_eq!(fetch_as("a"), first);
        assert_ne!(fetch_as("b"), first);
    });
}

#[test]
fn a_tls_session_with_an_origin_serves_one_client() {
    test(|_| {
        write_policies(TWO_CLIENTS);
        let _proxy = serve("--allow www.example.com");
        let origin = TcpListener::bind((PUBLIC, 7443)).unwrap();
        let config = Arc::new(tls::server_config());
        let is_resumed_for = |user| {
            let url = "https://www.example.com:7443/";
            let mut client = Client::to(PORT);
            client.send(format!("GET {url} HTTP/1.1\r\n{}\r\n", login(user)));
            let connection = ServerConnection::new(config.clone()).unwrap();
            let mut served = StreamOwned::new(connection, Client::accept(&origin).0);
            served.read_exact(&mut [0]).unwrap();
            served
                .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
                .unwrap();
            assert_eq!(status(&client.head()), 204);
            served.conn.handshake_kind() == Some(HandshakeKind::Resumed)
        };
        assert!(!is_resumed_for("a"));
        assert!(is_resumed_for("a"));
        assert!(!is_resumed_for("b"));
    });
}

#[test]
fn one_clients_denial_does_not_change_what_a_name_means_to_another() {
    test(|_| {
        const UNDER_CORP: &str = "192.175.48.21";
        const AS_WRITTEN: &str = "192.175.48.23";
        let nameserver = Nameserver::start("127.0.0.11", |name| match name {
            "db.team.corp" => Say::address(UNDER_CORP),
            _ => Say::address(AS_WRITTEN),
        });
        write(
            "/srv/resolv.conf",
            "nameserver 127.0.0.11\nsearch corp\noptions ndots:5\n",
        );
        write_policies(TWO_CLIENTS);
        write_rules("/srv/a.toml", &["'*.corp' = 'deny'"]);
        let _proxy = serve("--allow db.team");
        for (user, expected) in [("a", AS_WRITTEN), ("a", AS_WRITTEN), ("b", UNDER_CORP)] {
            let response = get(PORT, "http://db.team/", &login(user));
            assert_contains(&response, &format!(" at={expected}"));
        }
        assert_eq!(nameserver.names(), ["db.team", "db.team.corp"]);
    });
}

#[test]
fn a_client_at_its_limit_leaves_room_for_another() {
    test(|_| {
        write_policies(
            "clients.a = { password_variable = 'PASSWORD', max_connections = 2 }
            clients.b = { password_variable = 'PASSWORD' }",
        );
        let _proxy = serve("--allow www.example.com --max-connections 4");
        let mut open = vec![tunnel_as("a", ECHO), tunnel_as("a", ECHO)];
        let mut refused = Vec::new();
        for _ in 0..8 {
            let (status, client) = connect(Client::to(PORT), ECHO, &login("a"));
            assert_eq!(status, 503);
            refused.push(client);
        }
        let response = get(PORT, "http://www.example.com/", &login("a"));
        assert_contains(&response, "its own connection limit");
        tunnel_as("b", ECHO);

        open.pop();
        eventually("the client has room again", || {
            connect(Client::to(PORT), ECHO, &login("a")).0 == 200
        });
    });
}

#[test]
fn silent_connections_count_against_a_client_that_its_address_names() {
    test(|_| {
        for (limit, expected) in [(100, 503), (2, 200)] {
            write_policies(&format!(
                "clients.a = {{ from = ['127.0.9.1'], max_connections = {limit} }}"
            ));
            let _proxy = serve("--allow www.example.com --max-connections 4");
            let _silent: Vec<_> = (0..8).map(|_| Client::from("127.0.9.1", PORT)).collect();
            assert_eq!(status(&Client::connect(PORT, ECHO).0), expected);
        }
    });
}

#[test]
fn a_login_gets_past_the_limit_of_its_address() {
    test(|_| {
        write_policies(
            "clients.a = { from = ['127.0.0.1'], max_connections = 1 }
            clients.b = { password_variable = 'PASSWORD' }",
        );
        let _proxy = serve("--allow www.example.com");
        let _open = Client::tunnel(PORT, ECHO);
        assert_eq!(status(&Client::connect(PORT, ECHO).0), 503);
        tunnel_as("b", ECHO);
    });
}

#[test]
fn a_change_to_a_clients_file_closes_only_its_connections() {
    test(|_| {
        write_policies(TWO_CLIENTS);
        let mut proxy = serve("--allow www.example.com");
        let mut revoked = tunnel_as("a", ECHO);
        let mut kept = tunnel_as("b", ECHO);
        reload(
            &mut proxy,
            "/srv/a.toml",
            "network.domains.'www.example.com' = 'deny'",
        );
        eventually("the tunnel is closed", || !revoked.echoes());
        assert!(kept.echoes());
    });
}

#[test]
fn a_connection_closes_once_it_is_no_longer_the_same_clients() {
    test(|_| {
        let other = "clients.b.password_variable = 'PASSWORD'";
        let by_address = "clients.a.from = ['127.0.0.1']";
        let by_password = "clients.a.password_variable = 'PASSWORD'";
        for (before, fields, after) in [
            (by_address, String::new(), "clients.a.from = ['127.0.0.2']"),
            (
                by_password,
                login("a"),
                "clients.a.password_variable = 'TOKEN'",
            ),
            (by_password, login("a"), ""),
            ("", String::new(), by_address),
        ] {
            write_policies(&format!("{other}\n{before}"));
            let mut proxy = serve("--allow www.example.com");
            let mut kept = tunnel_as("b", ECHO);
            let mut revoked = connect(Client::to(PORT), ECHO, &fields).1;
            assert!(revoked.echoes());
            reload(&mut proxy, MAIN, &format!("{other}\n{after}"));
            eventually(after, || !revoked.echoes());
            assert!(kept.echoes());
        }
    });
}

#[test]
fn an_inspected_tunnel_of_a_removed_client_takes_no_more_requests() {
    test(|_| {
        write_policies(TWO_CLIENTS);
        let mut proxy = serve("--download-only");
        let mut tunnel = connect(Client::to(PORT), "a.example.com:80", &login("a")).1;
        let request = "GET / HTTP/1.1\r\nHost: a.example.com\r\n\r\n";
        assert_eq!(status(&tunnel.send(request).response()), 200);
        reload(&mut proxy, MAIN, "clients.b.password_variable = 'PASSWORD'");
        assert_eq!(status(&tunnel.send(request).response()), 403);
    });
}

#[test]
fn an_idle_http2_connection_closes_once_its_clients_credentials_change() {
    test(|_| {
        write_policies("clients.a = { from = ['127.0.0.1'], policy = 'a.toml' }");
        let flags = "--allow www.example.com --download-only --admin 127.0.0.1:9128";
        let mut proxy = serve(&format!("{flags} {WITH_LAB_CA}"));
        let has_open = |count| {
            let sample = format!("\noutgate_open_connections {count}\n");
            get(9128, "/metrics", "").contains(&sample)
        };
        http2::block_on(async {
            let mut client = http2::Client::connect(PORT, 443).await;
            reload(&mut proxy, "/srv/a.toml", "[network.domains]");
            assert_eq!(client.get("/").await.unwrap().status(), 200);
            assert!(has_open(1));
            reload(&mut proxy, "/srv/a.toml", CREDENTIAL);
            eventually("the connection is closed", || has_open(0));
        });
    });
}

#[test]
fn a_reload_keeps_counting_a_clients_connections() {
    test(|_| {
        let with_limit = |limit| {
            format!("clients.a = {{ password_variable = 'PASSWORD', max_connections = {limit} }}")
        };
        write_policies(&with_limit(1));
        let mut proxy = serve("--allow www.example.com");
        let _first = tunnel_as("a", ECHO);
        reload(&mut proxy, MAIN, &with_limit(2));
        let _second = tunnel_as("a", ECHO);
        assert_eq!(connect(Client::to(PORT), ECHO, &login("a")).0, 503);
    });
}

#[test]
fn a_bad_entry_changes_nothing() {
    test(|_| {
        write_policies(TWO_CLIENTS);
        let mut proxy = serve("");
        let mut tunnel = tunnel_as("a", "a.example.com:7");
        write("/srv/next", "clients.a.password_variable = 'UNSET'");
        std::fs::rename("/srv/next", MAIN).unwrap();
        proxy.await_line("old one still holds");
        assert!(tunnel.echoes());
        tunnel_as("b", "b.example.com:7");
    });
}
