//! A client that passes one of the proxy's limits is refused, and the others go on.

use crate::lab::client::{Client, get, status};
use crate::lab::*;

const ECHO: &str = "www.example.com:7";
const FOUR_CONNECTIONS: &str = "--allow *.example.com --max-connections 4 --log /srv/log";

fn status_of_a_new_tunnel(proxy: &Server) -> u16 {
    let (head, _) = Client::connect(proxy.port, ECHO);
    status(&head)
}

#[test]
fn an_oversized_head_gets_431_and_its_connection_is_closed() {
    test(|_| {
        let proxy = Server::start(FOUR_CONNECTIONS);
        let mut bystander = Client::tunnel(proxy.port, ECHO);
        let resting = proxy.descriptors();

        let field = format!("X: {}\r\n", "x".repeat(70_000));
        let reply = get(proxy.port, "http://www.example.com/", &field);
        assert_eq!(status(&reply), 431);

        eventually("its descriptor is closed", || {
            proxy.descriptors() == resting
        });
        assert!(bystander.echoes());
    });
}

#[test]
fn one_connection_too_many_gets_503_and_is_logged() {
    test(|_| {
        let proxy = Server::start(FOUR_CONNECTIONS);
        let tunnels = Client::tunnels(proxy.port, ECHO, 4);
        assert_eq!(status_of_a_new_tunnel(&proxy), 503);
        for mut tunnel in tunnels {
            assert!(tunnel.echoes());
        }
        eventually("the refusal is logged", || {
            read("/srv/log").contains("too-many-connections")
        });
    });
}

#[test]
fn a_connection_counts_before_its_head_is_complete() {
    test(|_| {
        let proxy = Server::start(FOUR_CONNECTIONS);
        let _tunnels = Client::tunnels(proxy.port, ECHO, 3);
        let mut slow = Client::to(proxy.port);
        slow.send("GET http://www.exa").await_read();
        assert_eq!(status_of_a_new_tunnel(&proxy), 503);
    });
}

#[test]
fn clients_that_leave_give_their_descriptors_and_places_back() {
    test(|_| {
        let proxy = Server::start(FOUR_CONNECTIONS);
        let _bystander = Client::tunnel(proxy.port, ECHO);
        let resting = proxy.descriptors();
        let tunnels = Client::tunnels(proxy.port, ECHO, 3);
        assert_eq!(status_of_a_new_tunnel(&proxy), 503);

        drop(tunnels);
        eventually("descriptors are back", || proxy.descriptors() == resting);
        eventually("a place is free", || status_of_a_new_tunnel(&proxy) == 200);
    });
}

#[test]
fn kept_origin_connections_leave_descriptors_for_every_client() {
    test(|_| {
        let mut command = std::process::Command::new("prlimit");
        command.args(["--nofile=300:300", "outgate", "serve"]);
        command.args(["--listen", "127.0.0.1:0", "--allow", "*.example.com"]);
        let proxy = Server::of(&mut command);
        let mut clients: Vec<_> = (0..30).map(|_| Client::to(proxy.port)).collect();
        // Each round uses every client, so that none is closed for being idle.
        for host in 0..16 {
            for client in &mut clients {
                client.send(format!("GET http://h{host}.example.com/ HTTP/1.1\r\n\r\n"));
                assert_eq!(status(&client.response()), 200);
            }
        }
    });
}
