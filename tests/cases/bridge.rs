//! `outgate bridge`, which hands a listener in another network to `serve`.

use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;

use crate::lab::client::Client;
use crate::lab::*;

const SOCKET: &str = "/srv/proxy.sock";
const ECHO: &str = "www.example.com:7";

/// Hands `listener` over as a bridge does. It is served for as long as the result is kept.
fn offer(listener: &TcpListener) -> io::Result<UnixStream> {
    let connection = UnixStream::connect(SOCKET).unwrap();
    outgate_proxy::bridge::hand_over(&connection, listener)?;
    Ok(connection)
}

fn start_proxy() -> Server {
    Server::start(&format!("--listen unix:{SOCKET} --allow www.example.com"))
}

#[test]
fn the_bridge_survives_a_restart() {
    test(|_| {
        let client = "
            curl -s www.example.com example.org
            touch half-done
            until test -e go; do sleep 0.05; done
            curl -s www.example.com/again";
        write("client.sh", client);
        let container = format!(
            "ip link set lo up
            outgate bridge --socket {SOCKET} -- sh client.sh"
        );
        write("container.sh", container);
        let serve = format!("serve --listen unix:{SOCKET} --allow www.example.com");

        let first = Server::of(&mut outgate(&serve));
        let container = std::thread::spawn(|| sh("unshare --net sh container.sh"));
        eventually("the first requests are done", || exists("half-done"));
        drop(first);
        write("go", "");
        let _second = Server::of(&mut outgate(&serve));

        let expected = [
            "reached GET / ",
            "blocked example.org",
            "reached GET /again",
        ];
        container.join().unwrap().says(0, &expected);
    });
}

#[test]
fn only_a_listener_on_loopback_is_taken() {
    test(|_| {
        let _proxy = start_proxy();
        assert!(offer(&TcpListener::bind("0.0.0.0:0").unwrap()).is_err());
        offer(&TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
    });
}

#[test]
fn a_bridge_that_makes_its_listener_block_stalls_nobody_else() {
    test(|_| {
        let proxy = start_proxy();
        assert!(Client::tunnel(proxy.port, ECHO).echoes());

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let bridged_port = listener.local_addr().unwrap().port();
        let _connection = offer(&listener).unwrap();
        // The proxy's copy of the descriptor shares this setting.
        listener.set_nonblocking(false).unwrap();

        assert!(Client::tunnel(bridged_port, ECHO).echoes());
        assert!(Client::tunnel(proxy.port, ECHO).echoes());
        assert!(Client::tunnel(bridged_port, ECHO).echoes());
    });
}
