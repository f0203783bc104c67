//! The sandbox's network: loopback, and listeners whose descriptors go to the launcher.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use netlink_bindings::{rt_addr, rt_link};
use netlink_socket2::NetlinkSocket;

use super::capture::{self, LOOPBACK_INDEX};
use crate::channel::{Channel, Event, SocketUse};
use crate::error::During;
use crate::{Error, Network, Stage};

const IPV4_LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const IPV6_LOOPBACK: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

/// Asked with `AI_ADDRCONFIG`, glibc answers for a family only if the machine has an address of it
/// beside the usual loopback one. Without these, even `localhost` would not resolve.
const SECOND_IPV4: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 1, 1));
const SECOND_IPV6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1));

const TCP_SETTINGS: &[(&str, &str)] = &[
    // The machine's algorithm is inherited, and one that paces halves throughput on loopback.
    ("tcp_congestion_control", "reno"),
    // Loopback has no stray packets to wait out, and closed connections would slow the search for
    // a free port.
    ("tcp_max_tw_buckets", "1024"),
    // The command has no capabilities, but the ports are all its own.
    ("ip_unprivileged_port_start", "0"),
];

/// The sandbox's only interface, once it is up.
pub(super) struct Loopback {
    netlink: NetlinkSocket,
    /// Its usual address in each family that the kernel has.
    addresses: Vec<IpAddr>,
}

impl Loopback {
    /// Call it only in the sandbox's own network namespace.
    pub(super) fn bring_up() -> Result<Self, Error> {
        for (name, value) in TCP_SETTINGS {
            // Containers mount these read-only, and the sandbox is just as closed without them.
            let _ = std::fs::write(format!("/proc/sys/net/ipv4/{name}"), value);
        }
        let mut netlink = NetlinkSocket::new();
        set_link_up(&mut netlink).during(Stage::Network, "bring up loopback")?;
        let mut addresses = vec![IPV4_LOOPBACK];
        if UdpSocket::bind((IPV6_LOOPBACK, 0)).is_ok() {
            addresses.push(IPV6_LOOPBACK);
            add_address(&mut netlink, SECOND_IPV6).during(Stage::Network, "add an IPv6 address")?;
        }
        add_address(&mut netlink, SECOND_IPV4).during(Stage::Network, "add an IPv4 address")?;
        Ok(Self { netlink, addresses })
    }

    /// Hands the listeners out, and redirects direct connections to them if `network` asks for that.
    pub(super) fn set_up(&mut self, network: &Network, launcher: &Channel) -> Result<(), Error> {
        let addresses = &self.addresses;
        hand_out(
            launcher,
            SocketUse::Proxy,
            &[IPV4_LOOPBACK],
            network.proxy_port,
        )?;
        for &port in &network.forwards {
            hand_out(launcher, SocketUse::Forward(port), addresses, port)?;
        }
        let Some(port) = network.capture_port else {
            return Ok(());
        };
        hand_out(launcher, SocketUse::Captured, addresses, port)?;
        hand_out(launcher, SocketUse::Dns, addresses, port)?;
        if let Err(error) = capture::redirect(&mut self.netlink, network, port, addresses) {
            let notice = format!(
                "the kernel refused capture ({error}), so only programs that use the proxy \
                 variables can connect"
            );
            let sent = launcher.send(&Event::Notice(notice));
            sent.during(Stage::Launch, "reach the launcher")?;
        }
        Ok(())
    }
}

/// Binds `port` on each of `addresses`, and sends the sockets to the launcher.
fn hand_out(
    launcher: &Channel,
    socket_use: SocketUse,
    addresses: &[IpAddr],
    port: u16,
) -> Result<(), Error> {
    let bind_and_send = |address: IpAddr| {
        let socket: OwnedFd = match socket_use {
            SocketUse::Dns => UdpSocket::bind((address, port))?.into(),
            _ => TcpListener::bind((address, port))?.into(),
        };
        launcher.send_with(&Event::Socket(socket_use), Some(socket.as_fd()))
    };
    for &address in addresses {
        bind_and_send(address)
            .during(Stage::Network, format_args!("listen on port {port} inside"))?;
    }
    Ok(())
}

fn set_link_up(netlink: &mut NetlinkSocket) -> io::Result<()> {
    let up = libc::IFF_UP as u32;
    let link = rt_link::Ifinfomsg {
        ifi_index: LOOPBACK_INDEX.cast_signed(),
        ifi_flags: up,
        ifi_change: up,
        ..Default::default()
    };
    let request = rt_link::Request::new().op_setlink_do(&link);
    Ok(netlink.request(&request)?.recv_ack()?)
}

fn add_address(netlink: &mut NetlinkSocket, address: IpAddr) -> io::Result<()> {
    let (family, prefix_length) = match address {
        IpAddr::V4(_) => (libc::AF_INET, Ipv4Addr::BITS),
        IpAddr::V6(_) => (libc::AF_INET6, Ipv6Addr::BITS),
    };
    let header = rt_addr::Ifaddrmsg {
        ifa_family: family as u8,
        ifa_prefixlen: prefix_length as u8,
        // Nobody else is on this link, so there are no duplicates to detect.
        ifa_flags: libc::IFA_F_NODAD as u8,
        ifa_scope: libc::RT_SCOPE_HOST,
        ifa_index: LOOPBACK_INDEX,
    };
    let mut request = rt_addr::Request::new().set_create().op_newaddr_do(&header);
    request.encode().push_local(address);
    Ok(netlink.request(&request)?.recv_ack()?)
}
