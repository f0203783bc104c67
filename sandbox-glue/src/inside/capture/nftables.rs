//! Encodes rules for outgoing packets as nftables's netlink messages.

use std::ffi::CStr;
use std::io;
use std::net::Ipv6Addr;

use netlink_bindings::nftables::{
    self, CmpOps, Nfgenmsg, PayloadBase, PushExprListAttrs, Registers, VerdictCode,
};
use netlink_bindings::traits::Pusher;
use netlink_bindings::utils;
use netlink_socket2::NetlinkSocket;

const TABLE: &CStr = c"outgate";
/// More than the number of messages in the batch.
const SEQUENCE_NUMBERS: u32 = 64;
/// Each test loads a value into this register, and then compares it.
const REGISTER: u32 = Registers::Reg1 as u32;
/// `NFTA_EXPR_DATA` and `NFTA_REDIR_REG_PROTO_MIN`, which the bindings lack for this expression.
const EXPRESSION_DATA: u16 = 2;
const REDIRECT_PORT: u16 = 1;

/// Where fields lie in a packet's headers.
const IPV4_DESTINATION: u32 = 16;
const IPV6_DESTINATION: u32 = 24;
const SOURCE_PORT: u32 = 0;
const DESTINATION_PORT: u32 = 2;

/// Rules that the kernel tries in order. A lower priority runs first.
pub(super) struct Chain {
    pub(super) name: &'static CStr,
    pub(super) kind: &'static CStr,
    pub(super) priority: i32,
    pub(super) rules: Vec<Vec<Step>>,
}

/// One step of a rule: a test, or what to do once all the tests before it have passed.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// The IPv4 destination starts with these bytes.
    ToV4(&'static [u8]),
    ToV6Loopback,
    Tcp,
    Udp,
    FromPort(u16),
    ToPort(u16),
    NoTracking,
    Redirect(u16),
    Accept,
    Discard,
}

/// The list of a rule's expressions, as far as it has been written.
type Expressions<P> = PushExprListAttrs<P>;

/// Installs all the chains in one transaction.
pub(super) fn install(netlink: &mut NetlinkSocket, chains: &[Chain]) -> io::Result<()> {
    let mut batch_header = Nfgenmsg::new();
    batch_header.set_res_id(libc::NFNL_SUBSYS_NFTABLES as u16);
    let header = Nfgenmsg {
        nfgen_family: libc::NFPROTO_INET as u8,
        ..Default::default()
    };
    let mut batch = nftables::Chained::new(netlink.reserve_seq(SEQUENCE_NUMBERS));
    batch.request().op_batch_begin_do(&batch_header);
    batch
        .request()
        .op_newtable_do(&header)
        .encode()
        .push_name(TABLE);
    for chain in chains {
        batch
            .request()
            .set_create()
            .op_newchain_do(&header)
            .encode()
            .push_table(TABLE)
            .push_name(chain.name)
            .push_type(chain.kind)
            .nested_hook()
            .push_num(libc::NF_INET_LOCAL_OUT as u32)
            .push_priority(chain.priority)
            .end_nested();
        for rule in &chain.rules {
            let mut request = batch
                .request()
                .set_create()
                .set_append()
                .op_newrule_do(&header);
            let attributes = request.encode().push_table(TABLE).push_chain(chain.name);
            let mut expressions = attributes.nested_expressions();
            for &step in rule {
                expressions = encode(expressions, step);
            }
            expressions.end_nested();
        }
    }
    batch.request().op_batch_end_do(&batch_header);
    netlink.request_chained(&batch.finalize())?.recv_all()?;
    Ok(())
}

fn encode<P: Pusher>(list: Expressions<P>, step: Step) -> Expressions<P> {
    use PayloadBase::{NetworkHeader, TransportHeader};
    match step {
        Step::ToV4(prefix) => {
            let list = test_metadata(list, libc::NFT_META_NFPROTO, libc::NFPROTO_IPV4);
            test_header(list, NetworkHeader, IPV4_DESTINATION, prefix)
        }
        Step::ToV6Loopback => {
            let list = test_metadata(list, libc::NFT_META_NFPROTO, libc::NFPROTO_IPV6);
            test_header(
                list,
                NetworkHeader,
                IPV6_DESTINATION,
                &Ipv6Addr::LOCALHOST.octets(),
            )
        }
        Step::Tcp => test_metadata(list, libc::NFT_META_L4PROTO, libc::IPPROTO_TCP),
        Step::Udp => test_metadata(list, libc::NFT_META_L4PROTO, libc::IPPROTO_UDP),
        Step::FromPort(port) => {
            test_header(list, TransportHeader, SOURCE_PORT, &port.to_be_bytes())
        }
        Step::ToPort(port) => {
            test_header(list, TransportHeader, DESTINATION_PORT, &port.to_be_bytes())
        }
        Step::NoTracking => list.nested_elem().push_name(c"notrack").end_nested(),
        Step::Redirect(port) => redirect(list, port),
        Step::Accept => verdict(list, VerdictCode::Accept),
        Step::Discard => verdict(list, VerdictCode::Drop),
    }
}

fn test_metadata<P: Pusher>(list: Expressions<P>, key: i32, value: i32) -> Expressions<P> {
    let load = list.nested_elem().nested_data_meta();
    let load = load.push_dreg(REGISTER).push_key(key as u32);
    register_equals(load.end_nested().end_nested(), &[value as u8])
}

fn test_header<P: Pusher>(
    list: Expressions<P>,
    header: PayloadBase,
    offset: u32,
    value: &[u8],
) -> Expressions<P> {
    let load = list.nested_elem().nested_data_payload();
    let load = load.push_dreg(REGISTER).push_base(header as u32);
    let load = load.push_offset(offset).push_len(value.len() as u32);
    register_equals(load.end_nested().end_nested(), value)
}

fn register_equals<P: Pusher>(list: Expressions<P>, value: &[u8]) -> Expressions<P> {
    let compare = list.nested_elem().nested_data_cmp();
    let compare = compare.push_sreg(REGISTER).push_op(CmpOps::Eq as u32);
    let compare = compare.nested_data().push_value(value).end_nested();
    compare.end_nested().end_nested()
}

fn verdict<P: Pusher>(list: Expressions<P>, code: VerdictCode) -> Expressions<P> {
    let set = list.nested_elem().nested_data_immediate();
    let data = set.push_dreg(Registers::RegVerdict as u32).nested_data();
    let data = data.nested_verdict().push_code(code as u32).end_nested();
    data.end_nested().end_nested().end_nested()
}

fn redirect<P: Pusher>(list: Expressions<P>, port: u16) -> Expressions<P> {
    let set = list
        .nested_elem()
        .nested_data_immediate()
        .push_dreg(REGISTER);
    let set = set
        .nested_data()
        .push_value(&port.to_be_bytes())
        .end_nested();
    let list = set.end_nested().end_nested();

    let mut expression = list.nested_elem().push_name(c"redir");
    let bytes = expression.as_vec_mut();
    let data = utils::push_nested_header(bytes, EXPRESSION_DATA);
    utils::push_header(bytes, REDIRECT_PORT, 4);
    bytes.extend(REGISTER.to_be_bytes());
    utils::finalize_nested_header(bytes, data);
    expression.end_nested()
}
