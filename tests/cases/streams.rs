//! A standard stream that is a socket leads only to its own peer.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use crate::lab::*;

/// Disconnects its input, and connects that to the port in its argument.
const RECONNECT: &str = "
import ctypes, socket, sys
ctypes.CDLL(None).connect(0, bytes(16), 16)
socket.socket(fileno=0).connect(('127.0.0.1', int(sys.argv[1])))";

fn connected_pair() -> (TcpStream, OwnedFd) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let theirs = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (listener.accept().unwrap().0, theirs.into())
}

#[test]
fn a_tcp_socket_cannot_be_connected_to_something_else() {
    at_each_level(|_| {
        let service = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = service.local_addr().unwrap().port().to_string();
        let reconnect = |mut python: Command| {
            let (_peer, input) = connected_pair();
            python
                .args(["-c", RECONNECT, &port])
                .stdin(input)
                .output()
                .unwrap()
        };
        let inside = reconnect(outgate("run -- python3"));
        assert_contains(&String::from_utf8_lossy(&inside.stderr), "non-socket");
        assert!(reconnect(Command::new("python3")).status.success());
    });
}

#[test]
fn a_tcp_socket_still_carries_input_and_output() {
    at_each_level(|_| {
        let (mut peer, socket) = connected_pair();
        let mut child = outgate("run -- head -n 1")
            .stdin(socket.try_clone().unwrap())
            .stdout(socket)
            .spawn()
            .unwrap();
        peer.write_all(b"hello\n").unwrap();
        let mut answer = String::new();
        peer.read_to_string(&mut answer).unwrap();
        assert_eq!(answer, "hello\n");
        assert!(child.wait().unwrap().success());
    });
}

#[test]
fn a_socket_with_no_peer_is_refused() {
    at_each_level(|_| {
        let input = OwnedFd::from(UnixDatagram::unbound().unwrap());
        let ran = outgate("run -- true").stdin(input).output().unwrap();
        assert_eq!(ran.status.code(), Some(125));
        assert_contains(&String::from_utf8_lossy(&ran.stderr), "is a socket");
    });
}
