//! The message that hands a listener over: how it is sent, and how it is read and checked.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::FdFlags;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use socket2::{SockRef, Socket, Type};

use crate::socket;
use crate::stream::Stream;

/// No HTTP or SOCKS message starts with a zero byte. The digit is the protocol's version.
pub const GREETING: &[u8] = b"\0outgate-bridge 1\n";
/// The proxy's answer once it has the listener.
pub(super) const TAKEN: u8 = b'y';

/// Gives `listener` to the proxy at the other end of `connection`, and waits until it is taken.
pub fn hand_over(mut connection: &UnixStream, listener: &TcpListener) -> io::Result<()> {
    socket::prepare_listener(&SockRef::from(listener))?;
    let descriptors = [listener.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let text = [IoSlice::new(GREETING)];
    sendmsg(connection, &text, &mut control, SendFlags::empty())?;

    let mut answer = [0];
    let length = connection.read(&mut answer)?;
    if answer[..length] != [TAKEN] {
        return Err(io::Error::other("the proxy did not take the listener"));
    }
    Ok(())
}

/// Waits for the client's first byte. It only peeks, because a read would discard the descriptor.
pub(crate) async fn is_hand_over(stream: &Stream) -> io::Result<bool> {
    let mut first = [0];
    let length = stream.socket().peek(&mut first).await?;
    Ok(length == 1 && first[0] == GREETING[0])
}

/// Reads a hand-over that has arrived, and accepts only a listening TCP socket on loopback.
pub fn receive(connection: impl AsFd) -> io::Result<Socket> {
    let descriptor = receive_descriptor(connection)?;
    rustix::io::fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
    let socket = Socket::from(descriptor);
    if !is_tcp_listener_on_loopback(&socket)? {
        return Err(io::Error::other(
            "the descriptor is not a TCP listener on loopback",
        ));
    }
    Ok(socket)
}

fn receive_descriptor(connection: impl AsFd) -> io::Result<OwnedFd> {
    // There is room for one byte and one descriptor too many, so that any excess is noticed.
    let mut text = [0; GREETING.len() + 1];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut buffers = [IoSliceMut::new(&mut text)];
    let received = recvmsg(connection, &mut buffers, &mut control, RecvFlags::DONTWAIT)?;

    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    if &text[..received.bytes] != GREETING || descriptors.len() != 1 {
        return Err(io::Error::other(
            "a hand-over is the greeting and one descriptor",
        ));
    }
    Ok(descriptors.remove(0))
}

fn is_tcp_listener_on_loopback(socket: &Socket) -> io::Result<bool> {
    let address = socket.local_addr()?.as_socket();
    if !address.is_some_and(|address| address.ip().is_loopback()) {
        return Ok(false);
    }
    #[cfg(target_os = "linux")]
    if !socket.is_listener()? || socket.protocol()? != Some(socket2::Protocol::TCP) {
        return Ok(false);
    }
    Ok(socket.r#type()? == Type::STREAM)
}
