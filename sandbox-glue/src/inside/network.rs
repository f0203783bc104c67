//! The sandbox's network: loopback, and listeners whose descriptors go to the launcher.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use netlink_bindings::rt_link;
use netlink_socket2::NetlinkSocket;

use super::capture;
use crate::channel::{Channel, Purpose, Report};
use crate::diagnosis::During;
use crate::{Error, Network, Stage};

pub(super) const LOOPBACK_INDEX: u32 = 1;
const SETTINGS: &[(&str, &str)] = &[
    // The machine's choice is inherited, and one that paces halves throughput on loopback.
    ("tcp_congestion_control", "reno"),
    // Loopback has no stray packets to wait out, and closed connections would slow the search for a free port.
    ("tcp_max_tw_buckets", "1024"),
    // The command has no capabilities, and the ports are all its own.
    ("ip_unprivileged_port_start", "0"),
];

/// The caller closes `netlink` later, because closing an nftables socket can wait for the kernel.
pub(super) fn set_up(
    netlink: &mut NetlinkSocket,
    network: &Network,
    channel: &Channel,
) -> Result<(), Error> {
    for (name, value) in SETTINGS {
        // Containers mount these read-only, and the sandbox is as closed without them.
        let _ = std::fs::write(format!("/proc/sys/net/ipv4/{name}"), value);
    }
    bring_up_loopback(netlink).during(Stage::Network, "bring up loopback")?;

    let hand_out = |purpose, port, families: &[IpAddr]| {
        for &address in families {
            let socket: io::Result<OwnedFd> = match purpose {
                Purpose::Dns => UdpSocket::bind((address, port)).map(Into::into),
                _ => TcpListener::bind((address, port)).map(Into::into),
            };
            socket
                .and_then(|socket| {
                    channel.send_with(&Report::Socket(purpose), Some(socket.as_fd()))
                })
                .during(Stage::Network, format_args!("listen on port {port} inside"))?;
        }
        Ok(())
    };
    let ipv6 = UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    let families =
        &[Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()][..1 + usize::from(ipv6)];
    hand_out(Purpose::Proxy, network.proxy_port, &families[..1])?;
    network
        .forwards
        .iter()
        .try_for_each(|&port| hand_out(Purpose::Forward(port), port, families))?;
    if let Some(port) = network.capture_port {
        hand_out(Purpose::Captured, port, families)?;
        hand_out(Purpose::Dns, port, families)?;
        if let Err(error) = capture::redirect(netlink, network, port, ipv6) {
            let cause = error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .to_owned();
            let notice = format!(
                "the kernel refused capture ({cause}), so only programs that use the proxy variables can connect"
            );
            channel
                .send(&Report::Notice(notice))
                .during(Stage::Launch, "reach the launcher")?;
        }
    }
    Ok(())
}

fn bring_up_loopback(netlink: &mut NetlinkSocket) -> io::Result<()> {
    let up = libc::IFF_UP as u32;
    let link = rt_link::Ifinfomsg {
        ifi_index: LOOPBACK_INDEX as i32,
        ifi_flags: up,
        ifi_change: up,
        ..Default::default()
    };
    Ok(netlink
        .request(&rt_link::Request::new().op_setlink_do(&link))?
        .recv_ack()?)
}
