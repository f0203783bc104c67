//! Capture: every address is routed to loopback, and nftables redirects it to one listener.
//!
//! None of this confines. The namespace has no other interface, so with or without these rules no
//! packet can leave it.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use netlink_bindings::nftables::{
    self, CmpOps, Nfgenmsg, PayloadBase, PushExprListAttrs, Registers, VerdictCode,
};
use netlink_bindings::traits::Pusher;
use netlink_bindings::{rt_route, utils};
use netlink_socket2::NetlinkSocket;

use super::network::LOOPBACK_INDEX;
use crate::Network;

const TABLE: &CStr = c"outgate";
const DNS_PORT: u16 = 53;
const REGISTER: u32 = Registers::Reg1 as u32;
/// `NFTA_EXPR_DATA` and `NFTA_REDIR_REG_PROTO_MIN`, which the bindings lack for this expression.
const EXPRESSION_DATA: u16 = 2;
const REDIRECT_PORT: u16 = 1;

/// One step of a rule: a test, or what to do when all before it have passed.
#[derive(Clone, Copy)]
enum Step<'a> {
    /// The IPv4 destination starts with these bytes.
    ToV4(&'a [u8]),
    ToV6Loopback,
    Protocol(i32),
    FromPort(u16),
    ToPort(u16),
    NoTracking,
    Redirect(u16),
    Verdict(VerdictCode),
}

use Step::{FromPort, NoTracking, Protocol, Redirect, ToPort, ToV4, ToV6Loopback, Verdict};

pub(super) fn redirect(
    netlink: &mut NetlinkSocket,
    network: &Network,
    port: u16,
    ipv6: bool,
) -> io::Result<()> {
    let (accept, tcp, udp) = (
        Verdict(VerdictCode::Accept),
        Protocol(libc::IPPROTO_TCP),
        Protocol(libc::IPPROTO_UDP),
    );
    let nat: [&[Step<'_>]; 6] = [
        // The command may run a DNS server of its own.
        &[ToV4(&[127, 0, 0, 1]), accept],
        &[ToV6Loopback, accept],
        // Anywhere else, systemd-resolved's 127.0.0.53 included, DNS goes to the stub.
        &[udp, ToPort(DNS_PORT), Redirect(port)],
        &[tcp, ToPort(DNS_PORT), Redirect(port)],
        &[ToV4(&[127]), accept],
        &[tcp, Redirect(port)],
    ];
    // A drop on the way out fails the send at once, so QUIC falls back without waiting.
    let filter: [&[Step<'_>]; 3] = [
        &[ToV4(&[127]), accept],
        &[ToV6Loopback, accept],
        &[Verdict(VerdictCode::Drop)],
    ];

    // Redirects need connection tracking, and the proxy port's traffic is faster without it.
    let (local, proxy) = (ToV4(&[127, 0, 0, 1]), network.proxy_port);
    let raw: [&[Step<'_>]; 2] = [
        &[tcp, ToPort(proxy), local, NoTracking],
        &[tcp, FromPort(proxy), local, NoTracking],
    ];

    let mut batch_header = Nfgenmsg::new();
    batch_header.set_res_id(libc::NFNL_SUBSYS_NFTABLES as u16);
    let header = Nfgenmsg {
        nfgen_family: libc::NFPROTO_INET as u8,
        ..Default::default()
    };
    let mut batch = nftables::Chained::new(netlink.reserve_seq(64));
    batch.request().op_batch_begin_do(&batch_header);
    batch
        .request()
        .op_newtable_do(&header)
        .encode()
        .push_name(TABLE);
    let chains = [
        (c"raw", c"filter", libc::NF_IP_PRI_RAW, &raw[..]),
        (
            c"nat",
            c"nat",
            libc::NF_IP_PRI_NAT_DST,
            &nat[usize::from(network.capture_loopback_dns)..],
        ),
        (c"filter", c"filter", libc::NF_IP_PRI_FILTER, &filter[..]),
    ];
    for (chain, kind, priority, rules) in chains {
        let mut request = batch.request().set_create().op_newchain_do(&header);
        let attributes = request
            .encode()
            .push_table(TABLE)
            .push_name(chain)
            .push_type(kind);
        attributes
            .nested_hook()
            .push_num(libc::NF_INET_LOCAL_OUT as u32)
            .push_priority(priority)
            .end_nested();
        drop(request);
        for rule in rules {
            let mut request = batch
                .request()
                .set_create()
                .set_append()
                .op_newrule_do(&header);
            let list = request
                .encode()
                .push_table(TABLE)
                .push_chain(chain)
                .nested_expressions();
            rule.iter()
                .fold(list, |list, &step| encode(list, step))
                .end_nested();
        }
    }
    batch.request().op_batch_end_do(&batch_header);
    netlink.request_chained(&batch.finalize())?.recv_all()?;

    route_to_loopback(netlink, Ipv4Addr::LOCALHOST.into())?;
    if ipv6 {
        route_to_loopback(netlink, Ipv6Addr::LOCALHOST.into())
    } else {
        Ok(())
    }
}

fn encode<P: Pusher>(list: PushExprListAttrs<P>, step: Step<'_>) -> PushExprListAttrs<P> {
    let equals = |list: PushExprListAttrs<P>, value: &[u8]| {
        let compare = list
            .nested_elem()
            .nested_data_cmp()
            .push_sreg(REGISTER)
            .push_op(CmpOps::Eq as u32);
        compare
            .nested_data()
            .push_value(value)
            .end_nested()
            .end_nested()
            .end_nested()
    };
    let meta = |list: PushExprListAttrs<P>, key: i32, value: i32| {
        let load = list
            .nested_elem()
            .nested_data_meta()
            .push_dreg(REGISTER)
            .push_key(key as u32);
        equals(load.end_nested().end_nested(), &[value as u8])
    };
    let payload = |list: PushExprListAttrs<P>, base: PayloadBase, offset, value: &[u8]| {
        let load = list
            .nested_elem()
            .nested_data_payload()
            .push_dreg(REGISTER)
            .push_base(base as u32);
        equals(
            load.push_offset(offset)
                .push_len(value.len() as u32)
                .end_nested()
                .end_nested(),
            value,
        )
    };
    let destination = |list, family, offset, value| {
        payload(
            meta(list, libc::NFT_META_NFPROTO, family),
            PayloadBase::NetworkHeader,
            offset,
            value,
        )
    };
    match step {
        ToV4(prefix) => destination(list, libc::NFPROTO_IPV4, 16, prefix),
        ToV6Loopback => destination(
            list,
            libc::NFPROTO_IPV6,
            24,
            &const { Ipv6Addr::LOCALHOST.octets() },
        ),
        Protocol(number) => meta(list, libc::NFT_META_L4PROTO, number),
        NoTracking => list.nested_elem().push_name(c"notrack").end_nested(),
        FromPort(port) => payload(list, PayloadBase::TransportHeader, 0, &port.to_be_bytes()),
        ToPort(port) => payload(list, PayloadBase::TransportHeader, 2, &port.to_be_bytes()),
        Verdict(code) => {
            let set = list
                .nested_elem()
                .nested_data_immediate()
                .push_dreg(Registers::RegVerdict as u32)
                .nested_data();
            set.nested_verdict()
                .push_code(code as u32)
                .end_nested()
                .end_nested()
                .end_nested()
                .end_nested()
        }
        Redirect(port) => {
            let set = list
                .nested_elem()
                .nested_data_immediate()
                .push_dreg(REGISTER)
                .nested_data();
            let list = set
                .push_value(&port.to_be_bytes())
                .end_nested()
                .end_nested()
                .end_nested();
            let mut expression = list.nested_elem().push_name(c"redir");
            let bytes = expression.as_vec_mut();
            let data = utils::push_nested_header(bytes, EXPRESSION_DATA);
            utils::push_header(bytes, REDIRECT_PORT, 4);
            bytes.extend(REGISTER.to_be_bytes());
            utils::finalize_nested_header(bytes, data);
            expression.end_nested()
        }
    }
}

/// Without a route, `connect` would fail before nftables saw the packet.
fn route_to_loopback(netlink: &mut NetlinkSocket, source: IpAddr) -> io::Result<()> {
    let route = rt_route::Rtmsg {
        rtm_family: if source.is_ipv4() {
            libc::AF_INET
        } else {
            libc::AF_INET6
        } as u8,
        rtm_table: libc::RT_TABLE_MAIN,
        rtm_protocol: libc::RTPROT_BOOT,
        rtm_scope: libc::RT_SCOPE_HOST,
        // IPv6 turns any other kind of route through loopback into a refusal.
        rtm_type: if source.is_ipv4() {
            libc::RTN_UNICAST
        } else {
            libc::RTN_LOCAL
        },
        ..Default::default()
    };
    let mut request = rt_route::Request::new().set_create().op_newroute_do(&route);
    request
        .encode()
        .push_oif(LOOPBACK_INDEX)
        .push_prefsrc(source);
    Ok(netlink.request(&request)?.recv_ack()?)
}
