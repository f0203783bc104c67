//! What counts against a named client's limit, and what that limit keeps free for it.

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
