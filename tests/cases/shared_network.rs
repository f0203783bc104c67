//! At the level `landlock` the command is in the machine's network, and a supervisor keeps it apart.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use rustix::process::{Signal, kill_process};

use super::sockets::python;
use super::supervisor::race;
use crate::lab::*;

const FETCH: &str = "curl -sS http://www.example.com";

fn machines_server() -> TcpListener {
    TcpListener::bind("127.0.0.1:8124").unwrap()
}

#[test]
fn swapping_a_unix_address_during_the_call_opens_nothing() {
    without_namespaces(|_| race("address"));
}

#[test]
fn swapping_in_a_unix_descriptor_during_the_call_opens_nothing() {
    without_namespaces(|_| race("descriptor"));
}

#[test]
fn swapping_a_link_during_the_call_opens_nothing() {
    without_namespaces(|_| race("link"));
}

#[test]
fn swapping_a_tcp_address_during_the_call_opens_nothing() {
    without_namespaces(|_| race("tcp-address"));
}

#[test]
fn swapping_in_a_tcp_descriptor_during_the_call_opens_nothing() {
    without_namespaces(|_| race("tcp-descriptor"));
}

#[test]
fn sending_with_fast_open_is_closed() {
    without_namespaces(|_| {
        let _server = machines_server();
        let code = "socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', 8124))";
        closed("", &python(code), Refused::NotPermitted);
    });
}

#[test]
fn putting_a_connection_off_with_fast_open_is_closed() {
    without_namespaces(|_| {
        let option = nix::libc::TCP_FASTOPEN_CONNECT;
        let code = format!("socket().setsockopt(IPPROTO_TCP, {option}, 1)");
        closed("", &python(&code), Refused::NotPermitted);
    });
}

#[test]
fn a_socket_cannot_be_untied_from_loopback() {
    without_namespaces(|_| {
        let show = "print(socket().getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16))";
        run("", &python(show)).says(0, &["b'lo"]);
        let untie = "socket().setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b'')";
        closed("", &python(untie), Refused::NotPermitted);
    });
}

/// Adds the device `out`, which is the default route and leads nowhere.
fn add_a_way_out() {
    let script = "set -e
        ip link add name out index 77 type veth peer name far
        ip link set out addrgenmode none multicast off arp off up
        ip link set far addrgenmode none up
        ip addr add 10.8.0.1/24 dev out
        ip route add default dev out
        ip -6 route add default dev out";
    sh(script).ok();
}

/// Asserts that Python's `code` sends no packet through `out` from the sandbox, and does from outside.
#[track_caller]
fn assert_sends_nothing_out(code: &str) {
    let segments_sent = |work: &dyn Fn() -> Ran| {
        let watch = "
watcher = socket(AF_PACKET, SOCK_DGRAM, htons(3)); watcher.bind(('far', 3))
open('watching', 'w'); watcher.settimeout(0.1); count = 0
while True:
    is_over = os.path.exists('over')
    try: packet = watcher.recv(100)
    except TimeoutError:
        if is_over: break
        continue
    count += packet[9 if packet[0] >> 4 == 4 else 6] == IPPROTO_TCP
print(count)";
        sh("rm -f watching over").ok();
        let watcher = std::thread::spawn(|| sh(&python(watch)).ok());
        eventually("the device is watched", || exists("watching"));
        let ran = work();
        write("over", "");
        let count: u32 = watcher.join().unwrap().out.trim().parse().unwrap();
        (count, ran)
    };
    add_a_way_out();
    let (inside, ran) = segments_sent(&|| run("", &python(code)));
    assert_eq!(inside, 0, "packets left the sandbox");
    ran.says(1, &["Cannot assign requested address"]);
    let (outside, _) = segments_sent(&|| sh(&python(code)));
    assert_ne!(outside, 0, "the control sent nothing");
}

/// This leaves `client` tied to the device `out`, although the call fails.
const CHANGE_DEVICE: &str = "
try: client.bind(('fe80::1', 0, 0, 77))
except OSError: pass";

#[test]
fn a_link_local_address_does_not_lead_a_connection_off_loopback() {
    without_namespaces(|_| {
        assert_sends_nothing_out(&format!(
            "
server = create_server(('127.0.0.1', 8123))
client = socket(AF_INET6); client.settimeout(0.5)
{CHANGE_DEVICE}
client.connect(('::ffff:127.0.0.1', 8123))"
        ));
    });
}

#[test]
fn a_link_local_address_does_not_lead_a_listener_off_loopback() {
    without_namespaces(|_| {
        add_a_way_out();
        let script = python(&format!(
            "client = socket(AF_INET6){CHANGE_DEVICE}\nclient.listen()"
        ));
        run("", &script).says(1, &["Cannot assign requested address"]);
        sh(&script).ok();
    });
}

#[test]
fn a_forged_source_address_draws_no_answer_to_another_host() {
    without_namespaces(|_| {
        // The listener is on another address, so the kernel answers with a reset.
        let code = format!(
            "
server = create_server(('127.0.0.1', 8123))
client = socket(AF_INET6); client.settimeout(0.5)
client.setsockopt(IPPROTO_IP, {}, 1)
client.bind(('2001:db8::1', 0))
client.connect(('::1', 8123))",
            nix::libc::IP_FREEBIND
        );
        assert_sends_nothing_out(&code);
    });
}

#[test]
fn another_process_cannot_use_the_proxy() {
    without_namespaces(|lab| {
        let under_way =
            UnderWay::start("run", "--allow www.example.com", "echo $http_proxy", FETCH);
        let named = under_way.output();
        sh(&format!("{FETCH} --proxy {}", named.trim())).says(7, &[]);

        // No other listener of the lab is tied to a device.
        let listed = sh("ss -Hltn | awk 'sub(/%lo/, \"\") { print $4 }'").ok();
        assert_eq!(listed.out.lines().count(), 1, "{}", listed.out);
        let through_the_real_port = sh(&format!("{FETCH} --proxy {}", listed.out.trim()));
        assert_ne!(through_the_real_port.code, 0);
        assert!(lab.hits().is_empty());

        under_way.finish().ok();
        assert_eq!(lab.hits().len(), 1);
    });
}

/// Asserts that the command reaches its own listener at Python's `address`.
#[track_caller]
fn assert_own_listener_works(family: &str, address: &str) {
    let code = format!(
        "
server = socket({family}); server.bind({address}); server.listen()
client = socket({family}); client.connect({address}); client.send(b'hello')
assert server.accept()[0].recv(5) == b'hello'"
    );
    run("", &python(&code)).ok();
}

#[test]
fn its_own_tcp_listener_works_and_the_machines_does_not() {
    without_namespaces(|_| {
        assert_own_listener_works("AF_INET", "('127.0.0.1', 8124)");
        let _server = TcpListener::bind("127.0.0.1:8125").unwrap();
        for host in ["127.0.0.1", "0.0.0.0", "::ffff:127.0.0.1"] {
            let code = format!("create_connection(('{host}', 8125))");
            closed("", &python(&code), Refused::NotListening);
        }
    });
}

#[test]
fn its_own_ipv6_listener_works_and_the_machines_does_not() {
    without_namespaces(|_| {
        assert_own_listener_works("AF_INET6", "('::1', 8124)");
        let _server = TcpListener::bind("[::1]:8125").unwrap();
        let code = "create_connection(('::1', 8125))";
        closed("", &python(code), Refused::NotListening);
    });
}

#[test]
fn its_own_abstract_listener_works_and_the_machines_does_not() {
    without_namespaces(|_| {
        assert_own_listener_works("AF_UNIX", r"'\0name'");
        let address = SocketAddr::from_abstract_name("name").unwrap();
        let _daemon = UnixListener::bind_addr(&address).unwrap();
        let code = r"socket(AF_UNIX).connect('\0name')";
        closed("", &python(code), Refused::NotListening);
    });
}

#[test]
fn its_own_listener_works_among_more_than_a_page_of_others() {
    without_namespaces(|_| {
        let _others = [(); 100].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        assert_own_listener_works("AF_INET", "('127.0.0.1', 8124)");
    });
}

#[test]
fn a_listener_on_another_address_does_not_open_the_machines_port() {
    without_namespaces(|_| {
        let connect = "create_connection(('127.0.0.1', 8124))";
        let code = format!(
            "
import time
server = create_server(('127.0.0.2', 8124)); open('listening', 'w')
while not os.path.exists('started'): time.sleep(0.01)
{connect}"
        );
        let inside = std::thread::spawn(move || run("", &python(&code)));
        eventually("the command listens", || exists("listening"));
        let _server = machines_server();
        write("started", "");
        inside.join().unwrap().says(1, &["Connection refused"]);
        sh(&python(connect)).ok();
    });
}

#[test]
fn it_cannot_share_a_port_with_one_of_the_machines_servers() {
    without_namespaces(|_| {
        use rustix::net::{AddressFamily, SocketType, bind, listen, socket, sockopt};
        let server = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        sockopt::set_socket_reuseport(&server, true).unwrap();
        let address: std::net::SocketAddr = "127.0.0.1:8124".parse().unwrap();
        bind(&server, &address).unwrap();
        listen(&server, 1).unwrap();

        let script = python("create_server(('127.0.0.1', 8124), reuse_port=True)");
        run("", &script).says(1, &["Address already in use"]);
        sh(&script).ok();
    });
}

#[test]
fn a_supervisor_that_dies_leaves_the_command_with_no_network() {
    without_namespaces(|lab| {
        let _server = machines_server();
        // One socket is made while the supervisor still lives.
        let code = "
import time
early = socket(); open('made', 'w')
while not os.path.exists('run.go'): time.sleep(0.01)
for attempt in [lambda: early.connect(('127.0.0.1', 8124)), early.listen, socket]:
    try: attempt()
    except OSError as error: print(error.strerror)
print('tried', flush=True)";
        let first = format!(
            "{FETCH}; trap '' HUP; {{ {} }} & until [ -e made ]; do sleep 0.01; done",
            python(code)
        );
        let under_way = UnderWay::start("run", "--allow www.example.com", &first, "wait");
        assert_eq!(lab.hits().len(), 1);

        // The keeper would end the command at once.
        let [_, keeper, init, _] = under_way.processes();
        kill_process(keeper, Signal::STOP).unwrap();
        kill_process(init, Signal::KILL).unwrap();
        under_way.go_on();
        eventually("it has tried", || under_way.output().contains("tried"));
        let refusals = under_way.output();
        assert_eq!(refusals.matches("not implemented").count(), 3, "{refusals}");
        kill_process(keeper, Signal::CONT).unwrap();
        under_way.finish().says(125, &[]);
    });
}

#[test]
fn sockets_that_are_held_and_never_used_are_bounded() {
    without_namespaces(|_| {
        let code = "
held = []
try:
    for _ in range(4050): held.append(socket())
finally: print(len(held), 'held')";
        run("", &python(code)).says(1, &["4000 held", "No buffer space"]);
        sh(&python(code)).says(0, &["4050 held"]);
    });
}

#[test]
fn sockets_that_were_closed_unused_are_let_go() {
    without_namespaces(|_| {
        let first = python("for _ in range(10000): socket().close()");
        let under_way = UnderWay::start("run", "", &first, "");
        let [_, _, init, _] = under_way.processes();
        // Only root could list them. The table's size shows the most that were held at once.
        let status = format!("/proc/{}/status", init.as_raw_pid());
        let size = sh(&format!("awk '/^FDSize:/ {{ print $2 }}' {status}"))
            .ok()
            .out;
        assert!(size.trim().parse::<u32>().unwrap() <= 512, "{size}");
        under_way.finish().never_says("No buffer space");
    });
}
