//! What counts against a named client's limit, and what that limit keeps free for it.

use std::net::TcpListener;
use std::os::unix::net::UnixStream;

use outgate_proxy::bridge::hand_over;

use crate::lab::client::{Client, status};
use crate::lab::named::*;
use crate::lab::*;

const ONE_EACH: &str = "
    clients.a = { password_variable = 'PASSWORD', max_connections = 1 }
    clients.b = { password_variable = 'PASSWORD', max_connections = 1 }";
const ECHO: &str = "www.example.com:7";

fn request(fields: &str) -> String {
    format!("GET http://www.example.com/ HTTP/1.1\r\n{fields}\r\n")
}

fn status_on(client: &mut Client, fields: &str) -> u16 {
    status(&client.send(request(fields)).response())
}

#[test]
fn a_connection_counts_only_for_the_client_of_its_latest_request() {
    test(|_| {
        write_policies(ONE_EACH);
        let _proxy = serve("--allow www.example.com");
        let mut client = Client::to(PORT);
        assert_eq!(status_on(&mut client, &login("a")), 200);
        assert_eq!(connect(Client::to(PORT), ECHO, &login("a")).0, 503);
        assert_eq!(status_on(&mut client, &login("b")), 200);
        tunnel_as("a", ECHO);
    });
}

#[test]
fn a_reload_does_not_count_an_open_connection_twice() {
    test(|_| {
        let by_address = "clients.c = { from = ['127.0.0.1'], max_connections = 1 }";
        write_policies(by_address);
        let mut proxy = serve("--allow www.example.com");
        let mut client = Client::to(PORT);
        assert_eq!(status_on(&mut client, ""), 200);
        reload(&mut proxy, MAIN, &format!("{by_address}{ONE_EACH}"));
        assert_eq!(status_on(&mut client, ""), 200);
    });
}

#[test]
fn a_later_request_past_its_clients_limit_ends_the_connection() {
    test(|_| {
        write_policies(ONE_EACH);
        let mut proxy = serve("--allow www.example.com");
        let tunnel = tunnel_as("b", ECHO);
        let mut client = Client::to(PORT);
        assert_eq!(status_on(&mut client, &login("a")), 200);
        client.send(request(&login("b")).repeat(2));
        assert_eq!(status(&client.response()), 503);
        assert_eq!(client.rest(), "");
        drop((tunnel, client));
        proxy.stop();

        let records = records("/srv/log");
        let refused = records
            .iter()
            .find(|record| record["reason"] == "client-limit");
        assert_eq!(refused.unwrap()["identity"], "b");
    });
}

#[test]
fn a_client_has_no_more_bridges_than_its_limit() {
    test(|_| {
        write_policies("clients.a = { listener = 'unix:a.sock', max_connections = 2 }");
        let mut proxy = serve("--listen unix:/srv/a.sock --listen unix:/srv/b.sock");
        proxy.await_line("b.sock");
        let bridge = |socket| {
            let connection = UnixStream::connect(socket).unwrap();
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            hand_over(&connection, &listener).map(|()| connection)
        };
        let first = bridge("/srv/a.sock").unwrap();
        let _second = bridge("/srv/a.sock").unwrap();
        assert!(bridge("/srv/a.sock").is_err());
        bridge("/srv/b.sock").unwrap();

        drop(first);
        eventually("there is room again", || bridge("/srv/a.sock").is_ok());
    });
}

#[test]
fn connections_with_no_name_leave_room_for_a_client_that_has_a_limit() {
    test(|_| {
        for (limit, expected) in [("", 503), ("max_connections = 2", 200)] {
            write_policies(&format!(
                "[clients.a]\nfrom = ['127.0.9.1']\n{limit}
                [clients.b]\npassword_variable = 'PASSWORD'"
            ));
            let _proxy = serve("--allow www.example.com --max-connections 4");
            let _silent: Vec<_> = (0..100).map(|_| Client::from("127.0.9.2", PORT)).collect();
            let (by_address, _open) = connect(Client::from("127.0.9.1", PORT), ECHO, "");
            assert_eq!(by_address, expected);
            assert_eq!(connect(Client::to(PORT), ECHO, &login("b")).0, expected);
        }
    });
}

#[test]
fn clients_with_no_name_keep_half_of_the_proxy() {
    test(|_| {
        write_policies("clients.a = { from = ['127.0.9.1'], max_connections = 100 }");
        let _proxy = serve("--allow www.example.com --max-connections 4");
        let _open = Client::tunnels(PORT, ECHO, 2);
        assert_eq!(status(&Client::connect(PORT, ECHO).0), 503);
    });
}
