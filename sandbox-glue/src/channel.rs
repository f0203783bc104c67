//! The messages between the launcher and the sandbox's init. The command never holds this socket.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

/// From the launcher, after the plan.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Start,
    Signal { signal: i32, whole_group: bool },
}

/// From inside.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// Comes with a descriptor.
    Socket(Purpose),
    Notice(String),
    /// The sandbox is built. Init leads this process group, as the launcher numbers it.
    Ready {
        group: i32,
    },
    Failed(Error),
    /// The terminal sent this signal to the sandbox's process group.
    FromTerminal(i32),
    Stopped(i32),
    /// The command's status, as a shell would give it. Everything else inside is dead too.
    Exited(u8),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Purpose {
    Proxy,
    Captured,
    Dns,
    Forward(u16),
    /// A channel on which init answers each `bool` with a TCP socket, IPv6 if true.
    Sockets,
}

pub(crate) struct Channel(UnixStream);

impl Channel {
    pub(crate) fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    pub(crate) fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, None)
    }

    pub(crate) fn send_with(
        &self,
        message: &impl Serialize,
        descriptor: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let frame = [&(body.len() as u32).to_ne_bytes()[..], &body].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let sent = net::sendmsg(
            &self.0,
            &[IoSlice::new(&frame)],
            &mut control,
            net::SendFlags::NOSIGNAL,
        )?;
        (&self.0).write_all(&frame[sent..])
    }

    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let count = rustix::io::retry_on_intr(|| {
            net::recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut length)],
                &mut control,
                net::RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut rights) => rights.next(),
            _ => None,
        });
        (&self.0).read_exact(&mut length[count.bytes..])?;
        let mut body = vec![0; u32::from_ne_bytes(length) as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((
            postcard::from_bytes(&body).map_err(io::Error::other)?,
            descriptor,
        ))
    }
}

impl From<OwnedFd> for Channel {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
