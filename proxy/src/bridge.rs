//! Hands a listener from inside some sandbox to a proxy outside it, over a Unix socket.
//!
//! The sender writes [`GREETING`] with one descriptor attached, and the proxy answers one byte. The
//! proxy then accepts on the listener for as long as the Unix connection lasts.
//!
//! The sender is untrusted and shares the listener's flags: it can make `accept` block, or make
//! `close` linger. So each listener has a thread of its own, and can stall nothing else.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::{Shutdown, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};
use socket2::{SockRef, Socket, Type};
use tokio::sync::oneshot;

use crate::audit::Visit;
use crate::gate::Gate;
use crate::listen::{self, ACCEPT_BACKOFF, Role, Slot};
use crate::stream::Stream;
use crate::{Client, Fault, Protocol};

/// No HTTP or SOCKS message starts with a zero byte. The digit is the protocol's version.
pub const GREETING: &[u8] = b"\0outgate-bridge 1\n";
const TAKEN: u8 = b'y';
const MAX_BRIDGES: usize = 1024;
/// A thread that has not stopped after this long is stuck in `accept`.
const STOP_DEADLINE: Duration = Duration::from_secs(1);

/// Gives `listener` to the proxy at the other end of `connection`, and waits until it is taken.
pub fn hand_over(mut connection: &UnixStream, listener: &TcpListener) -> io::Result<()> {
    listen::prepare(&SockRef::from(listener))?;
    let descriptors = [listener.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(
        connection,
        &[IoSlice::new(GREETING)],
        &mut control,
        net::SendFlags::empty(),
    )?;
    let mut answer = [0];
    match connection.read(&mut answer)? {
        1 if answer == [TAKEN] => Ok(()),
        _ => Err(io::Error::other("the proxy did not take the listener")),
    }
}

/// Reads a hand-over that has arrived, and accepts only a listening TCP socket on loopback.
#[doc(hidden)]
pub fn receive(connection: impl AsFd) -> io::Result<Socket> {
    let mut greeting = [0; GREETING.len() + 1];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let message = net::recvmsg(
        connection,
        &mut [IoSliceMut::new(&mut greeting)],
        &mut control,
        net::RecvFlags::DONTWAIT,
    )?;
    let rights = |message| {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            Some(rights)
        } else {
            None
        }
    };
    let descriptors: Vec<OwnedFd> = control.drain().filter_map(rights).flatten().collect();
    let (Ok([descriptor]), true) = (
        <[OwnedFd; 1]>::try_from(descriptors),
        &greeting[..message.bytes] == GREETING,
    ) else {
        return Err(io::Error::other(
            "a hand-over is the greeting and one descriptor",
        ));
    };
    rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::CLOEXEC)?;
    let socket = Socket::from(descriptor);
    let on_loopback = socket
        .local_addr()?
        .as_socket()
        .is_some_and(|address| address.ip().is_loopback());
    #[cfg(target_os = "linux")]
    let on_loopback =
        on_loopback && socket.is_listener()? && socket.protocol()? == Some(socket2::Protocol::TCP);
    if !on_loopback || socket.r#type()? != Type::STREAM {
        return Err(io::Error::other(
            "the descriptor is not a TCP listener on loopback",
        ));
    }
    Ok(socket)
}

/// Only peeks, because a plain read would discard the descriptor.
pub(crate) async fn is_hand_over(stream: &Stream) -> io::Result<bool> {
    let mut first = [1];
    stream.socket().peek(&mut first).await?;
    Ok(first[0] == GREETING[0])
}

pub(crate) async fn serve(stream: Stream, client_slot: Slot) {
    static NUMBER: AtomicUsize = AtomicUsize::new(1);
    let gate = client_slot.gate().clone();
    drop(client_slot);
    let (Some(slot), Ok(connection)) = (
        Slot::take(&gate, |load| &load.bridges, MAX_BRIDGES),
        stream.socket().as_fd().try_clone_to_owned(),
    ) else {
        Visit::new(&gate, Client::Unix, Protocol::Tcp).refuse(Fault::Busy.into());
        return;
    };
    let (client, runtime) = (
        Client::Bridge(NUMBER.fetch_add(1, Relaxed)),
        tokio::runtime::Handle::current(),
    );
    let (listener, (running, mut stopped)) = (Arc::new(OnceLock::new()), oneshot::channel::<()>());
    let (taken, mut answered) = oneshot::channel();
    let shared = listener.clone();
    let accepting = move || {
        let (_context, _running) = (runtime.enter(), running);
        match receive(&connection).map(Arc::new) {
            Ok(socket) => {
                shared.get_or_init(|| Arc::downgrade(&socket));
                let _ = (taken.send(()), rustix::io::write(&connection, &[TAKEN]));
                accept_until_closed(slot.gate(), &socket, &connection, client);
            }
            Err(error) => drop(
                Visit::new(slot.gate(), client, Protocol::Tcp)
                    .refuse(Fault::BadRequest.because(error)),
            ),
        }
    };
    if std::thread::Builder::new()
        .name("bridge".into())
        .spawn(accepting)
        .is_err()
        || (&mut answered).await.is_err()
    {
        return;
    }
    let mut draining = gate.draining.subscribe();
    let mut next = [0];
    tokio::select! {
        _ = stream.socket().peek(&mut next) => {}
        _ = async { draining.wait_for(|draining| *draining).await.is_ok() } => {}
    }
    let _ = SockRef::from(stream.socket()).shutdown(Shutdown::Both);
    if tokio::time::timeout(STOP_DEADLINE, &mut stopped)
        .await
        .is_err()
        && let Some(socket) = listener.get().and_then(Weak::upgrade)
    {
        let _ = socket.shutdown(Shutdown::Both);
    }
}

fn accept_until_closed(gate: &Arc<Gate>, listener: &Socket, connection: &OwnedFd, client: Client) {
    loop {
        let mut watched = [
            PollFd::new(listener, PollFlags::IN),
            PollFd::new(connection, PollFlags::IN),
        ];
        if poll(&mut watched, None).is_ok() && !watched[1].revents().is_empty() {
            return;
        }
        match listen::accept(listener) {
            Ok((socket, _)) if SockRef::from(&socket).set_linger(None).is_ok() => {
                listen::admit(gate, socket, client, &Role::Proxy, None);
            }
            Ok(_) => {}
            // The sender has shut the listener down.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => std::thread::sleep(ACCEPT_BACKOFF),
        }
    }
}
