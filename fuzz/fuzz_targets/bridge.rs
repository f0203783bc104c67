//! Only the exact greeting with one loopback TCP listener is taken, and no descriptor leaks.
#![no_main]

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use outgate_proxy::bridge::{GREETING, receive};
use rustix::io::{FdFlags, fcntl_getfd};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use socket2::{Domain, Socket, Type};

const MAX_ATTACHED: usize = 8;
const MAX_TAIL: usize = 64;

/// Only the first is a TCP listener on loopback.
static DESCRIPTORS: LazyLock<Vec<OwnedFd>> =
    LazyLock::new(|| descriptors().expect("loopback sockets can be made"));

// `picks` chooses the descriptors to attach.
// The message is the first `kept` bytes of the greeting, then `tail`.
fuzz_target!(|input: (Vec<u8>, u8, &[u8])| {
    let (picks, kept, tail) = input;
    let picks: Vec<_> = picks
        .iter()
        .take(MAX_ATTACHED)
        .map(|&pick| usize::from(pick) % DESCRIPTORS.len())
        .collect();
    let mut message = GREETING[..GREETING.len().min(kept.into())].to_vec();
    message.extend(tail.iter().take(MAX_TAIL));
    let is_valid = message == GREETING && picks == [0];

    let (sender, receiver) = UnixStream::pair().expect("a socket pair");
    send(&sender, &message, &picks);
    let before = open_descriptors();
    match receive(&receiver) {
        Ok(socket) => {
            assert!(is_valid, "a bad offer was taken");
            assert_eq!(open_descriptors(), before + 1);
            assert_eq!(fcntl_getfd(socket), Ok(FdFlags::CLOEXEC));
        }
        Err(_) => {
            assert!(!is_valid, "a good offer was refused");
            assert_eq!(open_descriptors(), before);
        }
    }
});

/// Sends `message`, with the descriptors at the positions in `picks` attached.
fn send(sender: &UnixStream, message: &[u8], picks: &[usize]) {
    let attached: Vec<_> = picks
        .iter()
        .map(|&pick| DESCRIPTORS[pick].as_fd())
        .collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_ATTACHED))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !attached.is_empty() {
        let fits = control.push(SendAncillaryMessage::ScmRights(&attached));
        assert!(fits);
    }
    let parts = [IoSlice::new(message)];
    sendmsg(sender, &parts, &mut control, SendFlags::empty()).expect("the message fits");
}

fn descriptors() -> io::Result<Vec<OwnedFd>> {
    let tcp = || Socket::new(Domain::IPV4, Type::STREAM, None);
    let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let listener = TcpListener::bind(loopback)?;
    let connected = TcpStream::connect(listener.local_addr()?)?;
    let not_listening = tcp()?;
    not_listening.bind(&loopback.into())?;
    // Its address is not loopback, but the device keeps other machines from reaching it.
    let wildcard = tcp()?;
    wildcard.bind_device(Some(b"lo"))?;
    wildcard.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into())?;
    wildcard.listen(1)?;
    Ok(vec![
        listener.into(),
        connected.into(),
        not_listening.into(),
        wildcard.into(),
        tcp()?.into(),
        UdpSocket::bind(loopback)?.into(),
        UnixStream::pair()?.0.into(),
        io::pipe()?.0.into(),
    ])
}

fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd")
        .expect("/proc is mounted")
        .count()
}
