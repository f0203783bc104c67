//! Capture: every address is routed to loopback, and nftables redirects it to one listener.
//!
//! None of this confines. The namespace has no other interface, so with or without these rules no
//! packet can leave it.

mod nftables;

use std::io;
use std::net::IpAddr;

use netlink_bindings::rt_route;
use netlink_socket2::NetlinkSocket;

use self::nftables::Chain;
use self::nftables::Step::{
    Accept, Discard, FromPort, NoTracking, Redirect, Tcp, ToPort, ToV4, ToV6Loopback, Udp,
};
use crate::Network;
use crate::rules::DNS_PORT;

/// Loopback is the first interface of every network namespace.
pub(super) const LOOPBACK_INDEX: u32 = 1;
const LOCALHOST: &[u8] = &[127, 0, 0, 1];
const ANY_LOOPBACK: &[u8] = &[127];

/// Redirects direct TCP and DNS to `port`, for the families of `loopbacks`.
pub(super) fn redirect(
    netlink: &mut NetlinkSocket,
    network: &Network,
    port: u16,
    loopbacks: &[IpAddr],
) -> io::Result<()> {
    let chains = [
        skip_tracking(network.proxy_port),
        redirections(network, port),
        discard_the_rest(),
    ];
    nftables::install(netlink, &chains)?;
    for &loopback in loopbacks {
        route_everything_to(netlink, loopback)?;
    }
    Ok(())
}

/// Redirects need connection tracking, but the proxy port's traffic is faster without it.
fn skip_tracking(proxy_port: u16) -> Chain {
    Chain {
        name: c"raw",
        kind: c"filter",
        priority: libc::NF_IP_PRI_RAW,
        rules: vec![
            vec![Tcp, ToPort(proxy_port), ToV4(LOCALHOST), NoTracking],
            vec![Tcp, FromPort(proxy_port), ToV4(LOCALHOST), NoTracking],
        ],
    }
}

fn redirections(network: &Network, port: u16) -> Chain {
    let mut rules = Vec::new();
    // The command may run a DNS server of its own on localhost.
    if !network.capture_loopback_dns {
        rules.push(vec![ToV4(LOCALHOST), Accept]);
    }
    rules.extend([
        vec![ToV6Loopback, Accept],
        // DNS for any other address goes to the stub. That includes systemd-resolved's 127.0.0.53.
        vec![Udp, ToPort(DNS_PORT), Redirect(port)],
        vec![Tcp, ToPort(DNS_PORT), Redirect(port)],
        vec![ToV4(ANY_LOOPBACK), Accept],
        vec![Tcp, Redirect(port)],
    ]);
    Chain {
        name: c"nat",
        kind: c"nat",
        priority: libc::NF_IP_PRI_NAT_DST,
        rules,
    }
}

/// Discarding a packet on its way out fails the send at once, so QUIC falls back without waiting.
fn discard_the_rest() -> Chain {
    Chain {
        name: c"filter",
        kind: c"filter",
        priority: libc::NF_IP_PRI_FILTER,
        rules: vec![
            vec![ToV4(ANY_LOOPBACK), Accept],
            vec![ToV6Loopback, Accept],
            vec![Discard],
        ],
    }
}

/// Without a route, `connect` would fail before nftables saw the packet.
fn route_everything_to(netlink: &mut NetlinkSocket, loopback: IpAddr) -> io::Result<()> {
    let (family, kind) = match loopback {
        IpAddr::V4(_) => (libc::AF_INET, libc::RTN_UNICAST),
        // IPv6 turns any other kind of route through loopback into a refusal.
        IpAddr::V6(_) => (libc::AF_INET6, libc::RTN_LOCAL),
    };
    let route = rt_route::Rtmsg {
        rtm_family: family as u8,
        rtm_table: libc::RT_TABLE_MAIN,
        rtm_protocol: libc::RTPROT_BOOT,
        rtm_scope: libc::RT_SCOPE_HOST,
        rtm_type: kind,
        ..Default::default()
    };
    let mut request = rt_route::Request::new().set_create().op_newroute_do(&route);
    request
        .encode()
        .push_oif(LOOPBACK_INDEX)
        .push_prefsrc(loopback);
    Ok(netlink.request(&request)?.recv_ack()?)
}
