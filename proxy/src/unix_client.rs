//! Reads from and closes a client of a Unix listener, without touching any descriptor that it sends.
//!
//! A client can attach descriptors to any of its bytes. The kernel closes them in whichever thread
//! reads those bytes, or closes the connection with them unread, and such a close can block. So a
//! worker only peeks at them, and leaves the rest to the [`closer`].
//!
//! `SO_PASSRIGHTS` cannot refuse them instead. A bridge sends its listener before the proxy has
//! accepted the connection, so the option would have to stay open until after the first message.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, recvmsg};
use socket2::{SockRef, Socket};
use tokio::io::{Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::closer;

/// How much of a closed client's unread input is discarded at a time.
const DISCARD_SIZE: usize = 4096;
/// A program that the proxy starts at the same moment must not inherit a client's descriptor.
#[cfg(target_os = "linux")]
const DISCARD_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const DISCARD_FLAGS: RecvFlags = RecvFlags::empty();
/// A drain waits this long for a listener to close.
const LISTENER_CLOSE_DEADLINE: Duration = Duration::from_secs(1);

/// The connection. tokio's type does nothing specific to TCP, and is `None` only during the drop.
pub(crate) struct UnixClient(Option<TcpStream>);

impl UnixClient {
    /// Takes a connected, non-blocking socket.
    pub(crate) fn adopt(socket: OwnedFd) -> io::Result<Self> {
        if let Err(error) = prepare(&SockRef::from(&socket)) {
            close(socket);
            return Err(error);
        }
        let socket = TcpStream::from_std(socket.into())?;
        Ok(Self(Some(socket)))
    }

    /// The socket may be written to and peeked at. Only [`Self::poll_read`] may read from it.
    pub(crate) fn socket(&self) -> &TcpStream {
        self.0.as_ref().expect("only the drop takes the socket")
    }

    pub(crate) fn socket_mut(&mut self) -> &mut TcpStream {
        self.0.as_mut().expect("only the drop takes the socket")
    }

    /// Fails with `InvalidData` at the first bytes that have a descriptor attached.
    pub(crate) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let socket = self.socket();
        loop {
            ready!(socket.poll_read_ready(cx))?;
            let space = buffer.initialize_unfilled();
            match socket.try_io(Interest::READABLE, || read_plain_bytes(socket, space)) {
                Ok(length) => {
                    buffer.advance(length);
                    return Poll::Ready(Ok(()));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
    }
}

impl Drop for UnixClient {
    fn drop(&mut self) {
        if let Some(socket) = self.0.take()
            && let Ok(socket) = socket.into_std()
        {
            close(socket.into());
        }
    }
}

/// Closes a client's connection, here if that cannot block, and otherwise on another thread.
pub(crate) fn close(socket: OwnedFd) {
    // After this, the client can add nothing to what is unread.
    let is_shut = SockRef::from(&socket).shutdown(Shutdown::Both).is_ok();
    if is_shut && rustix::io::ioctl_fionread(&socket) == Ok(0) {
        return;
    }
    closer::run(move || discard_input(&socket));
}

/// Closing a listener also closes the clients that it has not accepted, with what they have sent.
pub(crate) async fn close_listener(listener: TcpStream) {
    let Ok(listener) = listener.into_std() else {
        return;
    };
    let (closed_sender, closed) = oneshot::channel();
    closer::run(move || {
        drop(listener);
        let _ = closed_sender.send(());
    });
    let _ = timeout(LISTENER_CLOSE_DEADLINE, closed).await;
}

fn prepare(socket: &Socket) -> io::Result<()> {
    // Inherited from a listener, this would make every byte look as if it had an attachment.
    #[cfg(target_os = "linux")]
    socket.set_passcred(false)?;
    // Otherwise a peek skips an urgent byte, and a read discards it along with its descriptors.
    socket.set_out_of_band_inline(true)
}

fn read_plain_bytes(socket: &TcpStream, space: &mut [u8]) -> io::Result<usize> {
    // With no room for attachments, the kernel reports any that there are as cut off.
    let mut no_room = RecvAncillaryBuffer::default();
    let mut buffers = [IoSliceMut::new(space)];
    let peeked = recvmsg(socket, &mut buffers, &mut no_room, RecvFlags::PEEK)?;
    if peeked.flags.contains(ReturnFlags::CTRUNC) {
        let why = "a descriptor is attached to it";
        return Err(io::Error::new(io::ErrorKind::InvalidData, why));
    }
    // Bytes that have arrived since the peek are left for the next one.
    Ok(rustix::io::read(socket, &mut space[..peeked.bytes])?)
}

/// Turns off the lingering of each attached socket, so that the closer's thread is soon free again.
/// A client can defeat that, for example by attaching many at once, and then holds the thread.
fn discard_input(socket: &OwnedFd) {
    let mut input = [0; DISCARD_SIZE];
    loop {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut buffers = [IoSliceMut::new(&mut input)];
        let received = recvmsg(socket, &mut buffers, &mut control, DISCARD_FLAGS);
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                for descriptor in descriptors {
                    let _ = SockRef::from(&descriptor).set_linger(None);
                }
            }
        }
        if !received.is_ok_and(|received| received.bytes > 0) {
            return;
        }
    }
}
